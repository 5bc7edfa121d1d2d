"""Produces records to a topic, in order for each key."""

from __future__ import annotations

from collections.abc import Iterable
from functools import partial
from typing import Any

from confluent_kafka import KafkaError, Message, Producer

from lpel.connectors.address import Address, parse
from lpel.connectors.decoding import ID_HEADER, payload_format
from lpel.connectors.kafka.cluster import Cluster, Settings, kafka_settings
from lpel.connectors.publishing import DELIVERY_SECONDS, BrokerSink, MessageEncoder, Outgoing, key_of
from lpel.errors import OutputError

_DEFAULTS = {
    "enable.idempotence": True,
    # A key then goes to the partition that Java's producers would choose.
    "partitioner": "murmur2_random",
    "delivery.timeout.ms": int(DELIVERY_SECONDS * 1000),
    # Half of this passes before the first broker is reached. It doubles with each failure, up to 10 s.
    "reconnect.backoff.ms": 20,
    "queue.buffering.max.kbytes": 64_000,
    "queue.buffering.max.messages": 200_000,
}


class _Settings(Settings):
    key: str = ""


def sink(url: str, format: str | None, settings: dict[str, Any]) -> BrokerSink:
    address = parse(url)
    return _TopicWriter(address, format, kafka_settings(_Settings, address, settings))


class _TopicWriter(BrokerSink):
    def __init__(self, address: Address, format: str | None, settings: _Settings) -> None:
        route = partial(key_of, settings.key) if settings.key else None
        super().__init__(address.name, MessageEncoder(payload_format(format, address.name), route))
        self._cluster = Cluster(address, settings, OutputError)
        self._refusal: KafkaError | None = None

    def flush(self) -> None:
        with self._cluster.explaining("write"):
            self._producer.flush()
        self._raise_any_refusal()

    def abort(self) -> None:
        self._producer.purge()
        self._producer.close()

    def _connect(self) -> None:
        self._refusal = None
        fixed = {"on_delivery": self._hear, "delivery.report.only.error": True}
        with self._cluster.explaining("write"):
            self._producer = Producer(self._cluster.config(_DEFAULTS, fixed))
            try:
                self._cluster.partitions(self._producer)
                # A second answer makes the library fetch its producer id now, and not half a second later.
                self._cluster.partitions(self._producer)
            except BaseException:
                self.abort()
                raise

    def _publish(self, messages: Iterable[Outgoing]) -> None:
        produce, topic = self._producer.produce, self._cluster.topic
        with self._cluster.explaining("write"):
            for key, payload, given_id in messages:
                try:
                    produce(topic, payload, key, headers=[(ID_HEADER, given_id)])
                except BufferError:
                    self.flush()
                    produce(topic, payload, key, headers=[(ID_HEADER, given_id)])
            self._producer.poll(0)
        self._raise_any_refusal()

    def _hear(self, error: KafkaError | None, message: Message) -> None:
        if error and not self._refusal:
            self._refusal = error

    def _raise_any_refusal(self) -> None:
        if self._refusal:
            raise self._cluster.failure("write", self._refusal.str())
