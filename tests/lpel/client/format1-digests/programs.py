"""Programs and sources whose digests release 0.1.0 wrote into digests.json. Edit neither file."""

import functools
import operator

import lpel
import snet

LIMIT = 3


def fourth(x):
    return x + LIMIT


def third(x):
    return fourth(x)


def second(x):
    return third(x)


def first(record, scale=2):
    return second(record["x"]) * scale


def update(state, record):
    return first(record), record


def add(total, value):
    return second(total)


async def fetch(x, convert=int):
    return {"y": second(x)}


def near_async(record):
    return fetch and first(record)


def double(x, by=2):
    return {"y": second(x) * by}


class Model:
    def __init__(self, *given, **named):
        pass

    def __call__(self, x):
        return {"y": x}


def aggregates():
    return {
        "n": snet.count(),
        "some": snet.count(first),
        "total": snet.sum("x"),
        "mean": snet.mean(lambda record: first(record)),
        "low": snet.min("x"),
        "high": snet.max(("x", "y")),
        "all": snet.collect(),
        "changes": snet.collect("x", repeats=False),
        "own": snet.aggregate(add, 0, merge=operator.add, finish=second),
        "listed": snet.aggregate(add, [1], of=first, merge=add),
        "made": snet.aggregate(max, set, of="x", merge=near_async),
    }


def nets(snet_file):
    box, counter = snet.box(double), snet.stateful(update, "k", 0)
    found = {
        "box": box,
        "options": snet.box(double, inputs=["a"], outputs=["y"], drop=["a"], retries=2, timeout=1, name="d"),
        "partial": snet.box(functools.partial(double, by=3)),
        "class": snet.box(Model)(1, second, [third], text="a"),
        "instance": snet.box(Model()),
        "async": snet.box(fetch, concurrency=2),
        "columns": snet.box(double, columns=True, types={"x": int}) >> snet.box(double, batch=4),
        "functions": snet.map(dict)
        >> snet.flat_map(first)
        >> snet.where(lambda r: first(r))
        >> snet.explode("x"),
        "routers": snet.branch(first, box, snet.tee(box, snet.map(first))) >> box.split(first),
        "parallel": snet.box(double) | (snet.box(lambda y: {"z": y}) >> counter >> snet.fold(n=snet.count())),
        "star": box.star("y", near_async) >> counter.star(first) >> counter.split("k"),
        "feedback": box.feedback("x", first) >> counter.feedback({"a", "b"}),
        "cells": snet.sync("a", first)
        >> snet.sync("a", "b").star({"a", "b"})
        >> (snet.sync("a", "b") >> box).star("y"),
        "stateful": snet.stateful(update, first, {"n": 0}) >> snet.stateful(update, initial=dict),
        "expiring": snet.stateful(update, first, 1.5, ttl="1h", time=lambda record: second(record["t"])),
        "join": snet.join("a", "b", key="k", within=1, time="t"),
        "join by functions": snet.join("a", "b", key={"a": first, "b": ("k",)}, within=1, time=first),
        "join on arrival": snet.join("a", "b", key=("k", "j"), within=1, time=snet.ARRIVAL),
        "keys": snet.fold("k"),
        "S-Net": snet.load(snet_file, boxes={"double": double, "model": snet.box(Model)(1)}),
    }
    shapes = {"tumbling": "1min", "sliding": snet.sliding(10, every=5), "session": snet.session(5)}
    for name, shape in shapes.items():
        found[name] = snet.window(shape, first, time="t", **aggregates())
        found[f"{name} of records"] = snet.window(shape, time=first)
    found["counted"] = snet.window(snet.counted(3), "k", **aggregates())
    for name, aggregate in aggregates().items():
        found[f"fold of {name}"] = snet.fold(first if name == "n" else "k", x=aggregate)
        found[f"window of {name}"] = snet.window(1, time="t", x=aggregate)
    return found


def sources():
    generated = lpel.generate(first, range(5))
    return {
        "generated": generated,
        "merged": lpel.merge(a=generated, b=[{"x": 1}], by=lambda record: record["x"]),
        "merged by label": lpel.merge(a=[], b=[{"x": 1}], by="x"),
    }
