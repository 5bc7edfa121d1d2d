"""What Kafka's consumers and producers share: their configuration, and how they tell of trouble."""

from __future__ import annotations

import contextlib
import copy
from collections.abc import Iterator, Mapping
from typing import Any, TypeVar

import msgspec
import tenacity
from confluent_kafka import Consumer, KafkaError, KafkaException, TopicCollection, TopicPartition
from confluent_kafka.admin import AdminClient

from lpel.connectors.address import CONNECT_SECONDS, Address, secrets_in, settings_of, without
from lpel.errors import Error, OptionError
from snet.model.warning import warn

# How long a cluster may take to make a topic, or to elect its leaders.
_NEW_TOPIC_SECONDS = 15.0
# A new cluster first makes the topic in which it keeps offsets.
_GROUP_SECONDS = 15.0
_UNKNOWN_TOPIC = KafkaError.UNKNOWN_TOPIC_OR_PART
_PASSING = {
    KafkaError._TRANSPORT,
    KafkaError._TIMED_OUT,
    KafkaError.REQUEST_TIMED_OUT,
    KafkaError.NETWORK_EXCEPTION,
    KafkaError.COORDINATOR_LOAD_IN_PROGRESS,
}

CONSUMING: dict[str, Any] = {
    # The library cannot make a consumer without a group. It asks where this one is, and may be refused.
    "group.id": "lpel-no-group",
    "enable.auto.commit": False,
    "enable.partition.eof": True,
    "auto.offset.reset": "error",
}


class Settings(msgspec.Struct, kw_only=True):
    # For librdkafka. In a URL, these are the options with a dot in their names.
    config: dict[str, Any] = {}
    format: str | None = None
    registry: str = ""
    key_format: str = ""
    tombstone: str = ""


S = TypeVar("S", bound=Settings)


def kafka_settings(kind: type[S], address: Address, given: Mapping[str, Any]) -> S:
    if not address.path or "/" in address.path:
        raise OptionError(f"{address.name} must name one topic, as kafka://localhost:9092/orders does")
    dotted = {name: value for name, value in address.query.items() if "." in name}
    own = {name: value for name, value in address.query.items() if name not in dotted}
    settings = settings_of(kind, {**own, **given}, address.name)
    settings.config = dotted | settings.config
    return settings


def is_passing(error: KafkaError) -> bool:
    """Whether the library reports it, and goes on trying."""
    return error.retriable() or error.code() in _PASSING


class Cluster:
    """`failure` is the kind of error to raise."""

    def __init__(self, address: Address, settings: Settings, failure: type[Error]) -> None:
        self.topic = address.path
        # Known once `partitions` has been called.
        self.id = ""
        self.has_controller = False
        self.name = address.name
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

    def fresh(self) -> Cluster:
        """For a client that has yet to connect."""
        twin = copy.copy(self)
        twin._trouble, twin._is_open = "", False
        return twin

    def config(self, defaults: Mapping[str, Any], fixed: Mapping[str, Any]) -> dict[str, Any]:
        if clash := fixed.keys() & self._config.keys():
            advice = "pass group=" if "group.id" in clash else "the connector relies on its own"
            raise OptionError(f"{min(clash)} cannot be set for {self.name}: {advice}")
        # Half of the backoff passes before the first broker is reached. It doubles with each failure.
        return {"reconnect.backoff.ms": 20, **defaults, **self._config, **fixed, "error_cb": self._hear}

    def side_config(self, own: Mapping[str, Any]) -> dict[str, Any]:
        """For a second client, which only asks a question."""
        return {**self.config({}, {}), "error_cb": lambda error: None, **own}

    def partitions(self, client: Any, *, makes_topic: bool = False) -> list[int]:
        """A broker that makes a topic when asked about it first answers that it has none, or no leader."""
        passing = {KafkaError.LEADER_NOT_AVAILABLE, *([_UNKNOWN_TOPIC] if makes_topic else [])}
        found = tenacity.Retrying(
            retry=tenacity.retry_if_result(lambda topic: topic.error and topic.error.code() in passing),
            stop=tenacity.stop_after_delay(0 if self._is_open and not makes_topic else _NEW_TOPIC_SECONDS),
            wait=tenacity.wait_exponential(0.05, max=1),
            retry_error_callback=lambda attempts: attempts.outcome and attempts.outcome.result(),
        )(self._metadata, client)
        if found.error and found.error.code() == _UNKNOWN_TOPIC:
            also = ", and the cluster has not made it" if makes_topic else ""
            raise KafkaException(KafkaError(_UNKNOWN_TOPIC, f"there is no such topic{also}"))
        if found.error:
            raise KafkaException(found.error)
        self._is_open = True
        return sorted(found.partitions)

    def topic_id(self) -> str:
        """What tells a topic from an earlier one of its name. Empty before Kafka 2.8.

        The library asks only the cluster's controller, and waits for one.
        """
        admin = AdminClient(self.side_config({}))
        asked = admin.describe_topics(TopicCollection([self.topic]), request_timeout=2 * CONNECT_SECONDS)
        found = asked[self.topic].result().topic_id
        return str(found) if found.get_most_significant_bits() or found.get_least_significant_bits() else ""

    def committed(self, consumer: Consumer, group: str, partitions: list[int]) -> list[TopicPartition]:
        """The offsets of the consumer's group. Nothing may be assigned to it yet."""
        try:
            found = consumer.committed([TopicPartition(self.topic, n) for n in partitions], _GROUP_SECONDS)
            cause = next((place.error for place in found if place.error), None)
        except KafkaException as error:
            # A refusal comes as an event, and the request only times out.
            cause = event.error() if (event := consumer.poll(0)) is not None else error.args[0]
        if cause:
            raise self.failure(f"use the group {group} for", cause.str())
        return found

    def lose(self, cause: str, is_accepted: bool) -> None:
        if not is_accepted:
            advice = "To go on from the first message that there is, pass on_loss='continue'."
            raise self.failure("read", f"{cause}. {advice}")
        warn(f"{self.name}: {cause}; going on from the first message that there is")

    def failure(self, action: str, cause: object) -> Error:
        return self._failure(f"cannot {action} {self.name}: {self._shown(cause)}")

    @contextlib.contextmanager
    def explaining(self, action: str) -> Iterator[None]:
        try:
            yield
        except KafkaException as error:
            raise self.failure(action, error.args[0].str()) from None

    def _metadata(self, client: Any) -> Any:
        try:
            answer = client.list_topics(self.topic, timeout=CONNECT_SECONDS)
        except KafkaException as error:
            if self._is_open:
                raise
            client.poll(0)  # Hands over the cause, such as a refused connection or password.
            raise self.failure("connect to", self._trouble or error.args[0].str()) from None
        self.id, self.has_controller = answer.cluster_id, answer.controller_id in answer.brokers
        return answer.topics[self.topic]

    def _hear(self, error: KafkaError) -> None:
        if error.fatal():
            raise KafkaException(error)
        if error.code() != KafkaError._ALL_BROKERS_DOWN:
            self._trouble = error.str()
        elif self._is_open:
            warn(f"lost {self.name} ({self._shown(self._trouble or error.str())}); reconnecting")

    def _shown(self, text: object) -> str:
        return without(secrets_in(self._config), text)
