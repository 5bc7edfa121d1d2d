"""Currency conversion: every bid, in euros."""

import snet


@snet.box
def to_euros(price):
    return {"price": 0.908 * price}


net = to_euros >> snet.select("auction", "bidder", "price", "dateTime", "extra")
