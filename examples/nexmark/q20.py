"""Expand bids: those in one category, each with its auction."""

import snet

INPUTS = ["auction", "bid"]


def expanded(pair):
    bid = pair["bid"]
    auction = pair["auction"]
    return {
        "auction": bid["auction"],
        "bidder": bid["bidder"],
        "price": bid["price"],
        "dateTime": bid["dateTime"],
        "itemName": auction["itemName"],
        "seller": auction["seller"],
        "category": auction["category"],
        "expires": auction["expires"],
    }


in_category = snet.where(lambda event: event["source"] == "bid" or event["category"] == 10)
net = (
    in_category >> snet.join("bid", "auction", key={"bid": "auction", "auction": "id"}) >> snet.map(expanded)
)
