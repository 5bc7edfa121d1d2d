"""Measures one search on this machine: in a plain loop, and as a job without and with a latency target."""

from __future__ import annotations

import random
import time
from collections.abc import Callable
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

import lpel
from lpel.api.measured_runs import Side, measure
from lpel.client.options import EngineName
from lpel.client.session import Session
from lpel.report import show_seconds
from lpel.simulation.workloads.lookalikes import words_of
from lpel.simulation.workloads.similar_lines import Index, search_in

RATE, TARGET_SECONDS = 100, 0.5


class MeasuredDemo:
    """Queries arrive at random moments, and are the first words of random lines."""

    def __init__(self, seconds: float) -> None:
        self.index, chance = Index(), random.Random(0)
        count = round(RATE * seconds)
        self._queries = [" ".join(words_of(line)[:6]) for line in chance.choices(self.index.lines, k=count)]
        self._times = sorted(chance.uniform(0, seconds) for _ in range(count))
        self._trace = lpel.Trace(self._times, [1] * count, seconds)
        self._net = search_in(self.index)
        self.outputs: set[tuple[int, ...]] = set()

    def run(self, engine: EngineName | None, begin: Callable[[str], None]) -> list[Side]:
        """`begin` is told the name of each run."""
        loop, untargeted = Side("a plain Python loop"), Side("RALPEL, no target")
        targeted = Side(f"RALPEL, a target of {show_seconds(TARGET_SECONDS)}")
        begin(loop.name)
        self._loop(loop)
        with lpel.launch(cores=1, engine=engine or "processes") as session:
            # As for the loop, imports are out of the way before anything is measured.
            list(session.submit(self._net, [{"query": self._queries[0]}]))
            for side, latency in ((untargeted, None), (targeted, TARGET_SECONDS)):
                begin(side.name)
                self._job(side, session, latency)
        return [loop, untargeted, targeted]

    def _loop(self, side: Side) -> None:
        found, latencies = list[int](), list[float]()

        def loop() -> float:
            began = time.monotonic()
            for due, query in zip(self._times, self._queries, strict=True):
                if (early := began + due - time.monotonic()) > 0:
                    time.sleep(early)
                found.extend(self.index.nearest([query]))
                latencies.append(time.monotonic() - began - due)
            return time.monotonic() - began

        # One thread, as on a core. More would spin between the calls, and flatter the comparison.
        with threadpool_limits(1):
            self.index.nearest(self._queries[:1])
            # Those that made the index spin for a while, too.
            time.sleep(0.2)
            measured = measure(loop)
        side.add(measured, float(np.quantile(latencies, 0.99)), measured.result)
        self.outputs.add(tuple(found))

    def _job(self, side: Side, session: Session, latency: float | None) -> None:
        results: list[dict[str, Any]] = []
        records, trace = [{"query": query} for query in self._queries], self._trace
        side.add_job(
            measure(
                lambda: session.submit(
                    self._net, records, results.append, trace=trace, latency=latency
                ).wait()
            )
        )
        self.outputs.add(tuple(result["nearest"] for result in results))
