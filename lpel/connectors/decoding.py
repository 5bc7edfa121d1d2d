"""Turns a broker's messages into records, on the cores."""

from __future__ import annotations

import contextlib
import json
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import msgspec

from lpel.errors import MalformedRecord, OptionError
from lpel.io.block import Reject
from lpel.io.chunk import MIN_TABLE_ITEMS, Chunk
from lpel.io.formats import JSON_ERRORS
from lpel.io.json_rows import in_utf8, rows_of_objects
from snet import Record
from snet.columns.rows import Irregular, Rows, rows_of, table_of
from snet.model.errors import brief
from snet.model.labels import Labels

MAX_MESSAGE_BYTES = 16_000_000
# The user property or header that holds a written record's id.
ID_HEADER = "lpel-id"
FORMATS = ("json", "text", "bytes")

# What `add=` takes: the names of facts, or a label for each.
Added = str | list[str] | dict[str, str]
Headers = Iterable[tuple[str, str | bytes | None]]

_SHOWN_BYTES = 1000
_WORD = re.compile(r"[\w.:+-]{1,64}")
# Numbers as C's printf gives them. One with leading zeros is a code.
_NUMBER = re.compile(r"[+-]?((0|[1-9]\d*)(\.\d*)?|\.\d+)(e[+-]?\d+)?|[+-]?(nan|inf)", re.I | re.A)
_object = msgspec.json.Decoder(dict).decode


@dataclass(frozen=True)
class Decoding:
    """What a source's options say about its messages."""

    name: str
    format: str
    # The fact that goes under each label.
    add: dict[str, str]
    # The label that says whether a message deletes its key or topic. Empty if there is none.
    tombstone: str


def payload_format(asked: str | None, name: str, known: Collection[str] = FORMATS) -> str:
    if asked not in (None, *known):
        raise OptionError(f"the format of {name} is one of {', '.join(known)}, not {asked!r}")
    return asked or "json"


def added_labels(asked: Added, known: Sequence[str], name: str) -> dict[str, str]:
    """In text, `sent=timestamp` puts that fact under the label "sent"."""
    if not isinstance(asked, Mapping):
        entries = [entry.rpartition("=") for entry in (asked.split(",") if isinstance(asked, str) else asked)]
        asked = {(label or fact).strip(): fact.strip() for label, _, fact in entries}
    if unknown := set(asked.values()) - set(known):
        raise OptionError(f"add= takes {', '.join(known)} for {name}, not {min(unknown)!r}")
    return dict(asked)


def within_limit(payload: bytes | None) -> bytes | int | None:
    return len(payload) if payload and len(payload) > MAX_MESSAGE_BYTES else payload


def text_or_bytes(data: str | bytes | None) -> str | bytes | None:
    try:
        return data.decode() if isinstance(data, bytes) else data
    except UnicodeDecodeError:
        return data


def json_value(data: bytes) -> Any:
    try:
        return msgspec.json.decode(data)
    except JSON_ERRORS as error:
        # Python's own json also takes NaN and a byte order mark.
        with contextlib.suppress(*JSON_ERRORS):
            return json.loads(data.decode("utf-8-sig"))
        raise ValueError("it is nested too deeply" if isinstance(error, RecursionError) else error) from None


def _plain_value(data: bytes) -> Any:
    """JSON, or what small devices send instead: a number or one word, perhaps ended as a string of C is."""
    data = data.removesuffix(b"\0")
    try:
        return json_value(data)
    except ValueError:
        text = data.decode(errors="replace").strip()
        if _NUMBER.fullmatch(text):
            return int(text) if text.lstrip("+-").isdigit() else float(text)
        if _WORD.fullmatch(text):
            return text
        raise


def _headers(pairs: Headers | None) -> Record:
    """A name that comes several times has a list of values."""
    found: dict[str, list[Any]] = {}
    for name, value in pairs or ():
        if name != ID_HEADER:
            found.setdefault(name, []).append(text_or_bytes(value))
    return {name: values if len(values) > 1 else values[0] for name, values in found.items()}


def _id(pairs: Headers | None) -> str | bytes | None:
    return text_or_bytes(dict(pairs or ()).get(ID_HEADER))


_CONVERSIONS: dict[str, Callable[[Any], Any]] = {"headers": _headers, "id": _id}


@dataclass
class Messages(Chunk):
    decoding: Decoding
    # A number stands for a payload of that size, which was too large to keep. None is Kafka's tombstone.
    payloads: list[Any]
    # What is known of each message, as the broker's library gave it.
    facts: dict[str, list[Any]]

    def __post_init__(self) -> None:
        self.count = len(self.payloads)

    def slice(self, start: int, stop: int) -> Messages:
        facts = {fact: values[start:stop] for fact, values in self.facts.items()}
        return replace(self, payloads=self.payloads[start:stop], facts=facts)

    def __reduce__(self) -> tuple[Any, ...]:
        # Five times as quick as pickle, which remembers each payload in case it comes twice.
        return _unpacked, (type(self), self.decoding, msgspec.msgpack.encode((self.payloads, self.facts)))

    def records(self, reject: Reject) -> tuple[list[Record], int]:
        if self.decoding.format in ("json", "plain"):
            with contextlib.suppress(*JSON_ERRORS):
                return self._labelled(list(map(_object, self.payloads)), 0, is_tombstone=False), 0
        records, blank = [], 0
        for index, payload in enumerate(self.payloads):
            try:
                if self._is_blank(payload):
                    blank += 1
                elif self.decoding.tombstone and self._is_tombstone(payload):
                    records += self._labelled([{}], index, is_tombstone=True)
                else:
                    records += self._labelled([self._record(index)], index, is_tombstone=False)
            except JSON_ERRORS as error:
                reject(self._malformed(index, error))
        return records, blank

    def rows(self, needed: Labels) -> Iterator[Rows] | None:
        decoding = self.decoding
        if decoding.format not in ("json", "plain") or self.count < MIN_TABLE_ITEMS or not needed.is_finite:
            return None
        # A message's own label of the same name has to be compared, which is left to `records`.
        own = [*decoding.add, *filter(None, [decoding.tombstone])]
        with contextlib.suppress(*JSON_ERRORS):
            in_utf8(b"\n".join(self.payloads))
            if slices := rows_of_objects(iter(self.payloads), needed | Labels.of(*own)):
                return self._labelled_rows(slices, own, needed) if own else slices
        return None

    def _labelled_rows(self, slices: Iterator[Rows], own: list[str], needed: Labels) -> Iterator[Rows]:
        start = 0
        for rows in slices:
            if set(own).intersection(rows.labels):
                raise Irregular
            table, stop = table_of([rows]), start + len(rows.items)
            try:
                facts = {
                    label: list(self._known(fact, start, stop)) for label, fact in self.decoding.add.items()
                }
            except JSON_ERRORS:
                raise Irregular from None
            table.columns |= {label: facts.get(label, [False] * len(table)) for label in own}
            yield from rows_of(table, needed)
            start = stop

    def _is_tombstone(self, payload: Any) -> bool:
        return payload is None

    def _is_blank(self, payload: Any) -> bool:
        return False

    def _known(self, fact: str, start: int, stop: int) -> Iterable[Any]:
        """A fact of these messages, as a user sees it."""
        values, convert = self.facts[fact][start:stop], _CONVERSIONS.get(fact)
        return map(convert, values) if convert else values

    def _labelled(self, records: list[Record], start: int, *, is_tombstone: bool) -> list[Record]:
        for label, fact in self.decoding.add.items():
            for record, value in zip(records, self._known(fact, start, start + len(records)), strict=True):
                if (own := record.setdefault(label, value)) is not value and own != value:
                    raise ValueError(
                        f"it has a label {label!r} of its own, which add= would overwrite. "
                        f"Choose another, as add='message_{fact}={fact}' does."
                    )
        if label := self.decoding.tombstone:
            for record in records:
                if record.setdefault(label, is_tombstone) is not is_tombstone:
                    raise ValueError(f"it has a label {label!r} of its own. Choose another for tombstone=.")
        return records

    def _record(self, index: int) -> Record:
        payload, format = self.payloads[index], self.decoding.format
        if type(payload) is int:
            raise ValueError(f"it has {payload:,} bytes, and the limit is {MAX_MESSAGE_BYTES:,}")
        if format == "bytes":
            return {"value": payload}
        if payload is None:
            raise ValueError(
                "it is a tombstone, which deletes its key. To read those as records with the label "
                "'deleted', pass tombstone='deleted' and add='key'."
            )
        value = self._value(index)
        return {"line": value} if format == "text" else value if type(value) is dict else {"value": value}

    def _value(self, index: int) -> Any:
        payload, format = self.payloads[index], self.decoding.format
        try:
            if format == "text":
                return payload.decode()
            return _plain_value(payload) if format == "plain" else json_value(payload)
        except ValueError as error:
            raise ValueError(f"{error}. {self._advice(payload)}") from None

    def _advice(self, payload: bytes) -> str:
        if self.decoding.format == "text":
            return "Read what is not UTF-8 with format='bytes'."
        return "Read what is not JSON with format='text' or 'bytes'."

    def _malformed(self, index: int, error: Exception) -> MalformedRecord:
        payload, facts = self.payloads[index], {}
        for fact in self.facts:
            with contextlib.suppress(*JSON_ERRORS):
                [facts[fact]] = self._known(fact, index, index + 1)
        text = payload.decode(errors="backslashreplace") if isinstance(payload, bytes) else ""
        place = ", ".join(
            f"{fact} {facts[fact]}" for fact in ("topic", "partition", "offset") if fact in facts
        )
        message = f"{self.decoding.name}, {place}: {error}\nmessage: {brief(text[:_SHOWN_BYTES])}"
        return MalformedRecord(message, "read", {**facts, "line": text})


def _unpacked(kind: type[Messages], decoding: Decoding, lists: bytes) -> Messages:
    return kind(decoding, *msgspec.msgpack.decode(lists))
