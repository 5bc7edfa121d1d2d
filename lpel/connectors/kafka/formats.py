"""The formats of Kafka's keys and values, beyond those that every broker has."""

from __future__ import annotations

from importlib.util import find_spec
from typing import Any, NamedTuple
from urllib.parse import unquote

from lpel.connectors.address import Address, secrets_in, without
from lpel.connectors.decoding import FORMATS, payload_format
from lpel.connectors.kafka.cluster import Settings
from lpel.errors import OptionError

REGISTERED = ("avro", "json-schema")
# The size of each, as Java's serialisers write them: big-endian and signed.
INTEGERS = {"int32": 4, "int64": 8}

_KEY_FORMATS = (*FORMATS, *INTEGERS, *REGISTERED)
_REGISTRY_LIBRARIES = ("authlib", "fastavro", "httpx2", "jsonschema")
_REGISTRY_PREFIX = "schema.registry."


class Registry(NamedTuple):
    """The configuration of a schema registry's client, or none. Each core makes a client of its own."""

    config: tuple[tuple[str, Any], ...]

    def __repr__(self) -> str:
        return f"the schema registry at {dict(self.config).get('url')}"

    def shown(self, text: object) -> str:
        return without(secrets_in(dict(self.config)), text)


class Subject(NamedTuple):
    """The keys or the values of a topic, as a schema registry calls them."""

    topic: str
    # "key" or "value".
    part: str
    # Empty for keys whose format was not given.
    format: str
    registry: Registry
    # For writing: the schema to register, or else the latest is used; and the subject, if not the usual.
    schema: str = ""
    own_name: str = ""

    @property
    def name(self) -> str:
        return self.own_name or f"{self.topic}-{self.part}"


def subjects_of(address: Address, format: str | None, settings: Settings) -> tuple[Subject, Subject]:
    """The keys and the values. This takes the registry's options out of `settings.config`."""
    format = format or settings.format
    value, key = payload_format(format, address.name, (*FORMATS, *REGISTERED)), settings.key_format
    if key not in ("", *_KEY_FORMATS):
        raise OptionError(f"key_format is one of {', '.join(_KEY_FORMATS)}, not {key!r}")
    registry = _registry(settings)
    if registry.config and value == "json" and key not in REGISTERED:
        value = "json-schema" if format else "avro"
    if (value in REGISTERED or key in REGISTERED) != bool(registry.config):
        raise OptionError(
            f"{address.name}: registry=, such as http://localhost:8081, goes with a format or key_format "
            f"of {' or '.join(REGISTERED)}, and they need it"
        )
    if registry.config and not all(map(find_spec, _REGISTRY_LIBRARIES)):
        raise OptionError(
            "a schema registry needs libraries that are not installed. "
            "In a checkout of RALPEL, run: pip install '.[kafka,registry]'"
        )
    return Subject(address.path, "key", key, registry), Subject(address.path, "value", value, registry)


def _registry(settings: Settings) -> Registry:
    own = [name for name in settings.config if name.startswith(_REGISTRY_PREFIX)]
    config = {name.removeprefix(_REGISTRY_PREFIX): settings.config.pop(name) for name in own}
    if not (given := settings.registry or config.get("url")):
        return Registry(())
    # The library's errors and its log quote the URL.
    scheme, _, rest = given.partition("://")
    credentials, _, hosts = rest.rpartition("@")
    if scheme not in ("http", "https") or "://" in credentials:
        raise OptionError("registry= is a URL such as https://user:password@localhost:8081")
    if credentials:
        config["basic.auth.user.info"] = unquote(credentials)
    # A URL gives text, and the library takes only numbers.
    numbers = {
        name: int(value) for name, value in config.items() if isinstance(value, str) and value.isdecimal()
    }
    config |= {name: value for name, value in numbers.items() if "auth" not in name and "ssl" not in name}
    return Registry(tuple({"timeout": 10, **config, "url": f"{scheme}://{hosts}"}.items()))
