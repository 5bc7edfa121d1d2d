"""The boxes of image_filter.snet: a median filter, which removes noise and keeps edges.

grace_hopper.jpg is a US Navy photograph in the public domain, taken from matplotlib's sample data.
"""

from itertools import pairwise

import numpy as np
from PIL import Image
from scipy.ndimage import median_filter

RADIUS = 2


def read(source):
    with Image.open(source) as image:
        return {"picture": np.asarray(image.convert("RGB"))}


def cut(picture, strips):
    if strips < 1:
        raise ValueError(f"<strips> must be at least 1, not {strips}")
    yield {"canvas": np.empty_like(picture), "<missing>": strips}
    for top, bottom in pairwise(len(picture) * number // strips for number in range(strips + 1)):
        # A pixel depends on its neighbours, so a strip takes along the rows around its own.
        start = max(top - RADIUS, 0)
        own_rows = (top - start, bottom - start)
        yield {"strip": picture[start : bottom + RADIUS], "rows": own_rows, "<top>": top}


def smooth(strip, rows):
    return {"piece": median_filter(strip, size=2 * RADIUS + 1, axes=(0, 1))[slice(*rows)]}


def paste(canvas, missing, piece, top):
    canvas[top : top + len(piece)] = piece
    return {"canvas": canvas, "<missing>": missing - 1} if missing > 1 else {"picture": canvas}


def write(picture, target):
    Image.fromarray(picture).save(target)
    return {}
