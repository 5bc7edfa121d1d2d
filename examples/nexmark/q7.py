"""Highest bid: of each ten seconds."""

import snet
from examples.nexmark.parts import all_with_highest

highest = snet.window("10s", time="dateTime", bids=all_with_highest("price"))
net = (
    highest
    >> snet.flat_map(lambda window: window["bids"])
    >> snet.select("auction", "price", "bidder", "dateTime", "extra")
)
