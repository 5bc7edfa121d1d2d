"""Local item suggestion: who in three states is selling in one category."""

import snet

INPUTS = ["person", "auction"]


def is_wanted(event):
    return event["state"] in ("OR", "ID", "CA") if event["source"] == "person" else event["category"] == 10


def suggestion(pair):
    person = pair["person"]
    return {
        "name": person["name"],
        "city": person["city"],
        "state": person["state"],
        "id": pair["auction"]["id"],
    }


sellers = snet.join("auction", "person", key={"auction": "seller", "person": "id"})
net = snet.where(is_wanted) >> sellers >> snet.map(suggestion)
