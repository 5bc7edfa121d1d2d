"""User sessions: how many bids each bidder made without a pause of ten seconds."""

import snet

net = snet.window(snet.session("10s"), "bidder", time="dateTime", bid_count=snet.count())
