"""Selection: the bids on certain auctions."""

import snet

net = snet.where(lambda bid: bid["auction"] % 123 == 0) >> snet.select("auction", "price")
