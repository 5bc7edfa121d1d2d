"""How many values lie between each whole number and the next. Such keys index an array directly.

lpel run examples/mapreduce/histogram.py --input examples/data/greenhouse.csv
"""

import numpy as np

import snet


@snet.box(columns=True, types={"value": float})
def to_bin(value):
    is_known = np.isfinite(value)
    return is_known, {"bin": np.floor(np.where(is_known, value, 0)).astype(int)}


net = to_bin >> snet.fold("bin", n=snet.count())
