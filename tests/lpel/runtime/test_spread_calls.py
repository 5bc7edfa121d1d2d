"""An async function's calls run on several cores, and together keep to its limit."""

import asyncio
import os

import pytest

import lpel
import snet

under_way = [0]


async def call(n):
    under_way[0] += 1
    await asyncio.sleep(0.002)
    seen, under_way[0] = under_way[0], under_way[0] - 1
    return {"core": os.getpid(), "under_way": seen}


@pytest.mark.parametrize(
    ("options", "cores"), [({}, 2), ({"instances": 1}, 1), ({"concurrency": 8}, 1)], ids=repr
)
def test_calls_are_spread_unless_they_are_few_or_the_user_forbids_it(options, cores):
    box = snet.box(call, **options)

    results = list(lpel.stream(box, [{"n": n} for n in range(600)], cores=2, engine="processes"))

    assert [result["n"] for result in results] == list(range(600))
    assert len({result["core"] for result in results}) == cores
    assert max(result["under_way"] for result in results) <= box.concurrency // cores
