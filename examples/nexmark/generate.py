"""A seeded auction site. Of every 50 events one is a new person, three are auctions and 46 are bids.

python -m examples.nexmark.generate FOLDER --events 100000
"""

import argparse
import json
import random
from contextlib import ExitStack
from datetime import datetime, timedelta
from pathlib import Path

START = datetime(2025, 7, 14, 23, 59, 30)
TOWNS = {"Salem": "OR", "Boise": "ID", "Fresno": "CA", "Tacoma": "WA", "Yuma": "AZ", "Casper": "WY"}
CHANNELS = ["Apple", "Google", "Facebook", "Baidu"]


def events(count, rate, seed=0):
    """Pairs of a kind and a record, in the order of time. `rate` is in events a second."""
    chance, people, auctions = random.Random(seed), 0, 0

    def text(least, most):
        return chance.randbytes(chance.randint(least, most) // 2).hex()

    def time(number):
        return (START + timedelta(seconds=number / rate)).isoformat(timespec="milliseconds")

    def price():
        return round(100 * 10 ** chance.uniform(0, 6))

    def recent(made, span, hot_share):
        """An id among the latest, and often the same one."""
        if chance.random() < hot_share:
            return 1000 + (made - 1) // span * span
        return 1000 + chance.randrange(max(made - span, 0), made)

    for number in range(count):
        if number % 50 == 0:
            people, town = people + 1, chance.choice(list(TOWNS))
            kind, record = "person", {"id": 999 + people, "name": f"person {people}", "city": town}
            record |= {"state": TOWNS[town], "emailAddress": f"{text(6, 12)}@example.com"}
        elif number % 50 <= 3:
            auctions, first = auctions + 1, price()
            kind, record = "auction", {"id": 999 + auctions, "itemName": f"item {auctions}"}
            record |= {"initialBid": first, "reserve": first + price(), "seller": recent(people, 100, 0.75)}
            record |= {
                "category": chance.randint(10, 14),
                "expires": time(number + chance.randint(100, 3300)),
            }
        else:
            channel = (
                chance.choice(CHANNELS) if chance.random() < 0.5 else f"channel-{chance.randrange(10_000)}"
            )
            query = f"&channel_id={chance.randrange(10_000)}" if chance.random() < 0.9 else ""
            url = f"https://example.com/{text(4, 6)}/{text(4, 6)}/{text(4, 6)}/item.htm?query=1{query}"
            kind, record = (
                "bid",
                {"auction": recent(auctions, 100, 0.5), "bidder": recent(people, 1000, 0.75)},
            )
            record |= {"price": price(), "channel": channel, "url": url}
        yield kind, record | {"dateTime": time(number), "extra": text(20, 50)}


def write(folder, count, rate=1000, seed=0):
    """Makes person.jsonl, auction.jsonl and bid.jsonl."""
    Path(folder).mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        kinds = ("person", "auction", "bid")
        files = {kind: stack.enter_context(Path(folder, f"{kind}.jsonl").open("w")) for kind in kinds}
        for kind, record in events(count, rate, seed):
            print(json.dumps(record, separators=(",", ":")), file=files[kind])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    parser.add_argument("--events", type=int, default=100_000)
    parser.add_argument("--rate", type=float, default=1000, help="events for each second of event time")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    write(arguments.folder, arguments.events, arguments.rate, arguments.seed)
