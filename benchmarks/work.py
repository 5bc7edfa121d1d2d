"""The jobs that every engine runs, as plain functions."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

Record = dict[str, Any]


@dataclass(frozen=True)
class Work:
    """`steps` are ("map" or "filter", function). A job without `make` reads a file and writes one."""

    usual_size: int
    make: Callable[[int], Record] | None
    steps: list[tuple[str, Callable[[Record], Any]]]
    # How many records go to a process at once, for the peers that must be told.
    chunk: int


def event(n: int) -> Record:
    return {"id": n, "user": n % 1000, "amount": n % 97}


def add_tax(record: Record) -> Record:
    return {"id": record["id"], "user": record["user"], "gross": record["amount"] * 1.25}


def is_large(record: Record) -> bool:
    return bool(record["gross"] >= 30)


def add_region(record: Record) -> Record:
    record["region"] = record["user"] % 8
    return record


def score(record: Record) -> Record:
    return {"id": record["id"], "value": record["gross"] + record["region"]}


def crunch(record: Record) -> Record:
    state = record["id"]
    for _ in range(5000):
        state = (state * 31 + 7) % 1_000_003
    return {"id": record["id"], "value": state}


@functools.cache
def _tables() -> tuple[Any, Any, Any]:
    import numpy as np

    tones = [np.sin(np.arange(16_384) * (0.01 + 0.03 * n)) for n in range(16)]
    return np, tones, np.hanning(16_384)


def signal(n: int) -> Record:
    return {"id": n, "samples": _tables()[1][n % 16] * (1 + n % 5)}


def taper(record: Record) -> Record:
    return {"id": record["id"], "samples": record["samples"] * _tables()[2]}


def transform(record: Record) -> Record:
    return {"id": record["id"], "spectrum": _tables()[0].fft.rfft(record["samples"])}


def peak(record: Record) -> Record:
    return {"id": record["id"], "value": int(abs(record["spectrum"]).argmax())}


def order(n: int) -> Record:
    return {"id": n, "user": f"user{n * 7919 % 10_000}", "price": n % 400 / 4, "quantity": n * 31 % 10}


def is_bulk(record: Record) -> bool:
    return bool(record["quantity"] >= 5)


def add_value(record: Record) -> Record:
    record["value"] = record["price"] * record["quantity"]
    return record


_ORDERS = Work(300_000, None, [("filter", is_bulk), ("map", add_value)], 2000)
WORKS = {
    "tiny": Work(
        500_000, event, [("map", add_tax), ("filter", is_large), ("map", add_region), ("map", score)], 2000
    ),
    "heavy": Work(2000, event, [("map", crunch)], 20),
    "arrays": Work(3000, signal, [("map", taper), ("map", transform), ("map", peak)], 16),
    "jsonl": _ORDERS,
    "csv": _ORDERS,
}


def checksum(records: Iterable[Record]) -> list[float]:
    """Every value is a multiple of a quarter, so the sums are exact in any order."""
    count = ids = total = 0
    for record in records:
        count += 1
        ids += record["id"]
        total += record["value"]
    return [count, int(ids), float(total)]
