"""Turns records into a broker's messages, on the cores."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import msgspec
from xxhash import xxh3_64_hexdigest

from lpel.connectors.decoding import ID_HEADER, MAX_MESSAGE_BYTES
from lpel.errors import OutputError
from lpel.io.formats import JSON_ERRORS, encode_jsonl, to_json
from snet import Record
from snet.model.errors import brief

Header = tuple[str, bytes | None]


class Outgoing(msgspec.Struct, array_like=True):
    """A batch of messages, as columns. Journals store it, so a new field goes last and has a default."""

    # The topic or key of each.
    routes: list[Any]
    # None is a tombstone.
    payloads: list[Any]
    digests: list[str]
    headers: list[list[Header]] | None = None
    # In milliseconds since 1970.
    times: list[int] | None = None


@dataclass(kw_only=True)
class MessageEncoder:
    """`headers` and `tombstone` are labels. They describe a message, so they stay out of its payload."""

    format: str
    headers: str
    tombstone: str

    def __call__(self, records: list[Record]) -> bytes:
        try:
            messages = self._messages(records)
        except KeyError as error:
            culprit = next((record for record in records if error.args[0] not in record), None)
            raise OutputError(
                f"a message needs the label {error}, which this record lacks: {brief(culprit)}"
            ) from None
        return msgspec.msgpack.encode(messages)

    def _messages(self, records: list[Record]) -> Outgoing:
        routes = self._routes(records)
        payloads = self._payloads_or_tombstones(records)
        hashed = payloads
        if None in payloads:
            hashed = [repr(r).encode() if p is None else p for r, p in zip(routes, payloads, strict=True)]
        if (size := max(map(len, hashed), default=0)) > MAX_MESSAGE_BYTES:
            raise OutputError(f"cannot write a message of {size:,} bytes: the limit is {MAX_MESSAGE_BYTES:,}")
        headers = [_headers(record, self.headers) for record in records] if self.headers else None
        return Outgoing(routes, payloads, list(map(xxh3_64_hexdigest, hashed)), headers)

    def _routes(self, records: list[Record]) -> list[Any]:
        """The topic or key of each."""
        raise NotImplementedError

    def _payloads_or_tombstones(self, records: list[Record]) -> list[Any]:
        if not (apart := {self.headers, self.tombstone} - {""}):
            return self._payloads(records)
        is_tombstone = [bool(self.tombstone and record.get(self.tombstone)) for record in records]
        values = [
            {label: value for label, value in record.items() if label not in apart}
            for record, deletes in zip(records, is_tombstone, strict=True)
            if not deletes
        ]
        payloads = iter(self._payloads(values))
        return [None if deletes else next(payloads) for deletes in is_tombstone]

    def _payloads(self, records: list[Record]) -> list[Any]:
        if self.format == "json":
            return encode_jsonl(records).split(b"\n")[:-1]
        return list(map(self._payload, records))

    def _payload(self, record: Record) -> bytes | None:
        label, kind = ("line", str) if self.format == "text" else ("value", bytes)
        value = record.get(label, ...)
        if not (isinstance(value, kind) or (value is None and kind is bytes)):
            raise OutputError(
                f"format={self.format!r} takes the {kind.__name__} labelled {label!r} of each record, "
                f"and this one has none: {brief(record)}"
            )
        return as_bytes(value)


def as_bytes(value: Any) -> bytes | None:
    """Text as UTF-8, bytes and None as they are, and anything else as JSON."""
    if value is None or type(value) is bytes:
        return value
    if isinstance(value, bytes | bytearray):
        return bytes(value)
    try:
        return (value if isinstance(value, str) else to_json(value)).encode(errors="surrogateescape")
    except JSON_ERRORS as error:
        raise OutputError(f"cannot write {brief(value)} into a message: {error}") from None


def _headers(record: Record, label: str) -> list[Header]:
    given = record.get(label) or {}
    if not isinstance(given, Mapping) or not all(isinstance(name, str) for name in given):
        raise OutputError(f"headers= takes a dict of names and values, but {label!r} is {brief(given)}")
    return [
        (name, as_bytes(value))
        for name, values in given.items()
        if name != ID_HEADER
        for value in (values if isinstance(values, list) else [values])
    ]
