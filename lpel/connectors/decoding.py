"""Turns a broker's messages into records, on the cores."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import msgspec

from lpel.errors import MalformedRecord, OptionError
from lpel.io.block import Reject
from lpel.io.chunk import Chunk
from lpel.io.formats import JSON_ERRORS, decode_objects
from snet import Record
from snet.model.errors import brief

MAX_MESSAGE_BYTES = 16_000_000
# The user property or header that holds a written record's id.
ID_HEADER = "lpel-id"

_SHOWN_BYTES = 1000
_DECODERS: dict[str, Callable[[bytes], Record]] = {
    "json": msgspec.json.Decoder(dict).decode,
    "text": lambda payload: {"line": payload.decode()},
    "bytes": lambda payload: {"value": payload},
}


def payload_format(asked: str | None, name: str) -> str:
    if asked not in (None, *_DECODERS):
        raise OptionError(f"the format of {name} is one of {', '.join(_DECODERS)}, not {asked!r}")
    return asked or "json"


def added_labels(asked: str | Sequence[str], known: Sequence[str], name: str) -> list[str]:
    labels = asked.split(",") if isinstance(asked, str) else list(asked)
    if unknown := set(labels) - set(known):
        raise OptionError(f"add= takes {', '.join(known)} for {name}, not {min(unknown)!r}")
    return labels


@dataclass
class Messages(Chunk):
    format: str
    # A number stands for a payload of that size, which was too large to keep. None is Kafka's tombstone.
    payloads: list[Any]
    # What is known of each message, by label: those in `add` go into the records, and all go into errors.
    facts: dict[str, list[Any]]
    add: list[str]
    name: str

    def __post_init__(self) -> None:
        self.count = len(self.payloads)

    def slice(self, start: int, stop: int) -> Messages:
        facts = {label: values[start:stop] for label, values in self.facts.items()}
        return replace(self, payloads=self.payloads[start:stop], facts=facts)

    def __reduce__(self) -> tuple[Any, ...]:
        # Five times as quick as pickle, which remembers each payload in case it comes twice.
        lists = msgspec.msgpack.encode((self.payloads, self.facts))
        return _unpacked, (type(self), self.format, lists, self.add, self.name)

    def known(self) -> dict[str, list[Any]]:
        """The facts as a user sees them."""
        return self.facts

    def records(self, reject: Reject) -> tuple[list[Record], int]:
        facts = self.known()
        if self.format == "json":
            with contextlib.suppress(*JSON_ERRORS):
                records = self._objects()
                for label in self.add:
                    for record, value in zip(records, facts[label], strict=True):
                        record[label] = value
                return records, 0
        records = []
        for index, payload in enumerate(self.payloads):
            try:
                records.append(self._decoded(payload) | {label: facts[label][index] for label in self.add})
            except JSON_ERRORS as error:
                own = {label: values[index] for label, values in facts.items()}
                reject(self._malformed(payload, own, error))
        return records, 0

    def _objects(self) -> list[Record]:
        lines = b"\n".join(self.payloads)
        at_once = lines.count(b"\n") == self.count - 1 and decode_objects(lines, self.count)
        return at_once or list(map(_DECODERS["json"], self.payloads))

    def _decoded(self, payload: Any) -> Record:
        if type(payload) is int:
            raise ValueError(f"it has {payload:,} bytes, and the limit is {MAX_MESSAGE_BYTES:,}")
        if payload is None and self.format != "bytes":
            raise ValueError("it is a tombstone, with no value; read those with format='bytes'")
        try:
            return _DECODERS[self.format](payload)
        except JSON_ERRORS as error:
            raise ValueError(f"{error}. It must be a JSON object, or be read as text or bytes") from None

    def _malformed(self, payload: Any, facts: Record, error: Exception) -> MalformedRecord:
        text = payload.decode(errors="backslashreplace") if isinstance(payload, bytes) else ""
        place = ", ".join(f"{label} {value}" for label, value in facts.items())
        message = f"{self.name}, {place}: {error}\nmessage: {brief(text[:_SHOWN_BYTES])}"
        return MalformedRecord(message, "read", {**facts, "line": text})


def _unpacked(kind: type[Messages], format: str, lists: bytes, add: list[str], name: str) -> Messages:
    payloads, facts = msgspec.msgpack.decode(lists)
    return kind(format, payloads, facts, add, name)


def within_limit(payload: bytes | None) -> bytes | int | None:
    return len(payload) if payload and len(payload) > MAX_MESSAGE_BYTES else payload
