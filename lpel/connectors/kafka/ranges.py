"""Ranges of a partition's offsets, which cores fetch from the brokers themselves.

An item stands for an offset. Some hold a transaction's marker, or a message that was aborted or compacted
away, so the core reports how many messages there really were.
"""

from __future__ import annotations

import contextlib
import threading
import time
from bisect import bisect_left
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from confluent_kafka import Consumer, KafkaError, Message, TopicPartition

from lpel.connectors.address import CONNECT_SECONDS
from lpel.connectors.kafka.cluster import CONSUMING, Cluster, is_passing
from lpel.connectors.kafka.messages import FACTS, MESSAGES_AT_ONCE, KafkaDecoding, KafkaMessages
from lpel.errors import InputError
from lpel.io.block import Reject
from lpel.io.chunk import Carried, Chunk
from lpel.io.named_files import Unseen
from snet import Record

# A core leaves a range to the client if nothing comes for so long, and then all others for a while.
_PATIENCE_SECONDS, _SHUNNED_SECONDS = 10.0, 60.0
_WAIT_SECONDS = 0.5
# A consumer has threads and connections, so it is closed when no range has come for so long.
_IDLE_SECONDS = 5.0
# What is fetched beyond a range is thrown away, so little is fetched ahead.
_DEFAULTS = {
    "queued.min.messages": MESSAGES_AT_ONCE,
    "fetch.queue.backoff.ms": 1,
    "max.partition.fetch.bytes": 1 << 19,
    "fetch.wait.max.ms": 10,
}


@dataclass(frozen=True)
class Topic:
    """All that a core needs besides the offsets."""

    # Random, and so tells one job's consumers from another's.
    reader: str
    cluster: Cluster
    cluster_id: str
    decoding: KafkaDecoding
    accepts_loss: bool


@dataclass
class OffsetRange(Chunk):
    topic: Topic
    number: int
    start: int
    count: int
    _messages: KafkaMessages | None = field(default=None, repr=False)

    @property
    def surplus(self) -> int:
        return self._fetched.count - self.count

    def open_on_core(self) -> None:
        if _consumers.is_shunned(self.topic):
            raise Unseen
        try:
            self._fetch(lambda silence: silence > _PATIENCE_SECONDS, may_lose=False)
        except (InputError, TimeoutError):
            _consumers.shun(self.topic)
            raise Unseen from None

    def carried(self, is_over: Callable[[], bool]) -> Chunk:
        self._fetch(lambda silence: is_over(), may_lose=True)
        return Carried([self._fetched], self.count, self.surplus)

    def unpacked(self) -> list[Chunk]:
        return [self._fetched]

    def records(self, reject: Reject) -> tuple[list[Record], int]:
        return self._fetched.records(reject)

    def __reduce__(self) -> tuple[Any, ...]:
        return OffsetRange, (self.topic, self.number, self.start, self.count)

    @property
    def _fetched(self) -> KafkaMessages:
        assert self._messages is not None
        return self._messages

    def _fetch(self, gives_up: Callable[[float], bool], *, may_lose: bool) -> None:
        """`gives_up` is told for how long nothing has come."""
        cluster, chunk = self.topic.cluster, KafkaMessages.empty(self.topic.decoding)
        with cluster.explaining("read"), _consumers.lent(self.topic) as consumer:
            start = self._first_held(consumer) if may_lose else self.start
            if start < (stop := self.start + self.count):
                consumer.assign([TopicPartition(cluster.topic, self.number, start)])
                try:
                    for run in self._runs(consumer, stop, gives_up):
                        chunk.extend(run, sum(map(len, run)))
                finally:
                    consumer.unassign()
        self._messages = chunk.of_partition(self.number)

    def _first_held(self, consumer: Consumer) -> int:
        cluster = self.topic.cluster
        first, _ = consumer.get_watermark_offsets(TopicPartition(cluster.topic, self.number), CONNECT_SECONDS)
        if first > self.start:
            gap = f"is to go on at offset {self.start}, but starts at {first}"
            cluster.lose(
                f"partition {self.number} {gap}: what lay between has expired", self.topic.accepts_loss
            )
        return max(first, self.start)

    def _runs(self, consumer: Consumer, stop: int, gives_up: Callable[[float], bool]) -> Iterator[list[Any]]:
        heard_at = time.monotonic()
        while not gives_up(time.monotonic() - heard_at):
            # Asked for many, it would wait until it has them all.
            found: list[Any] = consumer.consume(MESSAGES_AT_ONCE, 0) or consumer.consume(1, _WAIT_SECONDS)
            events = list(filter(Message.error, found))
            if messages := [each for each in found if not each.error()] if events else found:
                heard_at = time.monotonic()
                if run := messages[: bisect_left(messages, stop, key=FACTS["offset"])]:
                    yield run
                if messages[-1].offset() >= stop - 1:
                    return
            for event in events:
                if (error := event.error()).code() == KafkaError._PARTITION_EOF:
                    if event.offset() >= stop:
                        return
                elif not (is_passing(error) or error.code() == KafkaError.GROUP_AUTHORIZATION_FAILED):
                    raise self.topic.cluster.failure("read", f"partition {self.number}: {error.str()}")
        raise TimeoutError


class _Consumers:
    """Those of this process that are not in use, by their topic's `reader`."""

    def __init__(self) -> None:
        self._idle: dict[str, tuple[Consumer, threading.Timer]] = {}
        self._shunned: dict[str, float] = {}

    @contextlib.contextmanager
    def lent(self, topic: Topic) -> Iterator[Consumer]:
        consumer, timer = self._idle.pop(key := topic.reader, (None, None))
        if timer:
            timer.cancel()
        consumer = consumer if consumer is not None else _connected(topic)
        try:
            yield consumer
        except BaseException:
            consumer.close()
            raise
        timer = threading.Timer(_IDLE_SECONDS, self._close, [key])
        timer.name, timer.daemon = "lpel-kafka", True
        if self._idle.setdefault(key, (consumer, timer))[0] is consumer:
            timer.start()
        else:
            consumer.close()

    def shun(self, topic: Topic) -> None:
        self._shunned[topic.reader] = time.monotonic() + _SHUNNED_SECONDS

    def is_shunned(self, topic: Topic) -> bool:
        return self._shunned.get(topic.reader, 0.0) > time.monotonic()

    def _close(self, key: str) -> None:
        if idle := self._idle.pop(key, None):
            idle[0].close()


def _connected(topic: Topic) -> Consumer:
    cluster = topic.cluster
    consumer = Consumer(cluster.config(_DEFAULTS, CONSUMING))
    with contextlib.ExitStack() as unless_sound:
        unless_sound.callback(consumer.close)
        cluster.partitions(consumer)
        # On another node, the same address may be that of another cluster.
        if cluster.id != topic.cluster_id:
            raise cluster.failure("read", "another cluster answers at that address")
        unless_sound.pop_all()
    return consumer


_consumers = _Consumers()
