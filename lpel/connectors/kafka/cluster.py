"""What a Kafka consumer and a producer share: their configuration, and how they tell of trouble."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any, TypeVar

import msgspec
from confluent_kafka import KafkaError, KafkaException

from lpel.connectors.address import CONNECT_SECONDS, Address, settings_of, without
from lpel.connectors.source import log
from lpel.errors import Error, OptionError


class Settings(msgspec.Struct, kw_only=True):
    # For librdkafka. In a URL, these are the options with a dot in their names.
    config: dict[str, Any] = {}


S = TypeVar("S", bound=Settings)


def kafka_settings(kind: type[S], address: Address, given: Mapping[str, Any]) -> S:
    if not address.path or "/" in address.path:
        raise OptionError(f"{address.name} must name one topic, as kafka://localhost:9092/orders does")
    dotted = {name: value for name, value in address.query.items() if "." in name}
    own = {name: value for name, value in address.query.items() if name not in dotted}
    settings = settings_of(kind, {**own, **given}, address.name)
    settings.config = dotted | settings.config
    return settings


class Cluster:
    """`failure` is the kind of error to raise."""

    def __init__(self, address: Address, settings: Settings, failure: type[Error]) -> None:
        self.topic = address.path
        # Known once `partitions` has been called.
        self.id = ""
        self._name = address.name
        self._failure = failure
        # Its own log would repeat, many times a second, what `error_cb` hears.
        self._config: dict[str, Any] = {"bootstrap.servers": address.hosts, "log_level": 0}
        if address.user:
            self._config |= {
                "security.protocol": "SASL_SSL",
                "sasl.mechanisms": "PLAIN",
                "sasl.username": address.user,
                "sasl.password": address.password,
            }
        self._config |= settings.config
        self._trouble = ""
        self._is_open = False

    def config(self, defaults: Mapping[str, Any], fixed: Mapping[str, Any]) -> dict[str, Any]:
        if clash := fixed.keys() & self._config.keys():
            raise OptionError(f"{min(clash)} cannot be set for {self._name}: the connector relies on its own")
        return {**defaults, **self._config, **fixed, "error_cb": self._hear}

    def partitions(self, client: Any) -> list[int]:
        try:
            answer = client.list_topics(self.topic, timeout=CONNECT_SECONDS)
        except KafkaException as error:
            if self._is_open:
                raise
            client.poll(0)  # Hands over the cause, such as a refused connection or password.
            raise self.failure("connect to", self._trouble or error.args[0].str()) from None
        self.id, found = answer.cluster_id, answer.topics[self.topic]
        if found.error:
            raise KafkaException(found.error)
        self._is_open = True
        return sorted(found.partitions)

    def failure(self, action: str, cause: object) -> Error:
        return self._failure(f"cannot {action} {self._name}: {self._shown(cause)}")

    @contextlib.contextmanager
    def explaining(self, action: str) -> Iterator[None]:
        try:
            yield
        except KafkaException as error:
            raise self.failure(action, error.args[0].str()) from None

    def _hear(self, error: KafkaError) -> None:
        if error.fatal():
            raise KafkaException(error)
        if error.code() != KafkaError._ALL_BROKERS_DOWN:
            self._trouble = error.str()
        elif self._is_open:
            log.warning(
                "lpel: lost %s (%s); reconnecting", self._name, self._shown(self._trouble or error.str())
            )

    def _shown(self, text: object) -> str:
        words = ("password", "secret", "key.pem", "jaas", "oauthbearer.config")
        return without([value for name, value in self._config.items() if any(w in name for w in words)], text)
