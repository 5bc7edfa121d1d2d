"""All that a client, live or simulated, has to do with the samples of a job with a deadline."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from msgspec.structs import replace

from lpel.deadline.sampling_plan import SamplingPlan
from lpel.deadline.survey import survey
from lpel.deadline.surveying import SurveyingReader
from lpel.errors import OptionError
from lpel.io.bookmark import Bookmark
from lpel.io.source import Glance, Reader, Source, UnknownLength
from lpel.io.splits import Splitting
from lpel.wire.messages import Message, SampleReadings, Submit
from lpel.wire.shared_buffer import Payload


class Sampling:
    """Making one raises `OptionError` unless a job on this source can have a deadline."""

    def __init__(self, source: Source, overflow: str) -> None:
        try:
            self._items, repeats = source.extent()
        except UnknownLength as cause:
            raise OptionError(
                f"a deadline needs a source of known length, and {cause}. Give a list, files or "
                "lpel.generate; for a stream, set latency instead."
            ) from None
        if overflow != "block":
            raise OptionError(f"a job with a deadline takes every record, so it cannot have {overflow=}")
        self._source = source
        # That of the job's own reader, so that both passes number their items alike.
        self.splitting = Splitting()
        self._repeats = repeats and not source.live
        self._reader: SurveyingReader | None = None

    def items(self, skipped: int) -> int | None:
        """For `Submit.items`. A source that can be read twice is counted while the job runs."""
        return None if self._repeats else self._items - skipped

    def around(
        self,
        reader: Reader,
        submit: Submit,
        cores: int,
        send: Callable[[Message], None],
        start: Bookmark | None,
    ) -> Reader:
        """A reader that also sends samples, and cuts its batches to fit them. See `SurveyingReader`."""
        if self._repeats:
            plan = SamplingPlan(submit, cores)
            self._reader = SurveyingReader(reader, partial(self._open, start), self._items, plan, send)
        return self._reader or reader

    def _open(self, start: Bookmark | None) -> Reader:
        reader = self._source.open()
        reader.use_bookmarks(start)
        reader.use_splits(replace(self.splitting, is_survey=True))
        return reader

    def hear(self, readings: SampleReadings) -> None:
        if self._reader:
            self._reader.hear(readings)


def plan_for_numbers(
    submit: Submit, cores: int, total: int, pack: Callable[[int, int], Payload]
) -> SamplingPlan:
    """For a simulated source. `pack` is given the number of the first record, and how many there are."""
    position = 0

    def glance(wanted: int) -> Glance:
        nonlocal position
        seen = range(position, min(position + wanted, total))
        position = seen.stop
        return Glance(len(seen), lambda count: list(seen[-count:]))

    plan = SamplingPlan(submit, cores)
    plan.note_survey(survey(glance, lambda numbers: pack(numbers[0], len(numbers)), total))
    return plan
