"""Programs with every kind of state. The stored checkpoints were made with them, so none may change."""

import dataclasses
import datetime
import enum
import json
import random
import time
from collections import Counter, defaultdict
from decimal import Decimal

import numpy as np

import lpel
import snet

_rng = random.Random(1)
RECORDS = [
    {"id": n, "key": _rng.randrange(7), "v": _rng.randrange(-400, 400) / 4, "source": _rng.choice("ab")}
    for n in range(400)
]


class Collecting(lpel.Sink):
    def __init__(self, records=()):
        self.records = list(records)

    def write(self, records):
        self.records += records

    def save(self):
        return len(self.records)

    def resume(self, saved):
        del self.records[saved:]


def every_aggregate(**more):
    return {
        "n": snet.count(),
        "valued": snet.count("v"),
        "total": snet.sum("v"),
        "whole": snet.sum("id"),
        "mean": snet.mean("v"),
        "least": snet.min("v"),
        "most": snet.max("id"),
        "all": snet.collect("id"),
        "changes": snet.collect("source", repeats=False),
        **more,
    }


def own_aggregates():
    return {
        "best": snet.max(("v", "id")),
        "array": snet.sum(lambda record: np.array([record["id"], 1])),
        "floats": snet.mean(lambda record: np.array([record["v"], 0.5])),
        "money": snet.sum(lambda record: Decimal(record["id"]) / 4),
        "seen": snet.aggregate(lambda seen, v: seen | {v % 5}, set, of="id", merge=set.union, finish=sorted),
    }


def folds():
    unmerged = snet.aggregate(lambda digits, n: (digits * 31 + n) % 1009, 0, of="id")
    return snet.tee(
        snet.fold("key", **every_aggregate(**own_aggregates())),
        snet.fold(("source", "key"), digits=unmerged, n=snet.count()),
        snet.fold(None, n=snet.count()),
        snet.fold("source", n=snet.count()).split("key"),
    )


def fold_in_arrow():
    @snet.box(columns="arrow")
    def same(id, key, v, source):
        time.sleep(0.001 * len(id))
        return {"id": id, "key": key, "v": v, "source": source}

    return same >> snet.fold(("key", "source"), **every_aggregate())


def windows():
    aggregates = every_aggregate(**own_aggregates())
    return snet.tee(
        snet.window(snet.counted(9, 4), "key", **aggregates),
        snet.window(snet.counted(5), "source", n=snet.count()).split("key"),
        snet.window(70, "key", time="id", lateness=30, **aggregates),
        snet.window(snet.sliding(90, 20), "key", time="id", late="count", **aggregates),
        snet.window(snet.session(9), "key", time="id", lateness=20, **aggregates),
        snet.window(70, "source", time="id", n=snet.count()).split("key"),
    )


def joins():
    return snet.tee(
        snet.join("a", "b", key="key", time="id", within=12, lateness=0),
        snet.join("a", "b", key="key", time="id", within=(3, 9), how="outer", lateness=10),
    )


def users_classes():
    @dataclasses.dataclass(frozen=True)
    class Device:
        number: int

    class Mood(enum.Enum):
        CALM, WILD = 0, 1

    class History:
        def __init__(self):
            self.moods, self.days = Counter(), defaultdict(list)

    def note(history, record):
        mood = Mood(record["id"] % 2)
        history.moods[mood] += 1
        history.days[datetime.date(2020, 1, 1 + record["id"] % 3)].append(record["id"])
        is_own = isinstance(history, History)
        return history, {"moods": history.moods[mood], "days": len(history.days), "own": is_own}

    return snet.tee(
        snet.stateful(note, lambda record: Device(record["key"]), History),
        snet.stateful(note, lambda record: Device(record["key"]), History, ttl=15, time="id", name="brief"),
    )


def cells_and_loops():
    def tally(n, record):
        return n + 1, record | {"n": n, "rounds": record.get("rounds", 0) + 1}

    sided = snet.map(lambda record: {record["source"]: record["id"], "key": record["key"]})
    counting = snet.stateful(tally, "key", 0)
    return snet.tee(
        sided >> snet.sync("a", "b"),
        sided >> snet.sync("a", "b").star({"a", "b"}).split("key"),
        sided >> (snet.sync("a", "b") >> snet.map(dict)).star({"a", "b"}),
        counting.split("source"),
        counting.star(lambda record: record.get("rounds") == 2),
        counting.feedback(lambda record: record["rounds"] < 3).split("source"),
    )


def with_deadline():
    def slow(record):
        time.sleep(0.002)
        return record | {"v": record["v"] * 2}

    return snet.map(slow) >> snet.fold("key", total=snet.sum("v"))


NETS = [folds, fold_in_arrow, windows, joins, users_classes, cells_and_loops, with_deadline]
FILE_KINDS = [("jsonl", "csv"), ("csv", "parquet"), ("parquet", "jsonl")]


def running_total():
    return snet.stateful(lambda total, record: (total + record["v"], record | {"total": total}), "key", 0.0)


def text_of(kind, times=1):
    if kind == "jsonl":
        return "".join(json.dumps(record) + "\n" for record in RECORDS)
    return "".join(",".join(map(str, row)) + "\n" for row in [RECORDS[0], *map(dict.values, RECORDS * times)])


def source_of(net, folder):
    if net is not fold_in_arrow:
        return RECORDS
    (folder / "in.csv").write_text(text_of("csv", times=3))
    return lpel.read(folder / "in.csv")


def replaced(saved, old, new):
    if isinstance(saved, dict):
        return {label: replaced(value, old, new) for label, value in saved.items()}
    if isinstance(saved, list):
        return [replaced(value, old, new) for value in saved]
    return saved.replace(old, new) if isinstance(saved, str) else saved
