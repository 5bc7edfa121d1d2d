from __future__ import annotations

import contextlib
import functools
import operator
from collections.abc import Iterator
from typing import Any

import lpel
import snet
from benchmarks.engines import Run, Task
from benchmarks.work import WORKS, Work, checksum


def net_of(work: Work) -> snet.Net:
    return functools.reduce(
        operator.rshift, ((snet.map if kind == "map" else snet.where)(f) for kind, f in work.steps)
    )


@snet.box(columns=True)
def bulk_only(quantity: Any) -> Any:
    return quantity >= 5


@snet.box(columns=True)
def values(price: Any, quantity: Any) -> dict[str, Any]:
    return {"value": price * quantity}


# For `lpel run`.
net = net_of(WORKS["csv"])
in_columns = bulk_only >> values


@contextlib.contextmanager
def engine(variant: str) -> Iterator[Run]:
    def run(task: Task) -> list[float] | None:
        make, program = task.work.make, in_columns if variant == "columns" else net_of(task.work)
        if make is None:
            session.submit(program, lpel.read(task.input), lpel.write(task.output, overwrite=True)).wait()
            return None
        numbers = range(task.count)
        return checksum(
            session.submit(program, lpel.generate(make, numbers) if variant else map(make, numbers))
        )

    with lpel.launch() as session:
        yield run
