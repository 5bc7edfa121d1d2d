"""Bounded side input: every bid, with the row that a fixed table has for its auction."""

import snet

SIDE_INPUT = [{"slot": slot, "value": str(slot)} for slot in range(10_000)]


@snet.box
def slot(auction):
    return {"slot": auction % 10_000}


net = (
    slot >> snet.lookup(SIDE_INPUT, "slot") >> snet.select("auction", "bidder", "price", "dateTime", "value")
)
