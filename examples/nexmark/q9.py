"""Winning bids: each auction with its highest bid, when it expires."""

from datetime import datetime, timedelta

import snet

INPUTS = ["auction", "bid"]


def on_event(auction, event, timers):
    if event["source"] == "auction":
        # A bid at the very moment of expiry still counts.
        timers.at(datetime.fromisoformat(event["expires"]) + timedelta(milliseconds=1))
        item = {"id": event["id"], "itemName": event["itemName"], "seller": event["seller"]}
        return item | {"category": event["category"], "expires": event["expires"]}, None
    if auction and event["price"] > auction.get("price", 0):
        auction |= {"bidder": event["bidder"], "price": event["price"], "bid_dateTime": event["dateTime"]}
    return auction, None


def on_expiry(auction, timer, timers):
    return None, auction if "price" in auction else None


def auction_of(event):
    return event["id"] if event["source"] == "auction" else event["auction"]


net = snet.process(on_event, auction_of, on_timer=on_expiry, time="dateTime")
