"""Boxes that wait."""

import asyncio
import itertools
import random

import pytest

import lpel
import snet


def numbers(count):
    return [{"x": x} for x in range(count)]


class Service:
    """No call returns until `together` are under way, so the job ends only if they overlap."""

    def __init__(self, together, log):
        self.together, self.log = together, log
        self.open = self.most = 0
        self.full = asyncio.Event()

    async def __call__(self, x):
        self.open += 1
        self.most = max(self.most, self.open)
        if self.open == self.together:
            self.full.set()
        await self.full.wait()
        await asyncio.sleep(random.random() / 200)
        self.open -= 1
        return None if x % 7 == 0 else {"y": -x}

    async def close(self):
        self.log.write_text(str(self.most))


def test_calls_overlap_up_to_the_limit_and_order_is_kept(anywhere, tmp_path):
    service = snet.box(Service, concurrency=40)(40, tmp_path / "most")

    results = list(anywhere.submit(snet.map(dict) >> service >> snet.map(dict), numbers(1000)))

    assert results == [{"x": x, "y": -x} for x in range(1000) if x % 7]
    assert (tmp_path / "most").read_text() == "40"


def test_a_waiting_box_leaves_the_cores_free_and_can_be_cancelled(anywhere):
    @snet.box
    async def never(x):
        await asyncio.sleep(1000)

    waiting = anywhere.submit(never, ({"x": x} for x in itertools.count()))

    assert list(anywhere.submit(snet.map(dict), numbers(100))) == numbers(100)
    waiting.cancel()
    assert waiting.report().status == "cancelled"


def test_async_generators_work_in_branches_and_loops():
    @snet.box
    async def halves(x):
        for half in (x // 2, x - x // 2):
            await asyncio.sleep(0)
            yield {"x": half}

    def run(net):
        return [record["x"] for record in lpel.stream(net, [{"x": 5}, {"x": 1}, {"x": 2}], inline=True)]

    assert run(snet.branch(lambda r: r["x"] > 1, halves)) == [2, 3, 1, 1, 1]
    assert run(halves.star(lambda r: r["x"] == 1)) == [1] * 8


def test_a_call_that_fails_or_hangs_is_tried_again_and_then_named(anywhere):
    tries = {}

    @snet.box(retries=1, timeout="200ms")
    async def fetch(x):
        tries[x] = tries.get(x, 0) + 1
        if x == 1 and tries[x] == 1:
            raise ConnectionError
        await asyncio.sleep(1000 if x == 2 else 0)
        return {"tries": tries[x]}

    letters = []
    results = list(anywhere.submit(fetch, numbers(3), errors=letters.append))

    assert results == [{"x": 0, "tries": 1}, {"x": 1, "tries": 2}]
    assert "longer than its timeout of 0.2 s" in letters[0]["error"]
    with pytest.raises(snet.MissingLabel, match="box 'fetch' needs 'x'"):
        list(anywhere.submit(fetch, [{}]))
