"""Average selling price by seller: of their last ten closed auctions."""

import snet
from examples.nexmark import q9

INPUTS = q9.INPUTS


def average(prices, sale):
    prices = [*prices[-9:], sale["price"]]
    return prices, {"seller": sale["seller"], "average": sum(prices) / len(prices)}


net = q9.net >> snet.stateful(average, "seller", initial=[])
