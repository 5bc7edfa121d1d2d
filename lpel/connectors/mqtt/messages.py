"""MQTT's messages. They are converted on the cores."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from lpel.connectors.decoding import Messages
from lpel.connectors.encoding import MessageEncoder
from lpel.errors import OutputError
from snet import Record


class MqttMessages(Messages):
    """An empty message clears its topic's retained one, and subscribers get it too."""

    def _is_tombstone(self, payload: Any) -> bool:
        return not payload

    def _is_blank(self, payload: Any) -> bool:
        return not (payload or self.decoding.tombstone or self.decoding.format in ("text", "bytes"))


@dataclass(kw_only=True)
class MqttEncoder(MessageEncoder):
    # With labels in braces.
    topic: str

    def _routes(self, records: list[Record]) -> list[Any]:
        try:
            return list(map(self.topic.format_map, records))
        except (AttributeError, IndexError, TypeError, ValueError) as error:
            raise OutputError(f"cannot fill in the topic {self.topic!r}: {error}") from None
