"""The one mechanism for state: an operator's keys are spread over lanes, and each lane lives on one core.

Whatever a lane emits carries a rank, made from the position of the record that caused it. Sorting the
outputs of all lanes by rank gives the order of a run on one core, however the input was cut into batches.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from snet.codegen import Path
from snet.errors import Error
from snet.keys import key_failure, key_function
from snet.machine import Context
from snet.net import Key, Step
from snet.patterns import Record

if TYPE_CHECKING:
    from snet.watermark import Timing

# A position alone, or a tuple that starts with one.
Rank = Any


@dataclass(slots=True)
class Part:
    """One lane's share of a batch, in columns. `positions` count within the batch."""

    positions: list[int]
    paths: list[Path]
    keys: list[Hashable]
    records: list[Record]
    # For a timed operator: the positions, event times and sources of the whole batch, for its watermark.
    timeline: tuple[list[int], list[float], list[int] | None] | None = None


@dataclass(slots=True)
class Moment:
    """When a batch reaches an operator. Times are seconds since the epoch."""

    turn: int
    arrived: float
    # How long the source has been silent, in a batch sent only to say that time has passed.
    silence: float | None = None
    ends: bool = False


@dataclass(slots=True)
class Emitted:
    ranks: list[Rank] = field(default_factory=list)
    paths: list[Path] = field(default_factory=list)
    records: list[Record] = field(default_factory=list)

    def add(self, rank: Rank, path: Path, record: Record) -> None:
        self.ranks.append(rank)
        self.paths.append(path)
        self.records.append(record)


class Lane:
    """The state of one operator on one core."""

    # When to call again if no record comes, in seconds since the epoch.
    alarm: float | None = None

    def consume(self, part: Part, moment: Moment, emitted: Emitted) -> Iterator[None]:
        """Take in `part`. It may yield when the context's deadline has passed, to be resumed later."""
        raise NotImplementedError


class Operator(Step):
    """A step with keyed state, which is a stage of its own."""

    has_state = True
    key: Key | None = None
    timing: Timing | None = None
    # Whether it has anything to emit when the input ends.
    flushes = False

    def keys(self, records: list[Record], context: Context) -> list[Hashable]:
        return self.each(key_function(self.key), records)

    def lane(self, context: Context) -> Lane:
        raise NotImplementedError

    def each(self, function: Any, records: Iterable[Record]) -> list[Any]:
        """`function` of every record, with a failure put down to the right one."""
        results: list[Any] = []
        records = records if isinstance(records, list) else list(records)
        try:
            results.extend(map(function, records))
        except (Exception, SystemExit) as error:
            raise self.failure(records[len(results)], error)  # noqa: B904 - failure() sets the cause
        return results

    def failure(self, record: Any, error: BaseException) -> Error:
        return key_failure(self, self.key, record) or super().failure(record, error)
