"""Seeded loads, written as the two kinds of trace file."""

import random


def bursts(chance):
    """1,500 requests in bursts of about 115, with lulls of about 35 s, and costs with a long tail."""
    at = 0.0
    yield "t,work"
    for _ in range(1500):
        yield f"{at:.6f},{round(chance.lognormvariate(7.3, 0.9))}"
        at += chance.expovariate(1 / 35 if chance.random() < 1 / 115 else 10)


def web_counts(chance):
    """How many requests came in each of 60 intervals of about five seconds."""
    yield "t,count"
    for interval in range(60):
        yield f"{interval * 5.1:.3f},{round(chance.gauss(58, 7))}"


def write_traces(folder):
    for lines in (bursts, web_counts):
        (folder / f"{lines.__name__}.csv").write_text("\n".join([*lines(random.Random(0)), ""]))
    return folder
