"""Calculation: bids in a range of prices, with the time of day and a function of our own."""

import snet


@snet.box(drop=["channel", "url"])
def calculate(price, dateTime, extra):
    euros = 0.908 * price
    if not 1_000_000 < euros < 50_000_000:
        return None
    hour = int(dateTime[11:13])
    kind = "dayTime" if 8 <= hour <= 18 else "nightTime" if hour <= 6 or hour >= 20 else "otherTime"
    return {"price": euros, "bidTimeType": kind, "c_counts": extra.count("c")}


net = calculate
