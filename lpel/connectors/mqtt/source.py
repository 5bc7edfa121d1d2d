"""A subscription as a source."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from paho.mqtt import client as paho
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.subscribeoptions import SubscribeOptions

from lpel.connectors.address import Address, parse, settings_of
from lpel.connectors.decoding import ID_HEADER, Messages, added_labels, payload_format, within_limit
from lpel.connectors.ledger import Ledger
from lpel.connectors.mqtt.connection import Access, Connection, properties, require_topic
from lpel.connectors.source import LiveReader, log
from lpel.errors import InputError, OptionError
from lpel.io.chunk import Chunk, ChunkSource

# How many messages the broker may have sent that are not yet acknowledged.
_WINDOW = 30_000
# When this much waits to be drawn, the socket is left unread.
_INBOX_BYTES = 32_000_000
_BYTES_PER_MESSAGE = 300
# How long the broker keeps a session without its client: a named one for good.
_NAMED_SESSION_SECONDS = 0xFFFF_FFFF
_UNNAMED_SESSION_SECONDS = 3600


class _Settings(Access):
    client_id: str = ""
    add: str | list[str] = []  # noqa: RUF012


def source(url: str, format: str | None, settings: dict[str, Any]) -> ChunkSource:
    address = parse(url)
    require_topic(address)
    *parents, last = address.path.split("/")
    if "#" in parents or any(len(level) > 1 and {"+", "#"} & set(level) for level in [*parents, last]):
        raise OptionError(f"{address.name}: a wildcard stands for a whole level, and # only for the last")
    return _Subscription(address, format, settings_of(_Settings, address.query | settings, address.name))


class _Subscription(ChunkSource):
    def __init__(self, address: Address, format: str | None, settings: _Settings) -> None:
        self.address = address
        self.settings = settings
        self.format = payload_format(format, address.name)
        self.add = added_labels(settings.add, ("topic", "id"), address.name)
        # A session without a name ends with its job, so holding back its acknowledgements would save nothing.
        self.acknowledges = bool(settings.client_id)

    def open(self) -> LiveReader:
        return _Subscriber(self)

    def fingerprint(self) -> str | None:
        return f"{self.address.name} {self.settings.client_id} {self.format}" if self.acknowledges else None


@dataclass(slots=True)
class _Receipt:
    """What is owed for a message. It can be paid only on a connection on which the message has come."""

    packet: int
    digest: int
    connection: int
    is_finished: bool = False


class _Subscriber(LiveReader):
    def __init__(self, source: _Subscription) -> None:
        super().__init__(source.address.name)
        self._source = source
        self._changed = threading.Condition()
        self._inbox: list[tuple[Any, str, str | None, _Receipt | None]] = []
        self._inbox_bytes = self._arrived = self._connections = 0
        self._is_interrupted = False
        self._failure = ""
        self._ledger = Ledger[list[_Receipt | None]](is_kept=source.acknowledges)
        self._owed: dict[int, _Receipt] = {}
        self._connection = Connection(source.address, source.settings, InputError, source.settings.client_id)
        self._connection.on_connect, self._connection.on_failure = self._subscribe, self._fail
        self._client = self._connection.client
        self._client.on_message = self._receive
        self._client.manual_ack_set(source.acknowledges)
        expiry = _NAMED_SESSION_SECONDS if source.acknowledges else _UNNAMED_SESSION_SECONDS
        self._connection.open(
            subscribes=True,
            clean_start=False,
            properties=properties(PacketTypes.CONNECT, SessionExpiryInterval=expiry, ReceiveMaximum=_WINDOW),
        )

    def chunks(self) -> Iterator[Chunk]:
        source = self._source
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._inbox or self._is_interrupted or self._failure)
                if self._is_interrupted:
                    return
                if self._failure:
                    raise InputError(f"cannot read {self._name}: {self._failure}")
                taken, self._inbox, self._inbox_bytes = self._inbox, [], 0
                self._changed.notify_all()
            payloads, topics, ids, receipts = map(list, zip(*taken, strict=True))
            self._ledger.add(len(taken), receipts)
            facts = {"topic": topics, "id": ids} if "id" in source.add else {"topic": topics}
            yield Messages(source.format, payloads, facts, source.add, self._name)

    def position(self, count: int) -> Any:
        """The broker keeps the place: it sends again whatever was not acknowledged."""
        return "session"

    def acknowledge(self, count: int) -> None:
        with self._changed:
            for receipts, part in self._ledger.settle(count):
                for receipt in filter(None, receipts[part]):
                    receipt.is_finished = True
                    self._pay(receipt)

    def arrived(self) -> int:
        return self._arrived

    def interrupt(self) -> bool:
        with self._changed:
            self._is_interrupted = True
            self._changed.notify_all()
        return True

    def close(self) -> None:
        self.interrupt()
        if self._source.acknowledges:
            self._connection.await_broker()
        ending = properties(PacketTypes.DISCONNECT, SessionExpiryInterval=0)
        self._connection.close(properties=None if self._source.acknowledges else ending)

    def _fail(self, cause: str) -> None:
        has_rival = self._source.acknowledges and "hanging up" in cause
        with self._changed:
            self._failure = cause + (". Does another client have this client_id?" if has_rival else "")
            self._changed.notify_all()

    def _subscribe(self, has_session: bool) -> None:
        with self._changed:
            if self._connections and not has_session:
                log.warning("lpel: %s has forgotten this session, and any messages in it", self._name)
                self._owed.clear()
            self._connections += 1
        options = SubscribeOptions(qos=1, retainHandling=SubscribeOptions.RETAIN_SEND_IF_NEW_SUB)
        self._client.subscribe(self._source.address.path, options=options)

    def _receive(self, client: paho.Client, data: Any, message: paho.MQTTMessage) -> None:
        topic, payload, receipt, given_id = message.topic, bytes(message.payload), None, None
        if "id" in self._source.add:
            given_id = dict(getattr(message.properties, "UserProperty", ())).get(ID_HEADER)
        with self._changed:
            if self._source.acknowledges and message.qos:
                receipt = _Receipt(message.mid, hash((topic, payload)), self._connections)
                if self._is_repeat(receipt):
                    return
                self._owed[receipt.packet] = receipt
            # Not before the start, which waits for an answer that comes behind a kept session's messages.
            while self._inbox_bytes > _INBOX_BYTES and self._connection.is_open and not self._is_interrupted:
                self._changed.wait()
            if not self._is_interrupted:
                self._inbox.append((within_limit(payload), topic, given_id, receipt))
                self._inbox_bytes += len(payload) + _BYTES_PER_MESSAGE
                self._arrived += 1
                if len(self._inbox) == 1:
                    self._changed.notify_all()

    def _is_repeat(self, receipt: _Receipt) -> bool:
        """After a reconnection the broker sends again what is unacknowledged, which the job already has."""
        earlier = self._owed.get(receipt.packet)
        if earlier is None or earlier.digest != receipt.digest:
            return False
        earlier.connection = receipt.connection
        self._pay(earlier)
        return True

    def _pay(self, receipt: _Receipt) -> None:
        is_payable = receipt.connection == self._connections and self._client.is_connected()
        if receipt.is_finished and is_payable and self._owed.get(receipt.packet) is receipt:
            del self._owed[receipt.packet]
            self._client.ack(receipt.packet, 1)
