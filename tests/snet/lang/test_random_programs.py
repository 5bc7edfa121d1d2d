import pytest

import lpel
import snet
from tests.snet.lang import random_programs, reference

SEED = dict(reference.SEED)
BOXES = {"seed": lambda: SEED}


# In 623 the brackets of `a .. (b .. c)` decide a route.
@pytest.mark.parametrize("seed", [*range(60), 623])
def test_every_cut_and_lane_count_gives_what_the_reference_gives(write, seed):
    text, records, expected = random_programs.case(seed)
    net = snet.load(write(text), boxes=BOXES)

    for options in ({}, {"fuse": False}, {"chip": "scc-island"}, {"chip": "scc-island", "fuse": False}):
        assert list(lpel.stream(net, records, inline=True, **options)) == expected, (text, options)


@pytest.mark.parametrize("seed", range(1000, 1012))
def test_ray_gives_what_the_reference_gives(session, write, seed):
    text, records, expected = random_programs.case(seed)

    assert list(session.submit(snet.load(write(text), boxes=BOXES), records)) == expected, text
