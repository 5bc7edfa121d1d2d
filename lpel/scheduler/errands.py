"""Runs the errands of a job's sinks, each as a frame of the first stage that stands in no list."""

from __future__ import annotations

from lpel.scheduler.frames import Frame, Origin
from lpel.scheduler.output_buffer import OutputBuffer
from lpel.scheduler.queues import Queues
from lpel.wire.messages import Barrier, Drained, ErrandDone, Message, RunErrand, Submit
from lpel.wire.shared_buffer import Payload

# Sorts before the key of any batch or sample.
_FIRST = -2


class Errands:
    """One whose core is lost runs again like any frame, and only the answer that is accepted goes on."""

    def __init__(self, submit: Submit, queues: Queues, output: OutputBuffer, out: list[Message]) -> None:
        # Whether the client may still send some.
        self.are_expected = submit.has_errands
        self._has_drained = False
        self._job = submit.job
        self._queues = queues
        self._kept = output.kept
        self._out = out

    def add(self, errand: RunErrand, at: float) -> None:
        payloads = errand.payloads + [self._kept.popleft() for _ in range(errand.kept)]
        origin = Origin(errand.number, 0, [], at, 0, {})
        self._queues.share(Frame(origin, (_FIRST, errand.number), 0, 0, payloads, 0, Barrier.ERRAND))

    def finish(self, frame: Frame, answer: Payload) -> None:
        self._out.append(ErrandDone(self._job, frame.origin.number, answer))

    def are_over(self, *, is_stopped: bool) -> bool:
        """Asked once the job has delivered everything."""
        if self.are_expected and not self._has_drained:
            self._has_drained = True
            self._out.append(Drained(self._job, is_stopped))
        return not self.are_expected

    def dismiss(self) -> None:
        self.are_expected = False


def is_errand(frame: Frame) -> bool:
    return frame.barrier == Barrier.ERRAND
