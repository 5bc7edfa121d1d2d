"""Produces records to a topic, in order for each key and at least once."""

from __future__ import annotations

from contextlib import closing, suppress
from itertools import repeat
from pathlib import Path
from typing import Any

from confluent_kafka import KafkaError, KafkaException, Message, Producer

from lpel.connectors.decoding import ID_HEADER
from lpel.connectors.encoding import Outgoing
from lpel.connectors.journal import Journal
from lpel.connectors.kafka.cluster import Cluster
from lpel.connectors.kafka.messages import KafkaEncoder
from lpel.connectors.publishing import DELIVERY_SECONDS, BrokerSink

_DEFAULTS = {
    "enable.idempotence": True,
    # A key then goes to the partition that Java's producers would choose.
    "partitioner": "murmur2_random",
    "queue.buffering.max.kbytes": 64_000,
    "queue.buffering.max.messages": 200_000,
}


class TopicWriter(BrokerSink):
    encoder: KafkaEncoder
    # Empty without transactions.
    _transactional_id = ""

    def __init__(self, cluster: Cluster, encoder: KafkaEncoder) -> None:
        super().__init__(cluster.name, encoder)
        self._cluster = cluster
        self._refusal: KafkaError | None = None
        self._folder: Path | None = None

    def use_folder(self, folder: Path) -> None:
        self._folder = folder

    def resume(self, saved: dict[str, Any]) -> None:
        earlier = saved.get("transactional_id", self._transactional_id)
        if earlier != self._transactional_id and self._folder:
            with closing(Journal(self._folder, saved["count"], saved["count"])) as journal:
                if journal.size:
                    cause = f"messages wait to be committed. Run once more with transactional_id={earlier}"
                    raise self._cluster.failure("write", cause)
        super().resume(saved)

    def flush(self) -> None:
        with self._cluster.explaining("write"):
            self._producer.flush()
        self._raise_any_refusal()

    def abort(self) -> None:
        self._producer.purge()
        # It would raise a fatal error a second time.
        with suppress(KafkaException):
            self._producer.close()

    def _connect(self) -> None:
        self.encoder.check_schemas()
        self._refusal = None
        fixed: dict[str, Any] = {"on_delivery": self._hear, "delivery.report.only.error": True}
        # In a transaction, the library gives a message the transaction's time.
        timeout = "transaction.timeout.ms" if self._transactional_id else "delivery.timeout.ms"
        if self._transactional_id:
            fixed["transactional.id"] = self._transactional_id
        config = self._cluster.config(_DEFAULTS | {timeout: int(DELIVERY_SECONDS * 1000)}, fixed)
        with self._cluster.explaining("write"):
            self._producer = Producer(config)
            try:
                self._cluster.partitions(self._producer, makes_topic=True)
                # A second answer makes the library fetch its producer id now, and not half a second later.
                self._cluster.partitions(self._producer, makes_topic=True)
            except BaseException:
                self.abort()
                raise

    def _publish(self, messages: Outgoing, ids: list[str]) -> None:
        with self._cluster.explaining("write"):
            self._produce(messages, ids)
        self._raise_any_refusal()

    def _produce(self, messages: Outgoing, ids: list[str]) -> None:
        produce, topic = self._producer.produce, self._cluster.topic
        own_headers, times = messages.headers or repeat(None), messages.times or repeat(0)
        for key, payload, given_id, own, time in zip(
            messages.routes, messages.payloads, ids, own_headers, times, strict=False
        ):
            headers: Any = [*own, (ID_HEADER, given_id)] if own else [(ID_HEADER, given_id)]
            try:
                produce(topic, payload, key, -1, None, None, time, headers)
            except BufferError:
                self._producer.flush()
                produce(topic, payload, key, -1, None, None, time, headers)
        self._producer.poll(0)

    def _hear(self, error: KafkaError | None, message: Message) -> None:
        if error and not self._refusal:
            self._refusal = error

    def _raise_any_refusal(self) -> None:
        if self._refusal:
            raise self._cluster.failure("write", self._refusal.str())
