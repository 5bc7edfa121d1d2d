"""What several queries share."""

import snet

PRICE_RANKS = {
    "total": None,
    "rank1": lambda bid: bid["price"] < 10_000,
    "rank2": lambda bid: 10_000 <= bid["price"] < 1_000_000,
    "rank3": lambda bid: bid["price"] >= 1_000_000,
}
BID_COUNTS = {f"{rank}_bids": snet.count(where=test) for rank, test in PRICE_RANKS.items()}
DISTINCT_COUNTS = {
    f"{rank}_{label}s": snet.distinct(label, where=test)
    for label in ("bidder", "auction")
    for rank, test in PRICE_RANKS.items()
}
