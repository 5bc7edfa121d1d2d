"""Auction statistics: each auction's bids and prices, for each day."""

import snet
from examples.nexmark.parts import BID_COUNTS

net = snet.window(
    "1d",
    "auction",
    time="dateTime",
    **BID_COUNTS,
    min_price=snet.min("price"),
    max_price=snet.max("price"),
    avg_price=snet.mean("price"),
    sum_price=snet.sum("price"),
)
