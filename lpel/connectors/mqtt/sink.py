"""Publishes records, at least once each."""

from __future__ import annotations

import string
import threading
from collections import deque
from itertools import repeat
from typing import Any

from paho.mqtt.properties import Properties, VariableByteIntegers

from lpel.connectors.address import Address, parse, settings_of
from lpel.connectors.decoding import ID_HEADER, payload_format, text_or_bytes
from lpel.connectors.encoding import Header, Outgoing
from lpel.connectors.mqtt.connection import Connection, Settings, require_topic
from lpel.connectors.mqtt.messages import MqttEncoder
from lpel.connectors.publishing import DELIVERY_SECONDS, BrokerSink
from lpel.errors import OptionError, OutputError

# paho keeps each message until the broker has confirmed it.
_UNCONFIRMED_MESSAGES = 1000
_UNCONFIRMED_BYTES = 32_000_000
_HEADER_BYTES = 10
_USER_PROPERTY = b"\x26"
_MAX_TEXT_BYTES = 0xFFFF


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


class _UserProperties(Properties):
    """paho's own class builds its tables anew for each message, which took a third of a write's time."""

    def __init__(self, headers: list[Header], name: str) -> None:
        packed = b""
        for label, value in headers:
            pair = label.encode(), value or b""
            if not isinstance(text_or_bytes(pair[1]), str) or max(map(len, pair)) > _MAX_TEXT_BYTES:
                raise OutputError(
                    f"cannot write the header {label!r} to {name}: MQTT takes up to 64 kB of text"
                )
            packed += _USER_PROPERTY + b"".join(len(text).to_bytes(2) + text for text in pair)
        size = VariableByteIntegers.encode(len(packed))  # type: ignore[no-untyped-call]
        self.__dict__["_packed"] = size + packed

    def pack(self) -> Any:
        return self.__dict__["_packed"]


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
            payload, extra = given or b"", _UserProperties([*own, (ID_HEADER, given_id.encode())], self._name)
            # The broker would hang up, and paho would send the message again for ever.
            if limit and len(payload) + len(topic.encode()) + len(extra.pack()) + _HEADER_BYTES > limit:
                raise OutputError(f"cannot write {len(payload):,} bytes to {self._name}: it takes {limit:,}")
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
