"""Highest bid: of each ten seconds."""

import snet

highest = snet.window("10s", time="dateTime", bids=snet.top(1, by="price", ties=True))
net = (
    highest
    >> snet.flat_map(lambda window: window["bids"])
    >> snet.select("auction", "price", "bidder", "dateTime", "extra")
)
