"""Every partition of a topic as a source."""

from __future__ import annotations

from typing import Any, Literal

from lpel.connectors.address import Address, parse
from lpel.connectors.decoding import Added, added_labels
from lpel.connectors.kafka.cluster import Cluster, Settings, kafka_settings
from lpel.connectors.kafka.consuming import Reading, TopicReader
from lpel.connectors.kafka.formats import subjects_of
from lpel.connectors.kafka.messages import FACTS, KafkaDecoding
from lpel.errors import InputError, OptionError
from lpel.io.chunk import ChunkSource


class _Settings(Settings):
    group: str = ""
    start: Literal["earliest", "latest"] = "earliest"
    follow: bool = True
    add: Added = []  # noqa: RUF012
    on_loss: Literal["fail", "continue"] = "fail"


def source(url: str, format: str | None, settings: dict[str, Any]) -> ChunkSource:
    address = parse(url)
    return _Topic(address, format, kafka_settings(_Settings, address, settings))


class _Topic(ChunkSource):
    def __init__(self, address: Address, format: str | None, settings: _Settings) -> None:
        self._address = address
        self._settings = settings
        keys, values = subjects_of(address, format, settings)
        add = added_labels(settings.add, list(FACTS), address.name)
        if keys.format and "key" not in add.values():
            raise OptionError(f"{address.name}: key_format is for the key that add='key' puts in each record")
        self._decoding = KafkaDecoding(address.name, values.format, add, settings.tombstone, keys, values)
        self.live = settings.follow
        self.acknowledges = bool(settings.group)

    def open(self) -> TopicReader:
        return self._reader(None, is_checkpointed=False)

    def resume(self, position: Any) -> TopicReader:
        return self._reader(position, is_checkpointed=True)

    def fingerprint(self) -> str:
        """Brokers come and go, so the position names the cluster instead."""
        return f"kafka {self._address.path} {self._decoding.format}"

    def _reader(self, position: Any, *, is_checkpointed: bool) -> TopicReader:
        settings = self._settings
        reading = Reading(
            group=settings.group,
            from_end=settings.start == "latest",
            follows=settings.follow,
            accepts_loss=settings.on_loss == "continue",
            is_checkpointed=is_checkpointed,
        )
        return TopicReader(Cluster(self._address, settings, InputError), self._decoding, reading, position)
