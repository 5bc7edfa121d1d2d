"""Expand bids: those in one category, each with its auction."""

import snet

INPUTS = ["auction", "bid"]


def expanded(pair):
    details = {label: pair["auction"][label] for label in ("itemName", "seller", "category", "expires")}
    return {label: pair["bid"][label] for label in ("auction", "bidder", "price", "dateTime")} | details


in_category = snet.where(lambda event: event["source"] == "bid" or event["category"] == 10)
net = (
    in_category >> snet.join("bid", "auction", key={"bid": "auction", "auction": "id"}) >> snet.map(expanded)
)
