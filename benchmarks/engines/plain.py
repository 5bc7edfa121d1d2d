"""A plain loop, and the same loop in a process pool."""

from __future__ import annotations

import contextlib
import csv
import functools
import io
import multiprocessing
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import Any

import msgspec

from benchmarks.engines import Run, Task
from benchmarks.work import WORKS, Record, checksum

CSV_HEADER = "id,user,price,quantity,value\n"
_decode, _encode_lines = msgspec.json.Decoder().decode, msgspec.json.Encoder().encode_lines


def parse(job: str, lines: Iterable[str]) -> Iterable[Record]:
    if job == "jsonl":
        return map(_decode, lines)
    return (
        {"id": int(a), "user": b, "price": float(c), "quantity": int(d)} for a, b, c, d in csv.reader(lines)
    )


def encode(job: str, records: list[Record]) -> str:
    if job == "jsonl":
        return _encode_lines(records).decode()
    csv.writer(text := io.StringIO(), lineterminator="\n").writerows(map(dict.values, records))
    return text.getvalue()


def process(job: str, records: Iterable[Record]) -> list[Record]:
    for kind, function in WORKS[job].steps:
        records = map(function, records) if kind == "map" else filter(function, records)
    return list(records)


def convert(job: str, lines: list[str]) -> str:
    return encode(job, process(job, parse(job, lines)))


def chunks(items: Iterable[Any], size: int) -> Iterator[list[Any]]:
    remaining = iter(items)
    return iter(lambda: list(islice(remaining, size)), [])


@contextlib.contextmanager
def engine(variant: str) -> Iterator[Run]:
    def run(task: Task) -> list[float] | None:
        make, size = task.work.make, task.work.chunk
        if make:
            results = spread(functools.partial(process, task.job), chunks(map(make, range(task.count)), size))
            return checksum(record for chunk in results for record in chunk)
        with open(task.input) as source, open(task.output, "w") as sink:
            if task.job == "csv":
                next(source)
                sink.write(CSV_HEADER)
            sink.writelines(spread(functools.partial(convert, task.job), chunks(source, size)))
        return None

    with multiprocessing.Pool() if variant == "pool" else contextlib.nullcontext() as pool:
        spread: Callable[..., Iterable[Any]] = pool.imap if pool else map
        yield run
