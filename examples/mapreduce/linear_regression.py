"""The line that fits the points `x`, `y` best, from one pass over them.

lpel run examples/mapreduce/linear_regression.py --input points.csv
"""

import snet


@snet.box(columns=True, types={"x": float, "y": float})
def products(x, y):
    return {"xx": x * x, "xy": x * y}


@snet.box(drop=["x", "y", "xx", "xy"])
def solve(x, y, xx, xy):
    slope = (xy - x * y) / (xx - x * x)
    return {"slope": slope, "intercept": y - slope * x}


means = snet.fold(**{label: snet.mean(label) for label in ("x", "y", "xx", "xy")})
net = products >> means >> solve
