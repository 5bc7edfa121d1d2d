"""What brokers have in common as sinks: records are encoded on the cores, and each gets an id here."""

from __future__ import annotations

import secrets
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import msgspec
from xxhash import xxh3_64_hexdigest

from lpel.connectors.decoding import MAX_MESSAGE_BYTES
from lpel.errors import OutputError
from lpel.io.formats import encode_jsonl, to_json
from lpel.io.sink import Sink
from snet import Record
from snet.model.errors import brief

# How long a broker may be away, with messages waiting, before the job fails.
DELIVERY_SECONDS = 120.0

# A message's topic or key, its payload, and its id.
Outgoing = tuple[Any, bytes, str]


def key_of(label: str, record: Record) -> bytes | None:
    key = record[label]
    if key is None or isinstance(key, bytes):
        return key
    return (key if isinstance(key, str) else to_json(key)).encode(errors="surrogateescape")


@dataclass
class MessageEncoder:
    format: str
    # Gives a record's topic or key.
    route: Callable[[Record], Any] | None

    def __call__(self, records: list[Record]) -> bytes:
        if self.format == "json":
            payloads = encode_jsonl(records).split(b"\n")[:-1]
        else:
            payloads = list(map(self._payload, records))
        if (size := max(map(len, payloads), default=0)) > MAX_MESSAGE_BYTES:
            raise OutputError(f"cannot write a message of {size:,} bytes: the limit is {MAX_MESSAGE_BYTES:,}")
        try:
            routes = list(map(self.route, records)) if self.route else [None] * len(records)
        except KeyError as error:
            culprit = next((record for record in records if error.args[0] not in record), None)
            raise OutputError(
                f"a message's topic or key needs the label {error}, which this record lacks: {brief(culprit)}"
            ) from None
        return msgspec.msgpack.encode((routes, payloads, list(map(xxh3_64_hexdigest, payloads))))

    def _payload(self, record: Record) -> bytes:
        label, kind = ("line", str) if self.format == "text" else ("value", bytes)
        if not isinstance(value := record.get(label), kind):
            raise OutputError(
                f"format={self.format!r} takes the {kind.__name__} labelled {label!r} of each record, "
                f"and this one has none: {brief(record)}"
            )
        return value.encode() if isinstance(value, str) else bytes(value)


class BrokerSink(Sink):
    """An id is the job's own token, the record's number and a hash of its payload.

    A resumed job gives a repeated record the id that it had. Its input may come in another order, and the
    hash then keeps a different record from being taken for a repeat.
    """

    def __init__(self, name: str, encoder: MessageEncoder) -> None:
        self.encoder = encoder
        self._name = name
        self._token = ""
        self._count = 0

    @property
    def is_provisional(self) -> bool:
        return False

    def open(self) -> None:
        self.resume({"name": self._name, "token": secrets.token_hex(6), "count": 0})

    def resume(self, saved: dict[str, Any]) -> None:
        if saved.get("name") != self._name:
            raise OutputError(f"the checkpoint is of a job that did not write to {self._name}")
        self._token, self._count = saved["token"], saved["count"]
        self._connect()

    def write(self, records: list[Record]) -> None:
        assert self.encoder
        self.take(self.encoder(records))

    def take(self, payload: bytes) -> None:
        routes, payloads, hashes = msgspec.msgpack.decode(payload)
        token = self._token
        ids = [f"{token}-{number}-{digest}" for number, digest in enumerate(hashes, self._count)]
        self._count += len(ids)
        self._publish(zip(routes, payloads, ids, strict=True))

    def save(self) -> dict[str, Any]:
        self.flush()
        return {"name": self._name, "token": self._token, "count": self._count}

    def close(self) -> None:
        self.flush()
        self.abort()

    def suspend(self) -> None:
        self.abort()

    def _connect(self) -> None:
        raise NotImplementedError

    def _publish(self, messages: Iterable[Outgoing]) -> None:
        raise NotImplementedError
