"""Monitor new users: who joined and opened an auction within the same ten seconds."""

import snet

INPUTS = ["person", "auction"]

activity = snet.window(
    "10s",
    lambda event: event["id"] if event["source"] == "person" else event["seller"],
    time="dateTime",
    person=snet.first("name", where=lambda event: event["source"] == "person"),
    auctions=snet.count(where=lambda event: event["source"] == "auction"),
)
net = (
    activity
    >> snet.where(lambda seen: seen["person"] and seen["auctions"])
    >> snet.select("start", id="key", name="person")
)
