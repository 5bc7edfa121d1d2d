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


def all_with_highest(label):
    """An aggregate: the records that have the highest value of this label, however many they are."""

    def add(best, record):
        if not best or record[label] > best[0][label]:
            return [record]
        return [*best, record] if record[label] == best[0][label] else best

    return snet.aggregate(add, list)
