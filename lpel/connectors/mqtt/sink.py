"""Publishes records, at least once each."""

from __future__ import annotations

import string
import threading
from collections.abc import Iterable
from typing import Any

from paho.mqtt.packettypes import PacketTypes

from lpel.connectors.address import Address, parse, settings_of
from lpel.connectors.decoding import ID_HEADER, payload_format
from lpel.connectors.mqtt.connection import Access, Connection, properties, require_topic
from lpel.connectors.publishing import DELIVERY_SECONDS, BrokerSink, MessageEncoder, Outgoing
from lpel.errors import OptionError, OutputError

# paho keeps each message until the broker has confirmed it.
_UNCONFIRMED_MESSAGES = 1000
_UNCONFIRMED_BYTES = 32_000_000
_HEADER_BYTES = 100


def sink(url: str, format: str | None, settings: dict[str, Any]) -> BrokerSink:
    address = parse(url)
    require_topic(address)
    try:
        fixed = "".join(text for text, _, _, _ in string.Formatter().parse(address.path))
    except ValueError as error:
        raise OptionError(f"{address.name}: {error}") from None
    if {"+", "#"} & set(fixed):
        raise OptionError(f"cannot write {address.name}: wildcards are for reading")
    return _Publisher(address, format, settings_of(Access, address.query | settings, address.name))


class _Publisher(BrokerSink):
    def __init__(self, address: Address, format: str | None, access: Access) -> None:
        super().__init__(
            address.name, MessageEncoder(payload_format(format, address.name), address.path.format_map)
        )
        self._address = address
        self._access = access
        self._changed = threading.Condition()
        self._sent = self._confirmed = self._awaited = self._bytes_since_flush = 0
        self._refusal = ""

    def flush(self) -> None:
        self._await_confirmed(self._sent)
        self._bytes_since_flush = 0

    def abort(self) -> None:
        self._connection.close()

    def _connect(self) -> None:
        self._sent = self._confirmed = 0
        self._connection = Connection(self._address, self._access, OutputError)
        self._connection.client.on_publish = self._confirm
        self._connection.open()

    def _publish(self, messages: Iterable[Outgoing]) -> None:
        client, limit = self._connection.client, self._connection.max_packet_bytes
        for topic, payload, given_id in messages:
            # The broker would hang up, and paho would send the message again for ever.
            if limit and len(payload) + len(topic.encode()) + _HEADER_BYTES > limit:
                raise OutputError(f"cannot write {len(payload):,} bytes to {self._name}: it takes {limit:,}")
            extra = properties(PacketTypes.PUBLISH, UserProperty=(ID_HEADER, given_id))
            try:
                client.publish(topic, payload, qos=1, properties=extra)
            except ValueError as error:
                raise OutputError(f"cannot write to the topic {topic!r} of {self._name}: {error}") from None
            self._sent += 1
            self._bytes_since_flush += len(payload)
            if self._bytes_since_flush > _UNCONFIRMED_BYTES:
                self.flush()
            elif self._sent - self._confirmed > _UNCONFIRMED_MESSAGES or self._refusal:
                self._await_confirmed(self._sent - _UNCONFIRMED_MESSAGES // 2)

    def _confirm(self, client: Any, data: Any, mid: int, reason: Any, extra: Any) -> None:
        with self._changed:
            self._confirmed += 1
            if reason.is_failure:
                self._refusal = f"the broker answers: {reason}"
            if self._confirmed == self._awaited or self._refusal:
                self._changed.notify()

    def _await_confirmed(self, count: int) -> None:
        with self._changed:
            self._awaited = count
            if not self._changed.wait_for(
                lambda: self._confirmed >= count or self._refusal, DELIVERY_SECONDS
            ):
                self._refusal = f"the broker has not confirmed its messages in {DELIVERY_SECONDS:.0f} s"
            if self._refusal:
                raise OutputError(f"cannot write {self._name}: {self._refusal}")
