"""Every partition of a topic as a source."""

from __future__ import annotations

import contextlib
import time
from collections import deque
from collections.abc import Iterator
from typing import Any, Literal

from confluent_kafka import Consumer, KafkaError, KafkaException, Message, TopicPartition

from lpel.connectors.address import CONNECT_SECONDS, Address, parse
from lpel.connectors.decoding import MAX_MESSAGE_BYTES, added_labels, payload_format, within_limit
from lpel.connectors.kafka.cluster import Cluster, Settings, kafka_settings
from lpel.connectors.kafka.messages import KafkaMessages
from lpel.connectors.ledger import Ledger
from lpel.connectors.source import LiveReader, log
from lpel.errors import InputError
from lpel.io.chunk import Chunk, ChunkSource

# Fewer than the 700 live objects that start Python's garbage collector, which took a third of the time.
_MESSAGES_AT_ONCE = 500
_CHUNK_MESSAGES = 8192
_CHUNK_BYTES = 16_000_000
# A message ends a wait at once, but nothing else can: this is how soon the end of the job is noticed.
_WAIT_SECONDS = 0.5
_NEW_PARTITIONS_SECONDS = 60.0

_FACTS: dict[str, Any] = {
    "partition": Message.partition,
    "offset": Message.offset,
    "key": Message.key,
    "timestamp": Message.timestamp,
    "id": Message.headers,
}


class _Settings(Settings):
    group: str = ""
    start: Literal["earliest", "latest"] = "earliest"
    follow: bool = True
    add: str | list[str] = []  # noqa: RUF012


def source(url: str, format: str | None, settings: dict[str, Any]) -> ChunkSource:
    address = parse(url)
    return _Topic(address, format, kafka_settings(_Settings, address, settings))


class _Topic(ChunkSource):
    def __init__(self, address: Address, format: str | None, settings: _Settings) -> None:
        self.address = address
        self.settings = settings
        self.format = payload_format(format, address.name)
        self.add = added_labels(settings.add, list(_FACTS), address.name)
        self.live = settings.follow
        self.acknowledges = bool(settings.group)

    def open(self) -> LiveReader:
        return _TopicReader(self, None, keeps_offsets=self.acknowledges)

    def resume(self, position: Any) -> LiveReader:
        return _TopicReader(self, position, keeps_offsets=True)

    def fingerprint(self) -> str:
        """Brokers come and go, so the position names the cluster instead."""
        return f"kafka {self.address.path} {self.format}"


class _TopicReader(LiveReader):
    """Partitions are assigned, not shared with a group, so no rebalance can take one from under the job."""

    def __init__(self, source: _Topic, position: Any, *, keeps_offsets: bool) -> None:
        super().__init__(source.address.name)
        self._source = source
        self._cluster = cluster = Cluster(source.address, source.settings, InputError)
        self._ledger = Ledger[tuple[list[int], list[int]]](is_kept=keeps_offsets)
        # By partition: the offset at which this pass began, and that of the first unfinished message.
        self._starts: dict[int, int] = {}
        self._finished: dict[int, int] = {}
        self._to_commit: deque[list[TopicPartition]] = deque(maxlen=1)
        self._at_end: set[int] = set()
        self._arrived = 0
        self._is_interrupted = False
        config = cluster.config(
            # By default, fetching rests for a whole second whenever the queue has been full.
            {"fetch.queue.backoff.ms": 10},
            {
                "group.id": source.settings.group or "lpel",
                "enable.auto.commit": False,
                "enable.partition.eof": not source.live,
                "auto.offset.reset": "error",
                "on_commit": self._hear_of_commit,
            },
        )
        with cluster.explaining("read"), contextlib.ExitStack() as unless_opened:
            self._consumer = Consumer(config)
            unless_opened.callback(self._consumer.close)
            partitions = cluster.partitions(self._consumer)
            self._cluster_id = cluster.id
            if position and position["cluster"] != self._cluster_id:
                raise cluster.failure("resume", "the checkpoint is of another cluster")
            known = dict(position["offsets"]) if position else self._committed(partitions)
            self._assign(partitions, known, from_end=not position and source.settings.start == "latest")
            unless_opened.pop_all()

    def chunks(self) -> Iterator[Chunk]:
        consumer, looked_at = self._consumer, time.monotonic()
        with self._cluster.explaining("read"):
            while not self._is_interrupted and len(self._at_end) < len(self._starts):
                self._commit()
                if chunk := self._fetch():
                    yield chunk
                if self._source.live and time.monotonic() > looked_at + _NEW_PARTITIONS_SECONDS:
                    looked_at = time.monotonic()
                    # If the cluster is away just now, the next look will do.
                    with contextlib.suppress(KafkaException):
                        self._assign(self._cluster.partitions(consumer), {}, from_end=False)

    def position(self, count: int) -> Any:
        self._settle(count)
        return {"cluster": self._cluster_id, "offsets": sorted(self._finished.items())}

    def acknowledge(self, count: int) -> None:
        """The consumer serves one thread at a time, so the reading thread does the commit."""
        if self._source.acknowledges:
            self._settle(count)
            self._to_commit.append(self._places(self._finished))

    def arrived(self) -> int:
        return self._arrived

    def interrupt(self) -> bool:
        self._is_interrupted = True
        return True

    def close(self) -> None:
        """This waits for the commits that are under way."""
        with self._cluster.explaining("commit to"), contextlib.closing(self._consumer):
            self._commit()

    def _commit(self) -> None:
        if self._to_commit:
            self._consumer.commit(offsets=self._to_commit.pop(), asynchronous=True)

    def _committed(self, partitions: list[int]) -> dict[int, int]:
        if not self._source.acknowledges:
            return {}
        found = self._consumer.committed(self._places(dict.fromkeys(partitions, 0)), 2 * CONNECT_SECONDS)
        return {place.partition: place.offset for place in found if place.offset >= 0}

    def _assign(self, partitions: list[int], known: dict[int, int], *, from_end: bool) -> None:
        starts = {}
        for partition in set(partitions) - self._starts.keys():
            place = TopicPartition(self._cluster.topic, partition)
            first, end = self._consumer.get_watermark_offsets(place, CONNECT_SECONDS)
            starts[partition] = start = known.get(partition, end if from_end else first)
            if not first <= start <= end:
                cause = (
                    f"partition {partition} is to go on at offset {start}, but holds only {first} to {end}"
                )
                raise self._cluster.failure("read", cause)
        if starts:
            self._starts.update(starts)
            self._finished.update(starts)
            self._consumer.incremental_assign(self._places(starts))

    def _is_data(self, message: Message) -> bool:
        error = message.error()
        if error and error.code() == KafkaError._PARTITION_EOF:
            self._at_end.add(message.partition() or 0)
        elif error and not (error.retriable() or error.code() == KafkaError._TRANSPORT):
            raise self._cluster.failure("read", f"partition {message.partition()}: {error.str()}")
        return not error

    def _fetch(self) -> KafkaMessages | None:
        source = self._source
        payloads: list[Any] = []
        facts: dict[str, list[Any]] = {label: [] for label in ("partition", "offset", *source.add)}
        # Asked for many, it would wait until it has them all.
        size = self._add(self._consumer.consume(1, _WAIT_SECONDS), payloads, facts)
        while size and len(payloads) <= _CHUNK_MESSAGES - _MESSAGES_AT_ONCE and size < _CHUNK_BYTES:
            if not (more := self._add(self._consumer.consume(_MESSAGES_AT_ONCE, 0), payloads, facts)):
                break
            size += more
        if not payloads:
            return None
        self._ledger.add(len(payloads), (facts["partition"], facts["offset"]))
        self._arrived = self._ledger.total + self._lag()
        return KafkaMessages(source.format, payloads, facts, source.add, self._name)

    def _add(self, messages: list[Message], payloads: list[Any], facts: dict[str, list[Any]]) -> int:
        """About how many bytes that was: 0 only if there was no message."""
        if any(map(Message.error, messages)):
            messages = list(filter(self._is_data, messages))
        size = sum(map(len, messages))
        values = map(Message.value, messages)
        payloads += map(within_limit, values) if size > MAX_MESSAGE_BYTES else values
        for label, known in facts.items():
            known += map(_FACTS[label], messages)
        return size + len(messages)

    def _lag(self) -> int:
        """Each answer to a fetch tells where its partition ends, so this asks the brokers nothing."""
        lag = 0
        for place in self._consumer.position(self._places(self._starts)):
            _, end = self._consumer.get_watermark_offsets(place, cached=True)
            lag += max(end - max(place.offset, self._starts[place.partition]), 0)
        return lag

    def _settle(self, count: int) -> None:
        for (partitions, offsets), part in self._ledger.settle(count):
            last = dict(zip(partitions[part], offsets[part], strict=True))
            self._finished.update({partition: offset + 1 for partition, offset in last.items()})

    def _places(self, offsets: dict[int, int]) -> list[TopicPartition]:
        return [TopicPartition(self._cluster.topic, *place) for place in offsets.copy().items()]

    def _hear_of_commit(self, error: KafkaError | None, places: list[TopicPartition]) -> None:
        if error := error or next((place.error for place in places if place.error), None):
            log.warning("lpel: %s has not stored the group's offsets: %s", self._name, error.str())
