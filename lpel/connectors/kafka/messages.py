"""Kafka's messages as the library gives and takes them. They are converted on the cores."""

from __future__ import annotations

import datetime
import numbers
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from operator import itemgetter
from typing import Any, Self

from confluent_kafka import Message

from lpel.connectors.decoding import (
    MAX_MESSAGE_BYTES,
    Decoding,
    Messages,
    json_value,
    text_or_bytes,
    within_limit,
)
from lpel.connectors.encoding import MessageEncoder, Outgoing, as_bytes
from lpel.connectors.kafka.formats import INTEGERS, REGISTERED, Subject
from lpel.errors import OutputError
from lpel.io.formats import to_json
from snet import Record
from snet.model.errors import brief

# Seconds since 1970 reach this in the year 5138, and milliseconds did in 1973.
_MAX_SECONDS = 1e11
# What a message takes besides its key, value and headers: its id, and Kafka's own fields.
_OVERHEAD_BYTES = 200
# Fewer than the 700 live objects that start Python's garbage collector, which took a third of the time.
MESSAGES_AT_ONCE = 500

FACTS: dict[str, Any] = {
    "partition": Message.partition,
    "offset": Message.offset,
    "key": Message.key,
    "timestamp": Message.timestamp,
    "headers": Message.headers,
    "id": Message.headers,
}


@dataclass(frozen=True)
class KafkaDecoding(Decoding):
    keys: Subject
    values: Subject


class KafkaMessages(Messages):
    decoding: KafkaDecoding

    @classmethod
    def empty(cls, decoding: KafkaDecoding) -> Self:
        facts = ["offset", *decoding.add.values(), *(["headers"] if decoding.keys.registry.config else [])]
        return cls(decoding, [], {fact: [] for fact in facts if fact != "partition"})

    def extend(self, run: list[Any], most_bytes: int) -> None:
        """By messages that follow each other in one partition."""
        values = map(Message.value, run)
        self.payloads += map(within_limit, values) if most_bytes > MAX_MESSAGE_BYTES else values
        offsets = range(run[0].offset(), run[-1].offset() + 1)
        for fact, known in self.facts.items():
            known += offsets if fact == "offset" and len(offsets) == len(run) else map(FACTS[fact], run)

    def of_partition(self, number: int) -> Self:
        """Completes it."""
        self.count, self.partition = len(self.payloads), str(number)
        self.facts["partition"] = [number] * self.count
        return self

    def _known(self, fact: str, start: int, stop: int) -> Iterable[Any]:
        values = self.facts[fact][start:stop]
        if fact == "timestamp":
            return [milliseconds / 1000 if kind else None for kind, milliseconds in values]
        if fact == "key" and self.decoding.keys.format:
            return map(self._key, values, range(start, stop))
        return map(text_or_bytes, values) if fact == "key" else super()._known(fact, start, stop)

    def _key(self, key: bytes | None, index: int) -> Any:
        format = self.decoding.keys.format
        if key is None or format == "bytes":
            return key
        if format in REGISTERED:
            return self._registered(self.decoding.keys, key, index)
        try:
            if format not in INTEGERS:
                return key.decode() if format == "text" else json_value(key)
            if len(key) != INTEGERS[format]:
                raise ValueError(f"it has {len(key)} bytes")
        except ValueError as error:
            raise ValueError(f"its key {brief(key)} is not of the key_format {format!r}: {error}") from None
        return int.from_bytes(key, signed=True)

    def _value(self, index: int) -> Any:
        if self.decoding.format in REGISTERED:
            return self._registered(self.decoding.values, self.payloads[index], index)
        return super()._value(index)

    def _registered(self, subject: Subject, data: bytes, index: int) -> Any:
        from lpel.connectors.kafka.registry import deserialiser

        # A producer may name the schema in a header.
        return deserialiser(subject)(data, self.facts["headers"][index])

    def _advice(self, payload: bytes) -> str:
        if payload.startswith(b"\0") and len(payload) > 5:
            return "It starts as a schema registry's messages do. For those, pass registry= and format=."
        return super()._advice(payload)


@dataclass(kw_only=True)
class KafkaEncoder(MessageEncoder):
    """`key` and `timestamp` are labels."""

    key: str
    timestamp: str
    keys: Subject
    values: Subject
    # Set where a message that the producer would refuse must be found before it is in a checkpoint.
    max_bytes: int | None

    def check_schemas(self) -> None:
        for subject in self.keys, self.values:
            if subject.format in REGISTERED:
                _serialiser(subject)

    def _messages(self, records: list[Record]) -> Outgoing:
        messages = super()._messages(records)
        if self.timestamp:
            messages.times = [_milliseconds(record[self.timestamp], self.timestamp) for record in records]
        if self.max_bytes:
            _require_at_most(self.max_bytes, messages)
        return messages

    def _routes(self, records: list[Record]) -> list[Any]:
        if not self.key:
            return [None] * len(records)
        keys = map(itemgetter(self.key), records)
        if self.keys.format in ("", "text", "bytes"):
            return list(map(as_bytes, keys))
        encode = _serialiser(self.keys)[0] if self.keys.format in REGISTERED else self._key
        return [None if key is None else encode(key) for key in keys]

    def _key(self, key: Any) -> bytes:
        format = self.keys.format
        try:
            if format == "json":
                return to_json(key).encode()
            return bytes(key.__index__().to_bytes(INTEGERS[format], signed=True))
        except (AttributeError, OverflowError, TypeError, ValueError):
            raise OutputError(f"cannot write the key {brief(key)} with the key_format {format!r}") from None

    def _payloads(self, records: list[Record]) -> list[Any]:
        if self.format not in REGISTERED:
            return super()._payloads(records)
        encode, fields = _serialiser(self.values)
        if fields is None:
            return [encode(record["value"]) for record in records]
        # These are in the message already, so the schema need not have them.
        if apart := fields and {self.key, self.timestamp} - fields - {""}:
            records = [{label: v for label, v in record.items() if label not in apart} for record in records]
        return list(map(encode, records))


def _serialiser(subject: Subject) -> tuple[Callable[[Any], bytes], frozenset[str] | None]:
    from lpel.connectors.kafka.registry import serialiser

    return serialiser(subject)


def _milliseconds(time: Any, label: str) -> int:
    seconds = time.timestamp() if isinstance(time, datetime.datetime) and time.tzinfo else time
    if not (isinstance(seconds, numbers.Real) and 0.001 <= float(seconds) < _MAX_SECONDS):
        raise OutputError(
            f"timestamp= takes seconds after 1970 or a datetime with a zone, but {label!r} is {brief(time)}"
        )
    return round(float(seconds) * 1000)


def _require_at_most(limit: int, messages: Outgoing) -> None:
    sizes = [len(k or b"") + len(v or b"") for k, v in zip(messages.routes, messages.payloads, strict=True)]
    for index, headers in enumerate(messages.headers or ()):
        sizes[index] += sum(len(name.encode()) + len(value or b"") + 8 for name, value in headers)
    if (size := max(sizes, default=0) + _OVERHEAD_BYTES) > limit:
        raise OutputError(f"a message of {size:,} bytes is too large: message.max.bytes is {limit:,}")
