"""Top ten: each auction's highest bids, with their ranks."""

import snet


def ranked(auction):
    return [bid | {"rank_number": rank} for rank, bid in enumerate(auction["bids"], 1)]


net = snet.fold("auction", bids=snet.top(10, by="price")) >> snet.flat_map(ranked)
