"""Ray Data, by record and with `map_batches`. It takes no generator, so its workers make the records."""

from __future__ import annotations

import contextlib
import logging
import os
from collections.abc import Iterator
from typing import Any

import psutil

from benchmarks.engines import Run, Task
from benchmarks.work import checksum
from lpel.cluster.private_ray import ray_running


def bulk_values(table: Any) -> Any:
    import pyarrow.compute as pc

    bulk = table.filter(pc.greater_equal(table["quantity"], 5))
    return bulk.append_column("value", pc.multiply(bulk["price"], bulk["quantity"]))


@contextlib.contextmanager
def engine(variant: str) -> Iterator[Run]:
    def run(task: Task) -> list[float] | None:
        make = task.work.make
        if make:
            rows = data.range(task.count).map(lambda row: make(row["id"]))
        elif task.job == "csv":
            rows = data.read_csv(str(task.folder / "shards"))
        else:
            rows = data.read_json(str(task.folder / "shards"))
        if variant:
            rows = rows.map_batches(bulk_values, batch_format="pyarrow", zero_copy_batch=True)
        for kind, function in [] if variant else task.work.steps:
            rows = rows.map(function) if kind == "map" else rows.filter(function)
        if make:
            return checksum(rows.iter_rows())
        (rows.write_csv if task.job == "csv" else rows.write_json)(str(task.output.parent))
        return None

    with started() as data:
        yield run


@contextlib.contextmanager
def started() -> Iterator[Any]:
    """The module `ray.data`, on a private Ray."""
    # Ray's own default for the object store is 30% of the memory.
    store = min(int(psutil.virtual_memory().available * 0.3), psutil.disk_usage("/dev/shm").free * 9 // 10)
    with ray_running(len(os.sched_getaffinity(0)), object_store_bytes=store):
        from ray import data

        data.DataContext.get_current().enable_progress_bars = False
        logging.getLogger("ray.data").setLevel(logging.ERROR)
        yield data
