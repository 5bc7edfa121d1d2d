"""Reads the source of a job with a deadline, while a survey on another thread runs ahead."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from typing import Any

from lpel.deadline.sampling_plan import SamplingPlan
from lpel.deadline.survey import survey
from lpel.io.source import Glance, Reader
from lpel.wire.messages import Message, SampleReadings
from lpel.wire.shared_buffer import Payload


class SurveyingReader(Reader):
    """Stands for `reader`, of a source that repeats and has about `guess` items in all.

    Both passes begin after the items that `skip` is told of.
    """

    def __init__(
        self,
        reader: Reader,
        open_again: Callable[[], Reader],
        guess: int,
        plan: SamplingPlan,
        send: Callable[[Message], None],
    ) -> None:
        self._reader = reader
        self._open_again = open_again
        self._guess = guess
        self._plan = plan
        self._send = send
        self._skipped = self._position = 0
        self._surveyed: Future[None] | None = None
        self._is_closed = False
        # Held while a sample is sent, which must reach the conductor before the batch with its items.
        self._planning = threading.Lock()

    def skip(self, count: int) -> None:
        self._skipped, self._guess = count, max(self._guess - count, 0)
        self._reader.skip(count)

    def take(self, wanted: int, entry: int) -> tuple[int, Payload] | None:
        if self._surveyed is None:
            self._surveyed = Future()
            looking = (self._surveyed, entry)
            threading.Thread(target=self._look, args=looking, name="lpel-survey", daemon=True).start()
        # The job works while a long input is counted, but not until nothing is left to plan.
        if self._surveyed.done() or 4 * self._position >= self._guess:
            self._surveyed.result()
        with self._planning:
            self._send_all(self._plan.announce())
            size = self._plan.batch_size(self._position, wanted, self._guess)
        taken = self._reader.take(size, entry)
        self._position += taken[0] if taken else 0
        self.partitions = self._reader.partitions
        return taken

    def hear(self, readings: SampleReadings) -> None:
        """From another thread."""
        with self._planning:
            self._send_all(self._plan.hear(readings))

    def position(self, count: int) -> Any:
        return self._reader.position(count)

    def interrupt(self) -> bool:
        self._is_closed = True
        return self._reader.interrupt()

    def close(self) -> None:
        self._is_closed = True
        self._reader.close()

    def _send_all(self, messages: Iterable[Message]) -> None:
        for message in messages:
            self._send(message)

    def _look(self, surveyed: Future[None], entry: int) -> None:
        def glance(wanted: int) -> Glance:
            return Glance(0, lambda count: []) if self._is_closed else reader.glance(wanted)

        try:
            with contextlib.closing(self._open_again()) as reader:
                reader.skip(self._skipped)
                found = survey(glance, lambda items: reader.pack(items, entry), self._guess)
            with self._planning:
                if not self._is_closed:
                    self._plan.note_survey(found)
                    self._send_all(self._plan.announce())
            surveyed.set_result(None)
        except BaseException as error:
            surveyed.set_exception(error)
