import random
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from scipy.ndimage import median_filter

import lpel
from lpel.cli.program import load_program
from snet.lang.check import check

EXAMPLES = Path(__file__).parents[3] / "examples"


def example(name):
    return load_program(f"{EXAMPLES / name}.snet", boxes=f"{EXAMPLES / name}_boxes.py")


@pytest.mark.parametrize("name", ["mergesort", "image_filter"])
def test_an_example_has_no_warnings(name):
    assert check(EXAMPLES / f"{name}.snet") == []


def test_mergesort_sorts_each_list():
    lists = [random.Random(size).choices(range(100), k=size) for size in (0, 1, 2, 7, 3000, 5)]

    outputs = list(lpel.stream(example("mergesort"), [{"items": items} for items in lists], inline=True))

    assert outputs == [{"sorted": sorted(items)} for items in lists]


def test_filtering_strips_equals_filtering_the_picture_whole(session, tmp_path):
    source = EXAMPLES / "grace_hopper.jpg"
    targets = {strips: str(tmp_path / f"{strips}.png") for strips in (7, 48)}
    records = [{"source": str(source), "target": path, "<strips>": n} for n, path in targets.items()]

    outputs = list(session.submit(example("image_filter"), records))

    assert outputs == [{"target": target} for target in targets.values()]
    whole = median_filter(np.asarray(Image.open(source)), size=(5, 5, 1))
    for target in targets.values():
        assert np.array_equal(np.asarray(Image.open(target)), whole)
