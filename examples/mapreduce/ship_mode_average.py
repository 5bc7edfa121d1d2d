"""The average revenue of a TPC-H line item, for each way of shipping it.

tpchgen-cli csv --scale-factor 0.1 --tables lineitem
lpel run examples/mapreduce/ship_mode_average.py --input lineitem.csv
"""

import snet


@snet.box(columns=True, types={"l_extendedprice": float, "l_discount": float})
def revenue(l_extendedprice, l_discount):
    return {"revenue": l_extendedprice * (1 - l_discount)}


net = revenue >> snet.fold("l_shipmode", items=snet.count(), average=snet.mean("revenue"))
