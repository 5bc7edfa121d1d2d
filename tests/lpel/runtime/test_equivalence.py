import random

import pytest

import lpel
from tests.random_nets import random_net, random_records


@pytest.mark.parametrize("state", [False, True], ids=["stateless", "stateful"])
@pytest.mark.parametrize("seed", range(1000, 1025))
def test_cores_inline_fused_and_unfused_all_equal_plain_python(each_engine, seed, state):
    net, oracle = random_net(seed, state)
    records = random_records(random.Random(seed), 300)
    expected = oracle(records)

    for fuse in (True, False):
        assert list(each_engine.submit(net, iter(records), fuse=fuse)) == expected
        assert list(lpel.stream(net, records, fuse=fuse, inline=True)) == expected
