"""The queries in Bytewax, with msgspec for JSON. On a large input, two processes each read a shard.

python -m benchmarks.nexmark.with_bytewax QUERY FOLDER OUTPUT

Its windows are several times slower than its folds, so these programs fold by key and window, and give their
results when the input ends. It has no partitioned sink (q10). A fold cannot close by the wall clock (q12).
"""

import contextlib
import os
import re
import sys
import time
from collections import Counter, defaultdict
from datetime import datetime, timedelta
from itertools import pairwise
from pathlib import Path

import bytewax.operators as op
import msgspec
from bytewax.connectors.files import DirSource
from bytewax.dataflow import Dataflow
from bytewax.outputs import DynamicSink, StatelessSinkPartition
from bytewax.testing import cluster_main, run_main

from benchmarks.nexmark.schema import SIDE_INPUT

# Below this, a second process costs more time than it saves.
LARGE_BYTES = 20_000_000
TEN_SECONDS, TWO_SECONDS = timedelta(seconds=10), timedelta(seconds=2)
flow, numbers = Dataflow("nexmark"), iter(range(100))
decoder, encoder = msgspec.json.Decoder(), msgspec.json.Encoder()


class Lines(DynamicSink, StatelessSinkPartition):
    def __init__(self, file):
        self._file = file

    def build(self, step_id, worker_index, worker_count):
        return self

    def write_batch(self, items):
        self._file.write(encoder.encode_lines(items))


def step(operator, *arguments):
    return operator(f"step{next(numbers)}", *arguments)


def each(stream, function):
    """`function` takes a batch, which is Bytewax's quickest way."""
    return step(op.flat_map_batch, stream, function)


def read(kind):
    lines = step(op.input, flow, DirSource(Path(folder, "shards", kind), batch_size=1000))
    return each(lines, lambda batch: decoder.decode_lines("\n".join(batch)))


def grouped(pairs, results):
    """`pairs` are keys with values, and `results` is given each key with a list of its values."""
    groups = step(op.fold_final, pairs, list, lambda values, value: values.append(value) or values)
    return step(op.flat_map, groups, lambda group: results(*group))


def by(stream, key):
    return each(stream, lambda batch: [(key(record), record) for record in batch])


def joined(left, right, results):
    """Of two keyed streams. `results` is given the records of each that have one key."""

    def sides(key, values):
        return results(*([record for side, record in values if side == wanted] for wanted in (0, 1)))

    marked = [
        each(stream, lambda batch, side=side: [(key, (side, record)) for key, record in batch])
        for side, stream in enumerate((left, right))
    ]
    return grouped(step(op.merge, *marked), sides)


def pick(record, labels):
    return {label: record[label] for label in labels}


def highest(records, label):
    most = max(record[label] for record in records)
    return [record for record in records if record[label] == most]


def rank(bid):
    return "rank1" if bid["price"] < 10**4 else "rank2" if bid["price"] < 10**6 else "rank3"


def daily(bids, distinct=()):
    start, ranks = datetime.fromisoformat(bids[0]["dateTime"][:10]), defaultdict(list, total=bids)
    for bid in bids:
        ranks[rank(bid)].append(bid)
    result = {"start": start, "end": start + timedelta(days=1)}
    for name in ("total", "rank1", "rank2", "rank3"):
        result[f"{name}_bids"] = len(ranks[name])
        result |= {f"{name}_{label}s": len({bid[label] for bid in ranks[name]}) for label in distinct}
    return result


def q0():
    labels = ("auction", "bidder", "price", "dateTime", "extra")
    return each(read("bid"), lambda bids: [pick(bid, labels) for bid in bids])


def q1():
    return each(q0(), lambda bids: [bid | {"price": 0.908 * bid["price"]} for bid in bids])


def q2():
    labels = ("auction", "price")
    return each(read("bid"), lambda bids: [pick(bid, labels) for bid in bids if bid["auction"] % 123 == 0])


def q3():
    people = each(
        read("person"), lambda all: [(str(p["id"]), p) for p in all if p["state"] in ("OR", "ID", "CA")]
    )
    auctions = each(read("auction"), lambda all: [(str(a["seller"]), a) for a in all if a["category"] == 10])
    labels = ("name", "city", "state")
    return joined(
        people, auctions, lambda ps, aus: [pick(p, labels) | {"id": a["id"]} for p in ps for a in aus]
    )


def q4():
    def average(category, sales):
        return [{"category": int(category), "average": sum(sale["price"] for sale in sales) / len(sales)}]

    return grouped(by(q9(), lambda sale: str(sale["category"])), average)


def q5():
    def in_windows(bids):
        panes = Counter((bid["dateTime"][:18], int(bid["dateTime"][18]) // 2, bid["auction"]) for bid in bids)
        for (tens, pane, auction), count in panes.items():
            start = datetime.fromisoformat(f"{tens}{2 * pane}")
            yield from (((start + n * TWO_SECONDS).isoformat(), (auction, count)) for n in range(1, 6))

    def hottest(end, counts):
        totals = Counter()
        for auction, count in counts:
            totals[auction] += count
        return highest([{"auction": key, "num": num, "end": end} for key, num in totals.items()], "num")

    return grouped(each(read("bid"), in_windows), hottest)


def q6():
    def averages(seller, sales):
        prices = [sale["price"] for sale in sorted(sales, key=lambda sale: (sale["expires"], sale["id"]))]
        lasts = (prices[max(n - 9, 0) : n + 1] for n in range(len(prices)))
        return [{"seller": int(seller), "average": sum(last) / len(last)} for last in lasts]

    return grouped(by(q9(), lambda sale: str(sale["seller"])), averages)


def q7():
    return grouped(by(q0(), lambda bid: bid["dateTime"][:18]), lambda _, bids: highest(bids, "price"))


def q8():
    def new(people, auctions):
        return [pick(p, ("id", "name")) | {"start": p["dateTime"][:18] + "0"} for p in people if auctions]

    people = by(read("person"), lambda person: f"{person['id']} {person['dateTime'][:18]}")
    return joined(people, by(read("auction"), lambda a: f"{a['seller']} {a['dateTime'][:18]}"), new)


def q9():
    def winners(auctions, bids):
        for auction in auctions:
            if offers := [
                bid for bid in bids if auction["dateTime"] <= bid["dateTime"] <= auction["expires"]
            ]:
                bid = min(highest(offers, "price"), key=lambda bid: bid["dateTime"])
                sale = pick(bid, ("bidder", "price")) | {"bid_dateTime": bid["dateTime"]}
                yield pick(auction, ("id", "itemName", "seller", "category", "expires")) | sale

    auctions = by(read("auction"), lambda auction: str(auction["id"]))
    return joined(auctions, by(read("bid"), lambda bid: str(bid["auction"])), winners)


def q11():
    def sessions(bidder, texts):
        times = sorted(map(datetime.fromisoformat, texts))
        gaps = [n for n in range(1, len(times)) if times[n] - times[n - 1] >= TEN_SECONDS]
        for first, after in pairwise([0, *gaps, len(times)]):
            span = {"start": times[first], "end": times[after - 1] + TEN_SECONDS}
            yield {"bidder": int(bidder), **span, "bid_count": after - first}

    return grouped(
        each(read("bid"), lambda bids: [(str(b["bidder"]), b["dateTime"]) for b in bids]), sessions
    )


def q13():
    values, labels = [row["value"] for row in SIDE_INPUT], ("auction", "bidder", "price", "dateTime")
    return each(
        read("bid"), lambda bids: [pick(b, labels) | {"value": values[b["auction"] % 10_000]} for b in bids]
    )


def q14():
    def calculated(bids):
        for bid in bids:
            if 1e6 < (euros := 0.908 * bid["price"]) < 5e7:
                hour = int(bid["dateTime"][11:13])
                kind = "dayTime" if 8 <= hour <= 18 else "otherTime" if hour in (7, 19) else "nightTime"
                more = {"price": euros, "bidTimeType": kind, "c_counts": bid["extra"].count("c")}
                yield pick(bid, ("auction", "bidder", "dateTime", "extra")) | more

    return each(read("bid"), calculated)


def q15():
    days = by(read("bid"), lambda bid: bid["dateTime"][:10])
    return grouped(days, lambda _, bids: [daily(bids, ("bidder", "auction"))])


def q16():
    def statistics(_, bids):
        more = {"channel": bids[0]["channel"], "minute": max(bid["dateTime"] for bid in bids)[11:16]}
        return [daily(bids, ("bidder", "auction")) | more]

    return grouped(by(read("bid"), lambda bid: bid["dateTime"][:10] + bid["channel"]), statistics)


def q17():
    def statistics(_, bids):
        prices = [bid["price"] for bid in bids]
        more = {"min_price": min(prices), "max_price": max(prices), "sum_price": sum(prices)}
        return [daily(bids) | more | {"auction": bids[0]["auction"], "avg_price": sum(prices) / len(prices)}]

    return grouped(by(read("bid"), lambda bid: f"{bid['dateTime'][:10]} {bid['auction']}"), statistics)


def q18():
    pairs = by(read("bid"), lambda bid: f"{bid['bidder']} {bid['auction']}")
    lasts = step(op.reduce_final, pairs, lambda a, b: a if a["dateTime"] > b["dateTime"] else b)
    return each(lasts, lambda batch: [bid for _, bid in batch])


def q19():
    def top(_, bids):
        best = sorted(bids, key=lambda bid: (-bid["price"], bid["dateTime"]))[:10]
        return [bid | {"rank_number": number} for number, bid in enumerate(best, 1)]

    return grouped(by(read("bid"), lambda bid: str(bid["auction"])), top)


def q20():
    def expanded(auctions, bids):
        details = [pick(auction, ("itemName", "seller", "category", "expires")) for auction in auctions]
        return [
            pick(bid, ("auction", "bidder", "price", "dateTime")) | more for more in details for bid in bids
        ]

    auctions = each(read("auction"), lambda all: [(str(a["id"]), a) for a in all if a["category"] == 10])
    return joined(auctions, by(read("bid"), lambda bid: str(bid["auction"])), expanded)


def q21():
    known = {"apple": "0", "google": "1", "facebook": "2", "baidu": "3"}
    in_url = re.compile(r"(?:&|^)channel_id=([^&]*)")

    def identified(bids):
        for bid in bids:
            if id := known.get(bid["channel"].lower()) or ((found := in_url.search(bid["url"])) and found[1]):
                yield pick(bid, ("auction", "bidder", "price", "channel")) | {"channel_id": id}

    return each(read("bid"), identified)


def q22():
    def split(bids):
        for bid in bids:
            directories = zip(("dir1", "dir2", "dir3"), bid["url"].split("/")[3:], strict=False)
            yield pick(bid, ("auction", "bidder", "price", "channel")) | dict(directories)

    return each(read("bid"), split)


if __name__ == "__main__":
    name, folder, output = sys.argv[1:]
    is_large = os.path.getsize(f"{folder}/bid.jsonl") > LARGE_BYTES
    os.mkdir(output)
    process = int(is_large and not os.fork())
    with open(f"{output}/{process}.jsonl", "wb") as file:
        op.output("out", globals()[name](), Lines(file))
        if is_large:
            # A process that finds an earlier one not yet listening sleeps for a second.
            time.sleep(0.02 * process)
            cluster_main(flow, ["127.0.0.1:2101", "127.0.0.1:2102"], process)
        else:
            run_main(flow)
    with contextlib.suppress(ChildProcessError):
        os.wait()
