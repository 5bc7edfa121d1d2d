"""The one mechanism for state: an operator's keys are spread over lanes, and each lane lives on one core.

A batch is scattered into parts, each lane consumes its part, and the outputs are gathered. Whatever a lane
emits carries a rank, made from the position of the record that caused it. Sorting the outputs of all lanes
by rank gives the order of a run on one core, however the input was cut into batches.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

from snet.codegen import Path
from snet.errors import Error
from snet.keys import key_failure, key_function, lanes_of
from snet.machine import Context
from snet.net import Key, Step
from snet.patterns import Record

Rank = Any


@dataclass(slots=True)
class Part:
    """One lane's share of a batch, in columns. `positions` count within the batch, and are below `size`."""

    size: int
    positions: list[int] = field(default_factory=list)
    paths: list[Path] = field(default_factory=list)
    keys: list[Hashable] = field(default_factory=list)
    records: list[Record] = field(default_factory=list)


@dataclass(slots=True)
class Moment:
    """When a batch reaches an operator. Times are seconds since the epoch."""

    # Counts up with each batch, and is the same for all its parts.
    turn: int
    # When the batch entered the job, or was sent to say that time has passed.
    arrived: float
    # How long the source has been silent, in a batch sent because a lane's alarm went off.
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

    def consume(self, part: Any, moment: Moment, emitted: Emitted) -> Iterator[None]:
        """Take in a part. It may yield when the context's deadline has passed, to be resumed later.

        If it was the batch's only part, what has been emitted by then is sent on and `emitted` is cleared.
        """
        raise NotImplementedError


class Operator(Step):
    """A step with keyed state, which is a stage of its own."""

    has_state = True
    key: Key | None = None

    def lane(self, context: Context) -> Lane:
        raise NotImplementedError

    def scatter(self, batch: Part, lanes: int, context: Context, *, to_all: bool) -> dict[int, Any]:
        """The part for each lane that needs one, or with `to_all` for every lane.

        `batch` has no keys yet. This runs on any core, and its parts are pickled on the way to their lanes.
        """
        batch.keys = self.each(key_function(self.key), batch.records)
        homes = self.homes(batch, lanes)
        if lanes == 1:
            return {0: batch} if batch.records or to_all else {}
        members: dict[int, list[int]] = {lane: [] for lane in (range(lanes) if to_all else set(homes))}
        for index, lane in enumerate(homes):
            members[lane].append(index)
        columns = (batch.positions, batch.paths, batch.keys, batch.records)
        return {
            lane: Part(batch.size, *([column[index] for index in indices] for column in columns))
            for lane, indices in members.items()
        }

    def homes(self, batch: Part, lanes: int) -> list[int]:
        """The lane of each record."""
        keys = list(zip(batch.paths, batch.keys, strict=True)) if any(batch.paths) else batch.keys
        try:
            return lanes_of(keys, lanes)
        except TypeError:
            self.each(lambda record: hash(key_function(self.key)(record)), batch.records)
            raise

    def rank(self, position: int) -> Rank:
        """The rank of a record that goes past this operator, on another branch."""
        return position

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


def gather(shares: Sequence[Emitted]) -> tuple[list[Path], list[Record]]:
    """The paths and records of all `shares`, each of which is in order, merged by rank."""
    if len(shares) == 1:
        return shares[0].paths, shares[0].records
    ranks = list(chain.from_iterable(share.ranks for share in shares))
    paths = list(chain.from_iterable(share.paths for share in shares))
    records = list(chain.from_iterable(share.records for share in shares))
    order = sorted(range(len(ranks)), key=ranks.__getitem__)
    return [paths[index] for index in order], [records[index] for index in order]
