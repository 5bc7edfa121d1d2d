"""Bidding statistics: each day's bids, bidders and auctions, by rank of price."""

import snet
from examples.nexmark.parts import BID_COUNTS, DISTINCT_COUNTS

net = snet.window("1d", time="dateTime", **BID_COUNTS, **DISTINCT_COUNTS)
