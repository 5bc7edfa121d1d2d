"""Records a live job's arrivals and costs as a trace."""

from __future__ import annotations

import csv
import heapq
import io

from lpel.io.file_sink import FileSink
from lpel.io.trace import FORMAT, STAGE_PREFIX
from lpel.wire.messages import Costs, StageShape


class Recorder:
    """One row per record; the records of a batch share its cost equally."""

    def __init__(self, path: str, stages: list[StageShape], *, is_hinted: bool) -> None:
        self._file = FileSink(path, "text", overwrite=False)
        self._stages = len(stages)
        self._names = [f"{STAGE_PREFIX}{index} {stage.name}" for index, stage in enumerate(stages)]
        self._is_hinted = is_hinted
        if is_hinted:
            self._names.append("work")
        # Batches finish in any order, and a trace is sorted.
        self._early: list[tuple[int, Costs]] = []
        self._next = 0
        self._start: float | None = None
        self._latest = 0.0

    def open(self) -> None:
        self._file.open()
        header = io.StringIO()
        csv.writer(header, lineterminator="\n").writerow(["t", *self._names])
        self._file.take(f"# ralpel trace format {FORMAT}\n{header.getvalue()}".encode())

    def add(self, costs: Costs) -> None:
        heapq.heappush(self._early, (costs.first, costs))
        while self._early and self._early[0][0] == self._next:
            self._write(heapq.heappop(self._early)[1])

    def close(self) -> None:
        self._file.close()

    def abort(self) -> None:
        self._file.abort()

    def _write(self, costs: Costs) -> None:
        self._next += costs.count
        if self._start is None:
            self._start = costs.due[0]
        shares = ",".join(f"{costs.seconds.get(n, 0.0) / costs.count:.6g}" for n in range(self._stages))
        if self._is_hinted:
            shares += f",{costs.hint / costs.count:.6g}"
        rows = []
        for index in range(costs.count):
            self._latest = max(self._latest, costs.due[index * len(costs.due) // costs.count] - self._start)
            rows.append(f"{self._latest:.6f},{shares}\n")
        self._file.take("".join(rows).encode())
