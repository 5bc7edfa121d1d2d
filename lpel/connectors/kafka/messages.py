"""Kafka's messages as the library gives them. Their facts are converted on the cores."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from lpel.connectors.decoding import ID_HEADER, Messages


def _text(data: bytes | None) -> str | None:
    return None if data is None else data.decode(errors="surrogateescape")


_CONVERSIONS: dict[str, Callable[[Any], Any]] = {
    "key": _text,
    "timestamp": lambda kind_and_milliseconds: kind_and_milliseconds[1] / 1000,
    "id": lambda headers: _text(dict(headers or ()).get(ID_HEADER)),
}


class KafkaMessages(Messages):
    def known(self) -> dict[str, list[Any]]:
        return {
            label: list(map(_CONVERSIONS[label], values)) if label in _CONVERSIONS else values
            for label, values in self.facts.items()
        }
