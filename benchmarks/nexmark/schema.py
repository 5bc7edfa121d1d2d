"""The labels of each kind of event, for the engines that must be told."""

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
