"""A subscription as a source."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from xxhash import xxh3_64_hexdigest

from lpel.connectors.address import Address, parse, settings_of
from lpel.connectors.decoding import Added, Decoding, added_labels, payload_format
from lpel.connectors.mqtt.connection import Settings, require_topic
from lpel.connectors.mqtt.journaling import JournalingSubscriber
from lpel.connectors.mqtt.subscriber import Subscriber
from lpel.errors import OptionError
from lpel.io.chunk import ChunkSource


class _Settings(Settings):
    client_id: str = ""
    add: Added = []  # noqa: RUF012


def source(url: str, format: str | None, settings: dict[str, Any]) -> ChunkSource:
    address = parse(url)
    require_topic(address)
    *parents, last = address.path.split("/")
    if "#" in parents or any(len(level) > 1 and {"+", "#"} & set(level) for level in [*parents, last]):
        raise OptionError(f"{address.name}: a wildcard stands for a whole level, and # only for the last")
    return _Subscription(address, format, settings_of(_Settings, address.query | settings, address.name))


class _Subscription(ChunkSource):
    def __init__(self, address: Address, format: str | None, settings: _Settings) -> None:
        self._address = address
        self._settings = settings
        format = format or settings.format
        self._format = payload_format(format, address.name)
        add = added_labels(settings.add, ("topic", "headers", "id"), address.name)
        self._decoding = Decoding(address.name, format or "plain", add, settings.tombstone)
        self._folder: Path | None = None
        # A session without a name ends with its job, so holding back its acknowledgements would save nothing.
        self.acknowledges = self.awaits_acknowledgement = bool(settings.client_id)

    def open(self) -> Subscriber:
        return Subscriber(self._address, self._settings, self._settings.client_id, self._decoding).connect()

    def use_folder(self, folder: Path) -> None:
        # A job may fail before its first checkpoint, and then be started on another topic.
        self._folder = folder / xxh3_64_hexdigest(f"{self._address.name} {self._settings.client_id}".encode())

    def resume(self, position: Any) -> Subscriber:
        if not self._folder:
            return self.open()
        settings = self._settings
        return JournalingSubscriber(
            self._address, settings, settings.client_id, self._decoding, self._folder, position
        ).connect()

    def fingerprint(self) -> str | None:
        return (
            f"{self._address.name} {self._settings.client_id} {self._format}" if self.acknowledges else None
        )
