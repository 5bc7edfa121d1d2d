"""Publishes records, at least once each."""

from __future__ import annotations

import string
import threading
from collections import deque
from collections.abc import Sequence
from itertools import repeat
from typing import Any

from paho.mqtt.packettypes import PacketTypes

from lpel.connectors.address import Address, parse, settings_of
from lpel.connectors.decoding import ID_HEADER, payload_format
from lpel.connectors.encoding import Header, Outgoing
from lpel.connectors.mqtt.connection import Connection, Settings, properties, require_topic
from lpel.connectors.mqtt.messages import MqttEncoder
from lpel.connectors.publishing import DELIVERY_SECONDS, BrokerSink
from lpel.errors import OptionError, OutputError

# paho keeps each message until the broker has confirmed it.
_UNCONFIRMED_MESSAGES = 1000
_UNCONFIRMED_BYTES = 32_000_000
_HEADER_BYTES = 100


class _Settings(Settings):
    retain: bool = False
    headers: str = ""


def sink(url: str, format: str | None, settings: dict[str, Any]) -> BrokerSink:
    address = parse(url)
    require_topic(address)
    try:
        fixed = "".join(text for text, _, _, _ in string.Formatter().parse(address.path))
    except ValueError as error:
        raise OptionError(f"{address.name}: {error}") from None
    if {"+", "#"} & set(fixed):
        raise OptionError(f"cannot write {address.name}: wildcards are for reading")
    return _Publisher(address, format, settings_of(_Settings, address.query | settings, address.name))


class _Publisher(BrokerSink):
    def __init__(self, address: Address, format: str | None, settings: _Settings) -> None:
        encoder = MqttEncoder(
            format=payload_format(format or settings.format, address.name),
            headers=settings.headers,
            tombstone=settings.tombstone,
            topic=address.path,
        )
        super().__init__(address.name, encoder)
        self._address = address
        self._settings = settings
        self._changed = threading.Condition()
        # The topics of the unconfirmed messages. A broker confirms them in order.
        self._unconfirmed: deque[str] = deque()
        self._awaited = self._bytes_since_flush = 0
        self._refusal = ""
        self._has_confirmed = False

    def flush(self) -> None:
        self._await_at_most(0)
        self._bytes_since_flush = 0

    def abort(self) -> None:
        self._connection.close()

    def _connect(self) -> None:
        self._unconfirmed.clear()
        self._refusal, self._has_confirmed = "", False
        self._connection = Connection(self._address, self._settings, OutputError)
        self._connection.on_failure = self._refuse
        # paho's own limit heeds neither the broker's nor, after a reconnection, itself.
        self._connection.client.max_inflight_messages_set(0)
        self._connection.client.on_publish = self._confirm
        self._connection.open()

    def _publish(self, messages: Outgoing, ids: list[str]) -> None:
        client, limit = self._connection.client, self._connection.max_packet_bytes
        window = min(self._connection.max_unconfirmed, _UNCONFIRMED_MESSAGES)
        for topic, given, given_id, own in zip(
            messages.routes, messages.payloads, ids, messages.headers or repeat(()), strict=False
        ):
            payload, size = given or b"", _HEADER_BYTES
            headers = [(ID_HEADER, given_id)]
            if own:
                headers[:0] = self._as_text(own)
                size += sum(len(name.encode()) + len(value or b"") + 5 for name, value in own)
            # The broker would hang up, and paho would send the message again for ever.
            if limit and len(payload) + len(topic.encode()) + size > limit:
                raise OutputError(f"cannot write {len(payload):,} bytes to {self._name}: it takes {limit:,}")
            extra = properties(PacketTypes.PUBLISH, UserProperty=headers)
            # The first goes alone: if a broker refuses it and hangs up, more writes would lose its answer.
            # And one that is sent during a handshake would overtake those that are to be sent again.
            if not (self._has_confirmed and client.is_connected()):
                self.flush()
            self._unconfirmed.append(topic)
            try:
                client.publish(topic, payload, qos=1, retain=self._settings.retain, properties=extra)
            except ValueError as error:
                raise OutputError(f"cannot write to the topic {topic!r} of {self._name}: {error}") from None
            self._bytes_since_flush += len(payload)
            if self._bytes_since_flush > _UNCONFIRMED_BYTES:
                self.flush()
            elif len(self._unconfirmed) >= window or self._refusal:
                self._await_at_most(window // 2)

    def _as_text(self, headers: Sequence[Header]) -> list[tuple[str, str]]:
        try:
            return [(name, (value or b"").decode()) for name, value in headers]
        except UnicodeDecodeError as error:
            raise OutputError(
                f"cannot write the header {error.object!r} to {self._name}: it is not text"
            ) from None

    def _confirm(self, client: Any, data: Any, mid: int, reason: Any, extra: Any) -> None:
        with self._changed:
            if reason.is_failure:
                self._refuse(f"the broker answers: {reason}")
            self._unconfirmed.popleft()
            self._has_confirmed, self._connection.rebuffs = True, 0
            if len(self._unconfirmed) <= self._awaited:
                self._changed.notify()

    def _refuse(self, cause: str) -> None:
        with self._changed:
            culprit = f", at a message to the topic {self._unconfirmed[0]!r}" if self._unconfirmed else ""
            self._refusal = self._refusal or cause + culprit
            self._changed.notify()

    def _await_at_most(self, unconfirmed: int) -> None:
        with self._changed:
            self._awaited = unconfirmed
            if not self._changed.wait_for(
                lambda: len(self._unconfirmed) <= unconfirmed or self._refusal, DELIVERY_SECONDS
            ):
                self._refuse(f"the broker has confirmed too little in {DELIVERY_SECONDS:.0f} s")
            if self._refusal:
                raise OutputError(f"cannot write {self._name}: {self._refusal}")
