"""Reads a subscription. In a named session, a message is acknowledged when the job has finished it."""

from __future__ import annotations

import threading
from collections.abc import Iterable, Iterator
from typing import Any, Self

from paho.mqtt import client as paho
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.subscribeoptions import SubscribeOptions

from lpel.connectors.address import Address
from lpel.connectors.decoding import Decoding, within_limit
from lpel.connectors.ledger import Ledger
from lpel.connectors.mqtt.connection import Connection, Settings, properties
from lpel.connectors.mqtt.messages import MqttMessages
from lpel.connectors.mqtt.receipts import Receipt, Receipts
from lpel.errors import InputError
from lpel.io.chunk import Chunk
from lpel.io.live import LiveReader

# How many unacknowledged messages we take. A broker may allow fewer.
_RECEIVE_MAXIMUM = 30_000
# How much may wait in memory to be drawn.
INBOX_BYTES = 32_000_000
_BYTES_PER_MESSAGE = 300
# How long the broker keeps a session without its client: a named one for good.
_NAMED_SESSION_SECONDS = 0xFFFF_FFFF
_UNNAMED_SESSION_SECONDS = 3600

# A message's payload, topic, user properties and packet id, which is 0 with QoS 0. Journals store it.
Entry = tuple[Any, str, Any, int]


class Subscriber(LiveReader):
    """paho's thread receives, and one lock guards all state."""

    def __init__(self, address: Address, settings: Settings, client_id: str, decoding: Decoding) -> None:
        super().__init__(address.name)
        self._topic = address.path
        self._decoding = decoding
        self._is_named = bool(client_id)
        self._lock = threading.RLock()
        self._changed = threading.Condition(self._lock)
        self._inbox: list[Entry] = []
        self._inbox_bytes = self._arrived = self._given = 0
        self._is_interrupted = self._expects_session = False
        self._failure: Exception | None = None
        self._receipts = Receipts()
        self._unfinished = Ledger[Receipt | None](is_kept=self._is_named)
        self._connection = Connection(address, settings, InputError, client_id)
        self._connection.on_connect, self._connection.on_failure = self._subscribe, self._give_up
        self._client = self._connection.client
        self._client.on_message = self._receive
        self._client.manual_ack_set(self._is_named)

    def connect(self) -> Self:
        expiry = _NAMED_SESSION_SECONDS if self._is_named else _UNNAMED_SESSION_SECONDS
        asked = properties(PacketTypes.CONNECT, SessionExpiryInterval=expiry, ReceiveMaximum=_RECEIVE_MAXIMUM)
        self._connection.open(subscribes=True, clean_start=False, properties=asked)
        return self

    def chunks(self) -> Iterator[Chunk]:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self.has_backlog() or self._is_interrupted or self._failure)
                if self._is_interrupted:
                    return
                if self._failure:
                    raise self._failure
                entries = self._next_entries()
                self._given += len(entries)
                self._changed.notify_all()
            payloads, topics, headers, _ = map(list, zip(*entries, strict=True))
            facts = dict.fromkeys(self._decoding.add.values(), headers) | {"topic": topics}
            yield MqttMessages(self._decoding, payloads, facts)

    def acknowledge(self, count: int) -> None:
        with self._lock:
            self._settle([receipt for receipt, _ in self._unfinished.settle(count) if receipt])

    def arrived(self) -> int:
        return self._arrived

    def has_backlog(self) -> bool | None:
        """The broker may have more."""
        return self._arrived > self._given or None

    def _note(self, reading: Iterable[str], last: Chunk, stop: int) -> None:
        super()._note(reading, last, stop)
        if self.has_backlog():
            # Timers wait for messages that are here, or in the journal.
            self.partitions = self.partitions._replace(backlog=self.partitions.reading)

    def interrupt(self) -> bool:
        with self._changed:
            self._is_interrupted = True
            self._changed.notify_all()
        return True

    def close(self) -> None:
        self.interrupt()
        if self._is_named:
            self._connection.await_broker()
        ending = properties(PacketTypes.DISCONNECT, SessionExpiryInterval=0)
        self._connection.close(properties=None if self._is_named else ending)

    def _next_entries(self) -> list[Entry]:
        entries, self._inbox, self._inbox_bytes = self._inbox, [], 0
        return entries

    def _is_full(self) -> bool:
        return self._inbox_bytes > INBOX_BYTES

    def _hold(self, entry: Entry, receipt: Receipt | None) -> None:
        """Keep the receipt of a new message until that is safe."""
        self._unfinished.add(1, receipt)

    def _settle(self, safe: Iterable[Receipt]) -> None:
        for packet in self._receipts.settle(safe, is_connected=self._client.is_connected()):
            self._client.ack(packet, 1)

    def _give_up(self, cause: str) -> None:
        if self._is_named and "hanging up" in cause:
            cause += ". Does another client have this client_id?"
        with self._changed:
            self._failure = self._failure or InputError(f"cannot read {self._name}: {cause}")
            self._changed.notify_all()

    def _subscribe(self, has_session: bool) -> None:
        with self._lock:
            if self._expects_session and not has_session:
                self._connection.warn(f"{self._name} has forgotten this session, and any messages in it")
            self._expects_session = True
            self._receipts.begin_connection(has_session=has_session)
        options = SubscribeOptions(qos=1, retainHandling=SubscribeOptions.RETAIN_SEND_IF_NEW_SUB)
        self._client.subscribe(self._topic, options=options)

    def _receive(self, client: paho.Client, data: Any, message: paho.MQTTMessage) -> None:
        self._client.messages += 1
        topic, payload, receipt = message.topic, within_limit(bytes(message.payload)), None
        entry = (
            payload,
            topic,
            getattr(message.properties, "UserProperty", None),
            message.qos and message.mid,
        )
        with self._lock:
            # Not before the start, which waits for an answer that comes behind a kept session's messages.
            while self._is_full() and self._connection.is_open and not self._is_interrupted:
                self._changed.wait()
            if self._is_interrupted or self._failure:
                return
            if self._is_named and message.qos:
                digest = digest_of(entry)
                if earlier := self._receipts.repeated(message.mid, digest, is_marked_as_repeat=message.dup):
                    self._settle([earlier] if earlier.is_safe else [])
                    return
                receipt = self._receipts.add(message.mid, digest)
            self._inbox.append(entry)
            self._inbox_bytes += len(message.payload) + _BYTES_PER_MESSAGE
            self._arrived += 1
            if self._arrived == self._given + 1:
                self._changed.notify_all()
            self._hold(entry, receipt)


def digest_of(entry: Entry) -> int:
    return hash(entry[:2])
