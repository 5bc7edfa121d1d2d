"""The queries in Pathway, on two threads. It reads only the labels that a query needs, in its static mode.

python -m benchmarks.nexmark.with_pathway QUERY FOLDER OUTPUT

It has no windows by the wall clock on a static input (q12) and no partitioned sink (q10). q6 and q19 would be
Python functions over whole groups.
"""

import os
import re
import sys
from datetime import timedelta

from benchmarks.nexmark.schema import LABELS

os.environ["PATHWAY_THREADS"] = "2"

import pathway as pw
from pathway import reducers, this

TEN_SECONDS, DAY = timedelta(seconds=10), timedelta(days=1)
SPAN = {"start": this._pw_window_start, "end": this._pw_window_end}
RANKS = {"rank1": this.price < 10**4, "rank2": (this.price >= 10**4) & (this.price < 10**6)}
RANKS["rank3"] = this.price >= 10**6
BID = "auction bidder price channel url dateTime extra"


def read(kind, labels):
    """`id` is Pathway's own, so ours is read as `number`."""
    types = LABELS.get(kind, {"slot": int, "value": str})
    columns = {
        "number" if label == "id" else label: pw.column_definition(dtype=types[label])
        for label in labels.split()
    }
    paths = {"number": "/id"} if "number" in columns else None
    schema = pw.schema_builder(columns)
    return pw.io.jsonlines.read(
        f"{folder}/{kind}.jsonl", schema=schema, mode="static", json_field_paths=paths
    )


def windows(table, window, key=None):
    timed = table.with_columns(at=this.dateTime.dt.strptime("%Y-%m-%dT%H:%M:%S%.3f"))
    return timed.windowby(timed.at, window=window, instance=key and timed[key])


def winners():
    auctions = read("auction", "id itemName seller category expires dateTime")
    bids = read("bid", "auction bidder price dateTime")
    offers = bids.join(auctions, bids.auction == auctions.number).select(
        *auctions, bids.bidder, bids.price, bid_dateTime=bids.dateTime
    )
    offers = offers.filter((this.bid_dateTime >= this.dateTime) & (this.bid_dateTime <= this.expires))
    order = pw.make_tuple(-this.price, this.bid_dateTime)
    return offers.ix(offers.groupby(this.number).reduce(best=reducers.argmin(order)).best)


def bid_counts():
    counts = {f"{rank}_bids": reducers.sum(pw.cast(int, test)) for rank, test in RANKS.items()}
    return {"total_bids": reducers.count(), **counts}


def distinct_counts():
    """`None` stands for the bids of other ranks, and is not counted."""
    counts = {}
    for label in ("bidder", "auction"):
        counts[f"total_{label}s"] = reducers.count_distinct(this[label])
        for rank, test in RANKS.items():
            others = reducers.max(pw.cast(int, ~test))
            counts[f"{rank}_{label}s"] = reducers.count_distinct(pw.if_else(test, this[label], None)) - others
    return counts


def q0():
    return read("bid", "auction bidder price dateTime extra")


def q1():
    return q0().with_columns(price=0.908 * this.price)


def q2():
    return read("bid", "auction price").filter(this.auction % 123 == 0)


def q3():
    auctions = read("auction", "id seller category").filter(this.category == 10)
    people = read("person", "id name city state")
    people = people.filter((this.state == "OR") | (this.state == "ID") | (this.state == "CA"))
    pairs = auctions.join(people, auctions.seller == people.number)
    return pairs.select(people["name"], people.city, people.state, auctions.number)


def q4():
    return winners().groupby(this.category).reduce(this.category, average=reducers.avg(this.price))


def q5():
    sliding = pw.temporal.sliding(hop=timedelta(seconds=2), duration=TEN_SECONDS)
    counts = windows(read("bid", "auction dateTime"), sliding, "auction").reduce(
        auction=this._pw_instance, num=reducers.count(), end=this._pw_window_end
    )
    most = counts.groupby(this.end).reduce(this.end, num=reducers.max(this.num))
    return counts.join(most, counts.end == most.end, counts.num == most.num).select(*counts)


def q7():
    bids = q0().with_columns(pane=this.dateTime.str.slice(0, 18))
    most = bids.groupby(this.pane).reduce(this.pane, price=reducers.max(this.price))
    return bids.join(most, bids.pane == most.pane, bids.price == most.price).select(*pw.left).without("pane")


def q8():
    start = this.dateTime.str.slice(0, 18) + "0"
    people = read("person", "id name dateTime").with_columns(start=start)
    sellers = read("auction", "seller dateTime").with_columns(start=start)
    sellers = sellers.groupby(this.seller, this.start).reduce(this.seller, this.start)
    pairs = people.join(sellers, people.number == sellers.seller, people.start == sellers.start)
    return pairs.select(people.number, people["name"], people.start)


def q9():
    return winners().without("dateTime")


def q11():
    sessions = windows(read("bid", "bidder dateTime"), pw.temporal.session(max_gap=TEN_SECONDS), "bidder")
    span = SPAN | {"end": this._pw_window_end + TEN_SECONDS}
    return sessions.reduce(bidder=this._pw_instance, bid_count=reducers.count(), **span)


def q13():
    bids, side = read("bid", "auction bidder price dateTime"), read("side", "slot value")
    bids = bids.with_columns(slot=this.auction % 10_000)
    return bids.join(side, bids.slot == side.slot).select(*pw.left.without("slot"), side.value)


def q14():
    hour = this.dateTime.str.slice(11, 13).str.parse_int()
    rest = pw.if_else((hour == 7) | (hour == 19), "otherTime", "nightTime")
    return (
        q1()
        .filter((this.price > 1e6) & (this.price < 5e7))
        .with_columns(
            bidTimeType=pw.if_else((hour >= 8) & (hour <= 18), "dayTime", rest),
            c_counts=this.extra.str.count("c"),
        )
    )


def q15():
    days = windows(read("bid", "auction bidder price dateTime"), pw.temporal.tumbling(DAY))
    return days.reduce(**SPAN, **bid_counts(), **distinct_counts())


def q16():
    days = windows(read("bid", "auction bidder price channel dateTime"), pw.temporal.tumbling(DAY), "channel")
    minute = reducers.max(this.dateTime.str.slice(11, 16))
    return days.reduce(channel=this._pw_instance, minute=minute, **SPAN, **bid_counts(), **distinct_counts())


def q17():
    days = windows(read("bid", "auction price dateTime"), pw.temporal.tumbling(DAY), "auction")
    prices = {f"{name}_price": getattr(reducers, name)(this.price) for name in ("min", "max", "avg", "sum")}
    return days.reduce(auction=this._pw_instance, **SPAN, **bid_counts(), **prices)


def q18():
    bids = read("bid", BID)
    return bids.ix(bids.groupby(this.bidder, this.auction).reduce(last=reducers.argmax(this.dateTime)).last)


def q20():
    auctions = read("auction", "id itemName seller category expires").filter(this.category == 10)
    bids = read("bid", "auction bidder price dateTime")
    return bids.join(auctions, bids.auction == auctions.number).select(*bids, *pw.right.without("number"))


def q21():
    known = {"apple": "0", "google": "1", "facebook": "2", "baidu": "3"}
    in_url = re.compile(r"(?:&|^)channel_id=([^&]*)")

    def identify(channel: str, url: str) -> str | None:
        return known.get(channel.lower()) or ((found := in_url.search(url)) and found[1])

    bids = read("bid", "auction bidder price channel url")
    bids = bids.with_columns(channel_id=pw.apply(identify, this.channel, this.url))
    return bids.filter(this.channel_id.is_not_none()).without("url")


def q22():
    bids = read("bid", "auction bidder price channel url")
    bids = bids.with_columns(url=pw.apply_with_type(lambda url: url.split("/"), list[str], this.url))
    return bids.with_columns(**{f"dir{n}": this.url[n + 2] for n in (1, 2, 3)}).without("url")


if __name__ == "__main__":
    name, folder, output = sys.argv[1:]
    pw.io.jsonlines.write(globals()[name](), output)
    pw.run(monitoring_level=pw.MonitoringLevel.NONE)
