"""What brokers have in common as sinks: records are encoded on the cores, and each gets an id here."""

from __future__ import annotations

import secrets
from typing import Any

import msgspec

from lpel.connectors.encoding import MessageEncoder, Outgoing
from lpel.errors import OutputError
from lpel.io.sink import Sink
from snet import Record

# How long a broker may be away, with messages waiting, before the job fails.
DELIVERY_SECONDS = 120.0

decode_outgoing = msgspec.msgpack.Decoder(Outgoing).decode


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
        messages = decode_outgoing(payload)
        ids = self._ids(messages, self._count)
        self._count += len(ids)
        self._publish(messages, ids)

    def save(self) -> dict[str, Any]:
        self.flush()
        return {"name": self._name, "token": self._token, "count": self._count}

    def close(self) -> None:
        self.flush()
        self.abort()

    def suspend(self) -> None:
        self.abort()

    def _ids(self, messages: Outgoing, first: int) -> list[str]:
        token = self._token
        return [f"{token}-{number}-{digest}" for number, digest in enumerate(messages.digests, first)]

    def _connect(self) -> None:
        raise NotImplementedError

    def _publish(self, messages: Outgoing, ids: list[str]) -> None:
        raise NotImplementedError
