"""Produces each record exactly once, for consumers that read what is committed.

librdkafka cannot take up a transaction that another process has prepared, so none spans a checkpoint.
Messages wait in a journal until the checkpoint that counts them is on disk, and are then produced in
transactions. Each transaction also commits how many messages have been produced, as an offset of the group
that is named like the transactional id. After a crash, that number says which messages of the journal remain.
"""

from __future__ import annotations

import contextlib
from typing import Any

import msgspec
import tenacity
from confluent_kafka import Consumer, KafkaError, KafkaException, TopicPartition

from lpel.connectors.encoding import Outgoing
from lpel.connectors.journal import Frame, Journal
from lpel.connectors.kafka.cluster import Cluster
from lpel.connectors.kafka.messages import KafkaEncoder
from lpel.connectors.kafka.producing import TopicWriter
from lpel.connectors.publishing import DELIVERY_SECONDS, decode_outgoing
from lpel.errors import OptionError
from snet.model.warning import warn

# A transaction must end within its timeout, and holds up the topic's readers until then.
_TRANSACTION_BYTES = 32_000_000
_ATTEMPTS = 3

_columns = msgspec.msgpack.Decoder(list[msgspec.Raw]).decode


class TransactionalWriter(TopicWriter):
    def __init__(self, cluster: Cluster, encoder: KafkaEncoder, transactional_id: str) -> None:
        super().__init__(cluster, encoder)
        self._transactional_id = transactional_id
        self._committed = 0

    def check(self) -> None:
        if not self._folder:
            raise OptionError(
                f"transactional_id commits to {self._name} at each checkpoint. "
                "Pass checkpoint= or --checkpoint."
            )

    def take(self, payload: bytes) -> None:
        if count := len(_columns(_columns(payload)[0])):
            self._journal.append(count, payload)
            self._count += count

    def flush(self) -> None:
        self._journal.sync()

    def save(self) -> dict[str, Any]:
        return super().save() | {"transactional_id": self._transactional_id}

    def checkpointed(self, saved: dict[str, Any]) -> None:
        self._commit_up_to(saved["count"])

    def abort(self) -> None:
        self._closing.close()

    def _connect(self) -> None:
        self.check()
        assert self._folder
        self._closing = contextlib.ExitStack()
        super()._connect()
        self._closing.callback(super().abort)
        try:
            self._journal = Journal(self._folder, self._count, self._count)
            self._closing.callback(self._journal.close)
            with self._cluster.explaining("write"):
                # This ends any transaction of an earlier run, one way or the other, and shuts that run out.
                self._producer.init_transactions(DELIVERY_SECONDS)
                self._committed = self._count_committed()
            self._commit_up_to(self._count)
        except BaseException:
            self.abort()
            raise

    def _count_committed(self) -> int:
        own = {"group.id": self._transactional_id, "enable.auto.commit": False}
        config = self._cluster.side_config(own | {"isolation.level": "read_committed"})
        with contextlib.closing(Consumer(config)) as consumer:
            self._group = consumer.consumer_group_metadata()
            [mark] = self._cluster.committed(consumer, self._transactional_id, [0])
        # The journal forgets only what was committed, but in whole segments.
        first, is_ours = self._journal.first, mark.metadata == self._token
        if is_ours and mark.offset < first:
            raise self._journal.damage()
        if is_ours and mark.offset <= self._count:
            return mark.offset
        if 0 < first < self._count:
            warn(
                f"{self._name} no longer knows how far this job has committed, "
                f"so up to {self._count - first:,} messages may be repeated"
            )
        return first

    def _commit_up_to(self, count: int) -> None:
        while self._committed < count:
            frames, size, end = [], 0, self._committed
            while end < count and size < _TRANSACTION_BYTES:
                frames += [frame for frame in self._journal.read(end) if frame.end <= count]
                size, end = sum(len(frame.data) for frame in frames), frames[-1].end
            with self._cluster.explaining("write"):
                self._commit(frames)
            self._committed = end
        self._journal.forget(count)

    @tenacity.retry(
        retry=tenacity.retry_if_exception(lambda error: _requires_abort(error)),
        stop=tenacity.stop_after_attempt(_ATTEMPTS),
        reraise=True,
    )
    def _commit(self, frames: list[Frame]) -> None:
        producer, self._refusal = self._producer, None
        producer.begin_transaction()
        try:
            mark = TopicPartition(self._cluster.topic, 0, frames[-1].end, self._token)
            producer.send_offsets_to_transaction([mark], self._group, DELIVERY_SECONDS)
            for frame in frames:
                messages = decode_outgoing(frame.data)
                self._produce(messages, self._ids(messages, frame.first))
            producer.commit_transaction(DELIVERY_SECONDS)
        except KafkaException as error:
            if _requires_abort(error):
                producer.abort_transaction(DELIVERY_SECONDS)
            raise

    def _produce(self, messages: Outgoing, ids: list[str]) -> None:
        try:
            super()._produce(messages, ids)
        except KafkaException as error:
            # Once a transaction has failed, `produce` only says so, and the commit says why.
            if error.args[0].code() != KafkaError._STATE:
                raise
            self._producer.commit_transaction(DELIVERY_SECONDS)
            raise


def _requires_abort(error: BaseException) -> bool:
    return isinstance(error, KafkaException) and bool(error.args[0].txn_requires_abort())
