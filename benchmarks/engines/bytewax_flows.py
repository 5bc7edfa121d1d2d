"""Bytewax with batched input, as one worker and as one process per core that each read their own share."""

from __future__ import annotations

import contextlib
import multiprocessing
import os
import time
from collections.abc import Iterator
from typing import Any

import bytewax.operators as op
from bytewax.connectors.files import DirSource
from bytewax.dataflow import Dataflow
from bytewax.inputs import DynamicSource, StatelessSourcePartition
from bytewax.outputs import DynamicSink, StatelessSinkPartition
from bytewax.testing import cluster_main, run_main

from benchmarks.engines import Run, Task, loopback_addresses
from benchmarks.engines.plain import CSV_HEADER, chunks, encode, parse
from benchmarks.work import checksum

_BATCH = 1000


class Batches(DynamicSource, StatelessSourcePartition):
    """Gives what `batches(worker, workers)` yields."""

    def __init__(self, batches: Any) -> None:
        self._batches = batches

    def build(self, step_id: str, worker_index: int, worker_count: int) -> Batches:
        self._own = self._batches(worker_index, worker_count)
        return self

    def next_batch(self) -> Any:
        return next(self._own)


class Calling(DynamicSink, StatelessSinkPartition):
    def __init__(self, take: Any) -> None:
        self._take = take

    def build(self, step_id: str, worker_index: int, worker_count: int) -> Calling:
        return self

    def write_batch(self, items: list[Any]) -> None:
        self._take(items)


def work_share(task: Task, process: int, addresses: list[str]) -> list[list[float]]:
    flow, work, sums = Dataflow("bench"), task.work, []
    with contextlib.ExitStack() as files:
        if make := work.make:
            size = min(work.chunk, _BATCH)
            stream = op.input(
                "in", flow, Batches(lambda n, of: chunks(map(make, range(n, task.count, of)), size))
            )
            sink = Calling(lambda items: sums.append(checksum(items)))
        else:
            source = DirSource(task.folder / ("shards" if addresses else "whole"), batch_size=_BATCH)
            stream = op.flat_map_batch(
                "parse", op.input("in", flow, source), lambda lines: _parsed(task, lines)
            )
            file = files.enter_context(open(task.output.with_stem(str(process)), "w"))
            file.write(CSV_HEADER if task.job == "csv" else "")
            sink = Calling(lambda items: file.write(encode(task.job, items)))
        for number, (kind, function) in enumerate(work.steps):
            stream = (op.map if kind == "map" else op.filter)(f"step{number}", stream, function)
        op.output("out", stream, sink)
        if addresses:
            # A process that finds an earlier one not yet listening sleeps for a second.
            time.sleep(0.01 * process)
            cluster_main(flow, addresses, process)
        else:
            run_main(flow)
    return sums


def _parsed(task: Task, lines: list[str]) -> Any:
    return parse(task.job, lines[lines[0].startswith("id,") :] if lines else lines)


@contextlib.contextmanager
def engine(variant: str) -> Iterator[Run]:
    cores = len(os.sched_getaffinity(0))

    def run(task: Task) -> list[float] | None:
        if pool:
            addresses = loopback_addresses(cores)
            shares = pool.starmap(work_share, [(task, n, addresses) for n in range(cores)], chunksize=1)
        else:
            shares = [work_share(task, 0, [])]
        sums = [each for share in shares for each in share]
        return list(map(sum, zip(*sums, strict=True))) if task.work.make else None

    with multiprocessing.Pool(cores) if variant else contextlib.nullcontext() as pool:
        yield run
