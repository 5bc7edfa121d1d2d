"""The labels of each kind of event, and what else the peers' queries share."""

_ALL = {"dateTime": str, "extra": str}
LABELS = {
    "person": {"id": int, "name": str, "city": str, "state": str, "emailAddress": str, **_ALL},
    "auction": {
        "id": int,
        "itemName": str,
        "initialBid": int,
        "reserve": int,
        "seller": int,
        "category": int,
        "expires": str,
        **_ALL,
    },
    "bid": {"auction": int, "bidder": int, "price": int, "channel": str, "url": str, **_ALL},
}
# The fixed table of q13.
SIDE_INPUT = [{"slot": slot, "value": str(slot)} for slot in range(10_000)]

# The columns of q15 to q17, in SQL.
_RANKS = {
    "total": "true",
    "rank1": "price < 10000",
    "rank2": "price >= 10000 and price < 1000000",
    "rank3": "price >= 1000000",
}
BIDS = ", ".join(f"count(*) filter (where {test}) {rank}_bids" for rank, test in _RANKS.items())
DISTINCT = ", ".join(
    f"count(distinct {label}) filter (where {test}) {rank}_{label}s"
    for label in ("bidder", "auction")
    for rank, test in _RANKS.items()
)
