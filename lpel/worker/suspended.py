"""Generators that outlast their firing, and how another core gets to where they stopped.

A generator cannot travel, so its firing is run again. That firing stopped at a look at the clock, and it is
shown the same readings, so that it stops at the same place. Later firings only draw records from the
generator, and need only be counted.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain, repeat, starmap, takewhile, tee
from math import inf
from operator import is_not

from msgspec import Struct

from lpel.wire.messages import Digest
from lpel.worker.digests import Tally
from snet.engine.codegen import Entry


class FirstFiring(Struct):
    readings: list[float]
    budget: float
    share: bool
    # What it gave, and the step whose generator it left.
    outputs: Digest
    title: str


class Suspended(Struct):
    stack: list[Entry]
    # None in a job that cannot lose a core.
    drawn: Tally | None
    abandoned: tuple[int, ...] = ()


class RecordingClock:
    """`read` stays the same object, since compiled code holds on to it, and runs no Python code."""

    def __init__(self, clock: Callable[[], float]) -> None:
        self.read = partial(clock)
        self._clock = clock
        self._recorded: Iterator[float] = iter(())

    def record(self) -> None:
        live, self._recorded = tee(starmap(self._clock, repeat(())))
        self._read_from(live)

    def play(self, readings: list[float]) -> None:
        self._read_from(chain(readings, repeat(inf)))

    def readings(self) -> list[float]:
        """Those since `record`."""
        return list(takewhile(partial(is_not, self.read()), self._recorded))

    def stop(self) -> None:
        self._recorded = iter(())
        self.read.__setstate__((self._clock, (), None, None))  # type: ignore[attr-defined]

    def _read_from(self, readings: Iterator[float]) -> None:
        self.read.__setstate__((next, (readings,), None, None))  # type: ignore[attr-defined]
