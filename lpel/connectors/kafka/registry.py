"""Avro and JSON with a schema registry, through confluent-kafka's serialisers. Slow to import."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Any, NamedTuple

from confluent_kafka.schema_registry import Schema, SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroDeserializer, AvroSerializer
from confluent_kafka.schema_registry.error import SchemaRegistryError
from confluent_kafka.schema_registry.json_schema import JSONDeserializer, JSONSerializer
from confluent_kafka.serialization import MessageField, SerializationContext
from httpx2 import HTTPError

from lpel.connectors.decoding import json_value
from lpel.connectors.kafka.formats import Registry, Subject
from lpel.errors import Error, InputError, OptionError, OutputError
from lpel.io.formats import to_json
from snet.model.errors import brief

_SCHEMA_TYPES = {"avro": "AVRO", "json-schema": "JSON"}
# The registry's own codes.
_NO_SUCH_SUBJECT = 40401
_NO_SUCH_SCHEMA = 40403


class Serialiser(NamedTuple):
    encode: Callable[[Any], bytes]
    # The fields of the schema. None if it is not that of a record, and empty if it does not list them.
    fields: frozenset[str] | None


@lru_cache(maxsize=64)
def deserialiser(subject: Subject) -> Callable[[bytes, Any], Any]:
    """A function of a key or value and its headers. It raises ValueError only if the message is at fault."""
    client, field = _client(subject.registry), MessageField(subject.part)
    conf = {"subject.name.strategy": lambda context, record: subject.name}
    decode: Any = (
        AvroDeserializer(client, conf=conf)
        if subject.format == "avro"
        else JSONDeserializer(None, schema_registry_client=client, conf=conf)
    )

    def decoded(data: bytes, headers: Any) -> Any:
        try:
            return decode(data, SerializationContext(subject.topic, field, headers))
        except Exception as error:
            if _is_of_registry(error) and getattr(error, "error_code", None) != _NO_SUCH_SCHEMA:
                raise _failure(InputError, subject, error) from None
            cause = subject.registry.shown(error) or type(error).__name__
            raise ValueError(f"its {subject.part} is not {subject.format} of the registry: {cause}") from None

    return decoded


@lru_cache(maxsize=64)
def serialiser(subject: Subject) -> Serialiser:
    """Making one registers the schema, or looks it up."""
    client, kind = _client(subject.registry), _SCHEMA_TYPES[subject.format]
    conf: dict[str, Any] = {"subject.name.strategy": lambda context, record: subject.name}
    with _explaining(subject):
        if subject.schema:
            # The library takes a primitive type only in its long form.
            is_primitive = isinstance(parsed := json.loads(subject.schema), str)
            schema = Schema(json.dumps({"type": parsed}) if is_primitive else subject.schema, kind)
        else:
            schema = client.get_latest_version(subject.name).schema
            conf |= {"auto.register.schemas": False, "use.latest.version": True}
        if (schema.schema_type or "AVRO") != kind:
            raise ValueError(f"it is {schema.schema_type or 'AVRO'}, and the format is {subject.format!r}")
        own = schema if subject.schema else None
        encode: Any = (
            # Otherwise a label that the schema lacks would be dropped in silence.
            AvroSerializer(client, own, conf=conf | {"validate.strict.allow.default": True})
            if subject.format == "avro"
            else JSONSerializer(own, client, conf=conf)
        )
        if own:
            client.register_schema(subject.name, own)
    context = SerializationContext(subject.topic, MessageField(subject.part))

    def encoded(value: Any) -> Any:
        try:
            # The schema is checked against what is written, where a date is text.
            return encode(value if subject.format == "avro" else json_value(to_json(value).encode()), context)
        except Exception as error:
            if _is_of_registry(error):
                raise _failure(OutputError, subject, error) from None
            raise OutputError(
                f"cannot write {brief(value)} with the schema {subject.name}: {error}"
            ) from None

    return Serialiser(encoded, _fields(json.loads(schema.schema_str or "")))


@lru_cache(maxsize=16)
def _client(registry: Registry) -> Any:
    try:
        return SchemaRegistryClient(dict(registry.config))
    except (OSError, TypeError, ValueError) as error:
        raise OptionError(f"a bad option for {registry!r}: {registry.shown(error)}") from None


def _fields(schema: Any) -> frozenset[str] | None:
    kind = schema.get("type", "object") if isinstance(schema, dict) else schema
    if kind == "record":
        return frozenset(field["name"] for field in schema["fields"])
    return frozenset() if kind in ("object", "map") else None


def _is_of_registry(error: Exception) -> bool:
    return isinstance(error, SchemaRegistryError | HTTPError)


def _failure(kind: type[Error], subject: Subject, error: Exception) -> Error:
    is_new = getattr(error, "error_code", None) == _NO_SUCH_SUBJECT
    advice = f". To register one, pass {'key_' if subject.part == 'key' else ''}schema=." if is_new else ""
    cause = subject.registry.shown(error) or type(error).__name__
    return kind(f"cannot use the schema {subject.name} of {subject.registry!r}: {cause}{advice}")


@contextlib.contextmanager
def _explaining(subject: Subject) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise _failure(OutputError, subject, error) from None
