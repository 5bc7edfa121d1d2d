"""Chooses how records are produced to a topic: at least once, or in transactions."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

from lpel.connectors.address import parse
from lpel.connectors.kafka.cluster import Cluster, Settings, kafka_settings
from lpel.connectors.kafka.formats import REGISTERED, Subject, subjects_of
from lpel.connectors.kafka.messages import KafkaEncoder
from lpel.connectors.kafka.producing import TopicWriter
from lpel.connectors.kafka.transactions import TransactionalWriter
from lpel.errors import OptionError, OutputError

_USUAL_MAX_BYTES = 1_000_000


class _Settings(Settings):
    key: str = ""
    headers: str = ""
    timestamp: str = ""
    transactional_id: str = ""
    # Each a schema, its JSON text or the path of a file.
    schema: Any = None
    key_schema: Any = None
    subject: str = ""


def sink(url: str, format: str | None, given: dict[str, Any]) -> TopicWriter:
    address = parse(url)
    settings = kafka_settings(_Settings, address, given)
    keys, values = subjects_of(address, format, settings)
    if (settings.key_format or settings.tombstone) and not settings.key:
        raise OptionError(f"{address.name}: key_format and tombstone need key=, the label of the key")
    transactional_id = settings.config.pop("transactional.id", settings.transactional_id)
    encoder = KafkaEncoder(
        format=values.format,
        headers=settings.headers,
        tombstone=settings.tombstone,
        key=settings.key,
        timestamp=settings.timestamp,
        keys=_with_schema(keys, settings.key_schema, ""),
        values=_with_schema(values, settings.schema, settings.subject),
        max_bytes=_max_bytes(settings) if transactional_id else None,
    )
    cluster = Cluster(address, settings, OutputError)
    if transactional_id:
        return TransactionalWriter(cluster, encoder, transactional_id)
    return TopicWriter(cluster, encoder)


def _max_bytes(settings: _Settings) -> int:
    try:
        return int(settings.config.get("message.max.bytes", _USUAL_MAX_BYTES))
    except ValueError:
        raise OptionError("message.max.bytes is a number") from None


def _with_schema(subject: Subject, schema: Any, name: str) -> Subject:
    if (schema is not None or name) and subject.format not in REGISTERED:
        raise OptionError(
            f"a schema or subject for the {subject.part} needs registry=, and a format that uses it"
        )
    if isinstance(schema, dict | list):
        schema = json.dumps(schema)
    elif schema is not None and not str(schema).lstrip().startswith(("{", "[", '"')):
        try:
            schema = Path(schema).read_text("utf-8-sig")
        except (OSError, TypeError, ValueError) as error:
            cause = getattr(error, "strerror", error)
            raise OptionError(f"cannot read the schema {schema}: {cause}") from None
    return subject._replace(schema=schema or "", own_name=name)
