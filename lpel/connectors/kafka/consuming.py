"""Reads every partition of a topic with one consumer."""

from __future__ import annotations

import contextlib
import secrets
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any

from confluent_kafka import OFFSET_END, Consumer, KafkaError, KafkaException, Message, TopicPartition

from lpel.connectors.address import CONNECT_SECONDS
from lpel.connectors.kafka.cluster import CONSUMING, Cluster, is_passing
from lpel.connectors.kafka.messages import MESSAGES_AT_ONCE, KafkaDecoding, KafkaMessages
from lpel.connectors.kafka.offsets import FinishedOffsets
from lpel.connectors.kafka.partitions import Partition, Shares, to_switch
from lpel.connectors.kafka.ranges import OffsetRange, Topic
from lpel.io.chunk import Chunk, as_one, pack_chunk
from lpel.io.live import LiveReader
from lpel.io.splits import Splitting
from lpel.wire.payloads import why_unpicklable
from lpel.wire.shared_buffer import Payload
from snet.model.warning import warn

# Each partition's share of a round is a batch of its own, and small batches cost more for each message.
_ROUND_MESSAGES = 32_768
_ROUND_BYTES = 16_000_000
# A message ends a wait at once, but nothing else can: this is how soon the end of the job is noticed.
_WAIT_SECONDS = 0.5
# How often to look for new partitions, and for a new topic of the same name.
_LOOK_SECONDS = 60.0
# The cores take over a backlog of so many messages, for as long as its ranges would have so many.
MIN_SHARED_BACKLOG, MIN_RANGE = 100_000, 1024
# A range is this many batches long, since part of the last fetch of each is wasted.
_BATCHES_IN_RANGE = 4
_RANGE_BYTES = 12_000_000


@dataclass(frozen=True, kw_only=True)
class Reading:
    group: str
    from_end: bool
    follows: bool
    accepts_loss: bool
    is_checkpointed: bool


class TopicReader(LiveReader):
    """Partitions are assigned, not shared with a group, so no rebalance can take one from under the job."""

    def __init__(self, cluster: Cluster, decoding: KafkaDecoding, reading: Reading, position: Any) -> None:
        super().__init__(cluster.name)
        self._cluster = cluster
        self._decoding = decoding
        self._reading = reading
        self._partitions: dict[int, Partition] = {}
        # Each has its own, or the group would hear of a checkpoint's offsets before that is on disk.
        self._for_checkpoints = FinishedOffsets(is_kept=reading.is_checkpointed)
        self._for_group = FinishedOffsets(is_kept=bool(reading.group))
        # How many items the group may hear of, and the offsets that it has last been sent.
        self._acknowledged: int | None = None
        self._committed: list[tuple[int, int]] = []
        # Of this round: what each partition has given, and the partitions that gave something else last.
        self._fetched: dict[Partition, KafkaMessages] = {}
        self._events: dict[Partition, Message] = {}
        self._fetched_at = time.monotonic()
        self._arrived = 0
        # If cores may fetch ranges: what they need, and how many items `take` has been asked for just now.
        self._shared: Topic | None = None
        self._wanted = 0
        self._may_gather = False
        self._message_bytes = 0.0
        self.can_doze = reading.follows
        self._has_backlog = self._is_interrupted = False
        config = cluster.config(
            # By default, fetching rests for a whole second whenever the queue has been full.
            {"fetch.queue.backoff.ms": 10},
            CONSUMING
            | {"on_commit": self._hear_of_commit}
            | ({"group.id": reading.group} if reading.group else {}),
        )
        with cluster.explaining("read"), contextlib.ExitStack() as unless_opened:
            self._consumer = Consumer(config)
            unless_opened.callback(self._consumer.close)
            self._begin(position)
            unless_opened.pop_all()

    def chunks(self) -> Iterator[Chunk]:
        looked_at = time.monotonic()
        with self._cluster.explaining("read"):
            while not self._is_interrupted and (self._reading.follows or self._has_backlog):
                self._commit()
                if self._is_for_cores():
                    yield from self._ranges(until=looked_at + _LOOK_SECONDS)
                yield from self._round()
                if self._reading.follows and time.monotonic() > looked_at + _LOOK_SECONDS:
                    looked_at = time.monotonic()
                    # If the cluster is away just now, the next look will do.
                    with contextlib.suppress(KafkaException):
                        self._look_again()

    def share_backlog(self) -> None:
        topic = Topic(
            secrets.token_hex(8),
            self._cluster.fresh(),
            self._cluster_id,
            self._decoding,
            self._reading.accepts_loss,
        )
        self._shared = None if why_unpicklable(topic) else topic

    def use_splits(self, splitting: Splitting) -> None:
        self._may_gather = splitting.may_gather and not self._shared

    def take(self, wanted: int, entry: int) -> tuple[int, Payload] | None:
        """A range goes whole, and only from here: it cannot be drawn item by item."""
        self._wanted = wanted
        try:
            is_range = isinstance(chunk := self._unused(), OffsetRange)
        finally:
            self._wanted = 0
        if chunk is None or is_range or not self._may_gather:
            return None if chunk is None else super().take(chunk.count if is_range else wanted, entry)
        chunks: list[Chunk] = []
        # Only a source that does not follow its topic gathers, so no batch waits for messages yet to come.
        wanted = min(wanted, int(_ROUND_BYTES / (self._message_bytes + 1)) + 1)
        while wanted and (chunk := self._unused()):
            places = self._use(chunk, wanted)
            chunks.append(chunk if len(places) == chunk.count else chunk.slice(places.start, places.stop))
            wanted -= len(places)
        return (batch := as_one(chunks)).count, pack_chunk(batch, self._name)

    def position(self, count: int) -> Any:
        return {"cluster": self._cluster_id, **self._for_checkpoints.after(count)}

    def acknowledge(self, count: int) -> None:
        """The consumer serves one thread at a time, so the reading thread does the commit."""
        if self._reading.group:
            self._acknowledged = count

    def arrived(self) -> int:
        return self._arrived

    def has_backlog(self) -> bool:
        return self._has_backlog

    def has_waiting(self) -> bool:
        return any(self._fetched_end(each) > each.offset for each in self._partitions.values())

    def interrupt(self) -> bool:
        self._is_interrupted = True
        return True

    def close(self) -> None:
        """This waits for the commits that are under way."""
        with self._cluster.explaining("commit to"), contextlib.closing(self._consumer):
            self._commit()

    def _begin(self, position: Any) -> None:
        cluster, reading = self._cluster, self._reading
        numbers = cluster.partitions(self._consumer)
        self._cluster_id = cluster.id
        if position and position["cluster"] != cluster.id:
            raise cluster.failure("resume", "the checkpoint is of another cluster")
        # Version 1 of checkpoints has no id.
        self._topic_id: str = position.get("topic_id", "") if position else ""
        is_new = (reading.is_checkpointed or reading.follows) and self._is_new_topic()
        if position:
            self._assign(numbers, {} if is_new else dict(position["offsets"]))
        else:
            self._assign(numbers, self._of_group(numbers), from_end=reading.from_end)

    def _look_again(self) -> None:
        numbers = self._cluster.partitions(self._consumer)
        if self._is_new_topic():
            self._unassign(list(self._partitions))
        self._assign(numbers, {})

    def _is_new_topic(self) -> bool:
        earlier = self._topic_id
        if earlier or self._cluster.has_controller:
            self._topic_id = self._cluster.topic_id() or earlier
        if is_new := earlier not in ("", self._topic_id):
            self._lose("the topic was deleted and made again, so any messages that were not read are gone")
        return is_new

    def _lose(self, cause: str) -> None:
        self._cluster.lose(cause, self._reading.accepts_loss)

    def _of_group(self, numbers: list[int]) -> dict[int, int]:
        if not self._reading.group:
            return {}
        found = self._cluster.committed(self._consumer, self._reading.group, numbers)
        return {place.partition: place.offset for place in found if place.offset >= 0}

    def _assign(self, numbers: list[int], known: dict[int, int], *, from_end: bool = False) -> None:
        added = []
        for number in sorted(set(numbers) - self._partitions.keys()):
            place = TopicPartition(self._cluster.topic, number)
            first, end = self._consumer.get_watermark_offsets(place, CONNECT_SECONDS)
            start = known.get(number, end if from_end else first)
            if not first <= start <= end:
                why = "what lay between has expired" if start < first else "it was cut short or made again"
                gap = f"is to go on at offset {start}, but holds only {first} to {end}"
                self._lose(f"partition {number} {gap}: {why}")
                start = first
            added.append(Partition(number, start, end))
        for partition in added:
            self._partitions[partition.number] = partition
            self._note_offsets(partition, ())
            self._has_backlog |= partition.has_backlog
        if added:
            self._consumer.incremental_assign(self._places((p.number, p.offset) for p in added))

    def _unassign(self, numbers: list[int]) -> None:
        places = self._places((number, self._partitions.pop(number).offset) for number in numbers)
        self._consumer.resume(places)
        self._consumer.incremental_unassign(places)

    def _is_for_cores(self) -> bool:
        """The size of a message is known from the first round on."""
        if not (self._shared and self._message_bytes and self._wanted >= MIN_RANGE):
            return False
        return sum(partition.lag for partition in self._partitions.values()) >= MIN_SHARED_BACKLOG

    def _ranges(self, until: float) -> Iterator[Chunk]:
        """Hands out a backlog without fetching it."""
        partitions = list(self._partitions.values())
        ends = self._stable_ends()
        if not (shares := Shares(partitions, ends)).are_worth(MIN_RANGE):
            return
        places = self._places((partition.number, 0) for partition in partitions)
        self._consumer.resume(places)
        self._consumer.incremental_unassign(places)
        for partition in partitions:
            partition.is_paused = False
        asks_at = time.monotonic() + _WAIT_SECONDS
        while self._shared and self._wanted and shares and not self._is_interrupted:
            most = min(_BATCHES_IN_RANGE * self._wanted, int(_RANGE_BYTES / self._message_bytes) + 1)
            partition, count = shares.next(most)
            # A partition that seems to have caught up no longer holds the watermark back.
            if partition.offset + count >= partition.end or time.monotonic() > asks_at:
                ends, asks_at = self._stable_ends() or ends, time.monotonic() + _WAIT_SECONDS
            chunk = OffsetRange(self._shared, partition.number, partition.offset, count)
            partition.pass_over(count)
            self._note_offsets(partition, range(chunk.start, partition.offset))
            chunk.partition = str(partition.number)
            chunk.backlog = tuple(str(each.number) for each in partitions if each.has_backlog)
            self._arrived = self._for_group.total + sum(each.lag for each in partitions)
            yield chunk
            self._commit()
            self._consumer.poll(0)
            if self._reading.follows and time.monotonic() > until:
                break
            if (
                not shares
                and self._reading.follows
                and (later := Shares(partitions, ends)).are_worth(MIN_RANGE)
            ):
                shares = later
        self._consumer.incremental_assign(self._places((each.number, each.offset) for each in partitions))

    def _stable_ends(self) -> dict[int, int]:
        """Where each partition ends, or its first open transaction begins. Empty while a broker is away."""
        try:
            latest = self._places((number, OFFSET_END) for number in self._partitions)
            places = self._consumer.offsets_for_times(latest, CONNECT_SECONDS)
        except KafkaException:
            return {}
        ends = {place.partition: place.offset for place in places if not place.error}
        for number, end in ends.items():
            partition = self._partitions[number]
            if not (self._reading.follows or partition.has_backlog):
                ends[number] = partition.offset
            elif end > partition.end:
                partition.end, partition.is_at_end = end, False
        return ends if len(ends) == len(places) else {}

    def _round(self) -> Iterator[Chunk]:
        """All that is at hand, as one chunk for each partition, the earliest first."""
        self._fetched, self._events = {}, {}
        fetched, events = self._fetched, self._events
        unfinished = {partition for partition in self._partitions.values() if partition.has_backlog}
        # Asked for many, it would wait until it has them all.
        count, size = self._gather(self._consumer.consume(1, _WAIT_SECONDS))
        while count and count <= _ROUND_MESSAGES - MESSAGES_AT_ONCE and size < _ROUND_BYTES:
            more, more_bytes = self._gather(self._consumer.consume(MESSAGES_AT_ONCE, 0))
            if not more:
                break
            count, size = count + more, size + more_bytes
        self._message_bytes = size / count if size else self._message_bytes
        self._pass_markers()
        self._fetched_at = time.monotonic() if fetched else self._fetched_at
        self._align(unfinished, is_stalled=time.monotonic() >= self._fetched_at + _WAIT_SECONDS)
        behind = tuple(str(p.number) for p in self._partitions.values() if p.has_backlog)
        waiting = sorted(fetched, key=lambda partition: partition.time, reverse=True)
        self._arrived = self._for_group.total + sum(len(chunk.payloads) for chunk in fetched.values())
        self._arrived += sum(partition.lag for partition in self._partitions.values())
        names = [str(partition.number) for partition in waiting]
        while waiting:
            partition = waiting.pop()
            names.pop()
            chunk = fetched[partition].of_partition(partition.number)
            chunk.backlog = tuple(dict.fromkeys([*behind, *names]))
            self._note_offsets(partition, chunk.facts["offset"])
            self._has_backlog = True
            yield chunk
        self._has_backlog = bool(behind)
        for partition, event in events.items():
            if (error := event.error()) and error.code() == KafkaError._AUTO_OFFSET_RESET:
                self._go_past_loss(partition, error)

    def _gather(self, messages: list[Any]) -> tuple[int, int]:
        """How many messages and events those were, and their bytes."""
        size = sum(map(len, messages))
        if not any(map(Message.error, messages)):
            self._keep(messages, size)
            return len(messages), size
        for is_event, group in groupby(messages, lambda message: bool(message.error())):
            if is_event:
                for event in group:
                    self._hear_of_event(event)
            else:
                self._keep(list(group), size)
        return len(messages), size

    def _keep(self, messages: list[Any], size: int) -> None:
        for number, group in groupby(messages, Message.partition):
            run, partition = list(group), self._partitions[number or 0]
            if (chunk := self._fetched.get(partition)) is None:
                chunk = self._fetched[partition] = KafkaMessages.empty(self._decoding)
            chunk.extend(run, size)
            partition.advance(len(run), run[-1].offset() + 1, run[-1].timestamp()[1])
            self._events.pop(partition, None)

    def _hear_of_event(self, event: Any) -> None:
        error, partition = event.error(), self._partitions.get(event.partition())
        code = error.code()
        if partition:
            self._events[partition] = event
        if partition and code == KafkaError._PARTITION_EOF:
            partition.is_at_end = True
            if event.offset() > partition.offset:
                partition.offset = event.offset()
                if partition not in self._fetched:
                    self._note_offsets(partition, ())
        elif code == KafkaError.GROUP_AUTHORIZATION_FAILED and not self._reading.group:
            pass
        elif is_passing(error):
            warn(f"{self._name} answers: {error.str()}; trying again")
        elif code != KafkaError._AUTO_OFFSET_RESET:
            where = f"partition {partition.number}: " if partition else ""
            raise self._cluster.failure("read", where + error.str())

    def _pass_markers(self) -> None:
        """Retention may remove a transaction's marker, so an offset that stayed before it would seem lost.

        The library's position has passed the markers. It is trusted only straight after a message.
        """
        numbers = [(p.number, 0) for p in self._fetched if p not in self._events]
        for place in self._consumer.position(self._places(numbers)) if numbers else ():
            partition = self._partitions[place.partition]
            partition.offset = max(partition.offset, place.offset)

    def _fetched_end(self, partition: Partition) -> int:
        """Each answer to a fetch tells where its partition ends, so this asks the brokers nothing."""
        place = TopicPartition(self._cluster.topic, partition.number)
        return self._consumer.get_watermark_offsets(place, cached=True)[1]

    def _align(self, unfinished: set[Partition], *, is_stalled: bool) -> None:
        for partition in self._partitions.values():
            end = self._fetched_end(partition)
            # A job that does not follow the topic is done with a partition once it has reached its end.
            if end > partition.end and (self._reading.follows or partition in unfinished):
                partition.end, partition.is_at_end = end, partition.is_at_end and partition in self._events
        for partition in to_switch(self._partitions.values(), is_stalled=is_stalled):
            # A partition is resumed at the library's position.
            if partition.is_paused or (partition in self._fetched and partition not in self._events):
                partition.is_paused = not partition.is_paused
                switch = self._consumer.pause if partition.is_paused else self._consumer.resume
                switch(self._places([(partition.number, 0)]))

    def _go_past_loss(self, partition: Partition, error: KafkaError) -> None:
        """The broker no longer has the offset that was asked for."""
        self._look_again()
        if self._partitions.get(partition.number) is partition:
            self._unassign([partition.number])
            self._assign([partition.number], {partition.number: partition.offset})
            if self._partitions[partition.number].offset == partition.offset:
                self._lose(f"partition {partition.number} has lost messages: {error.str()}")

    def _note_offsets(self, partition: Partition, offsets: Sequence[int]) -> None:
        for finished in (self._for_checkpoints, self._for_group):
            finished.add(self._topic_id, partition.number, offsets, partition.offset)

    def _commit(self) -> None:
        if self._acknowledged is not None:
            offsets = self._for_group.after(self._acknowledged)["offsets"]
            if offsets != self._committed:
                self._committed = offsets
                self._consumer.commit(offsets=self._places(offsets), asynchronous=True)

    def _places(self, offsets: Iterable[tuple[int, int]]) -> list[TopicPartition]:
        return [TopicPartition(self._cluster.topic, *place) for place in offsets]

    def _hear_of_commit(self, error: KafkaError | None, places: list[TopicPartition]) -> None:
        if error := error or next((place.error for place in places if place.error), None):
            warn(f"{self._name} has not stored the group's offsets: {error.str()}")
