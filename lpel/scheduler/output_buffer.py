"""Where a job's finished frames leave, no faster than the sink takes them."""

from __future__ import annotations

from collections import Counter, deque
from collections.abc import Callable

import msgspec

from lpel.scheduler.frames import FRAME_BYTES, Frame, Origin
from lpel.scheduler.latency import Latencies
from lpel.wire.messages import (
    OWED_BYTES,
    OWED_DELIVERIES,
    DeadLetters,
    Deliver,
    DeliverKept,
    Message,
    Progress,
    Submit,
)
from lpel.wire.payloads import as_bytes
from lpel.wire.shared_buffer import Payload


class OutputBuffer:
    """`on_snapshot` is given the barrier of a checkpoint, once all before it has left."""

    def __init__(
        self, submit: Submit, window: int, out: list[Message], on_snapshot: Callable[[Origin], None]
    ) -> None:
        self.latencies = Latencies(submit.latency)
        self.records_out = self.dead_letters = self.dead_lettered = 0
        # Of the batches that have left.
        self.surplus = 0
        self.records_by_sink = Counter(dict.fromkeys(submit.sinks, 0))
        # Of all that waits here or has yet to be acknowledged.
        self.bytes = 0
        # A message with its size, or a batch whose latency ends when all before it has been sent.
        self.waiting: deque[tuple[Message, int] | Origin] = deque()
        # Output that waits for an errand. The sink limits it, by taking no more.
        self.kept: deque[Payload] = deque()
        # While this is set, the client has had all that leaves, straight from a core.
        self.is_bypassed = False
        self._keeps_output = submit.keeps_output
        self._job = submit.job
        self._wants_progress = submit.wants_progress
        self._window = window
        self._out = out
        self._on_snapshot = on_snapshot
        self._unacknowledged: deque[int] = deque()

    @property
    def is_behind(self) -> bool:
        return bool(self.waiting)

    @property
    def is_clear(self) -> bool:
        """Whether the sink may have taken everything, and so cannot be counted on to free memory."""
        return len(self._unacknowledged) < OWED_DELIVERIES and self.bytes < 2 * OWED_BYTES

    @property
    def is_drained(self) -> bool:
        """A source that is to hear of progress must stay open until the client has heard the last."""
        return not (self.waiting or (self._wants_progress and self._unacknowledged))

    def release(self, frame: Frame, at: float) -> None:
        """Frames of one batch come in order."""
        origin = frame.origin
        origin.unreleased -= 1
        if frame.count:
            self.records_out += frame.count
            if self.records_by_sink:
                self.records_by_sink.update(msgspec.msgpack.decode(as_bytes(frame.payloads[1])))
            if self._keeps_output:
                self.kept.append(payload := frame.payloads[0])
                summary = as_bytes(frame.payloads[-1]) if len(frame.payloads) > 1 else b""
                self.post(DeliverKept(self._job, frame.count, summary, len(payload)), FRAME_BYTES)
            else:
                self.post(Deliver(self._job, frame.count, frame.payloads[0]), frame.size)
        if origin.unreleased:
            return
        self.surplus += origin.surplus
        if origin.snapshot:
            origin.snapshot.surplus = self.surplus
            self._on_snapshot(origin)
        if origin.rejected:
            self._post_dead_letters(origin)
        if self._wants_progress and origin.count:
            self.post(Progress(self._job, origin.first + origin.count), 0)
        if self.waiting:
            self.waiting.append(origin)
        else:
            self._note_latency(origin, at)

    def post(self, message: Message, size: int) -> None:
        if self.is_bypassed:
            return
        self.bytes += size
        if self.waiting or len(self._unacknowledged) >= self._window:
            self.waiting.append((message, size))
        else:
            self._unacknowledged.append(size)
            self._out.append(message)

    def acknowledge(self, count: int, at: float) -> None:
        waiting, unacknowledged = self.waiting, self._unacknowledged
        for _ in range(count):
            self.bytes -= unacknowledged.popleft()
        while waiting:
            first = waiting[0]
            if isinstance(first, Origin):
                self._note_latency(first, at)
            elif len(unacknowledged) < self._window:
                self._out.append(first[0])
                unacknowledged.append(first[1])
            else:
                return
            waiting.popleft()

    def _note_latency(self, origin: Origin, at: float) -> None:
        for due in origin.due:
            self.latencies.add(at - due, origin.count / len(origin.due))

    def _post_dead_letters(self, origin: Origin) -> None:
        rejected, origin.rejected = sorted(origin.rejected or (), key=lambda entry: entry[0]), None
        letters = sum(count for _, count, _ in rejected)
        self.dead_letters += letters
        self.dead_lettered += min(letters, origin.count + origin.surplus - origin.blank)
        for _, _, payload in rejected:
            self.post(DeadLetters(self._job, payload), len(payload))
