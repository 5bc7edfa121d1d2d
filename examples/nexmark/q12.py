"""Processing-time windows: each bidder's bids in each ten seconds of the wall clock."""

import snet

net = snet.window("10s", "bidder", time=snet.ARRIVAL, bid_count=snet.count())
