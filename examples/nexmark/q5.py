"""Hot items: the auctions with the most bids in the last ten seconds, every two seconds."""

import snet
from examples.nexmark.parts import all_with_highest

counts = snet.window(snet.sliding("10s", every="2s"), "auction", time="dateTime", num=snet.count())
hottest = snet.window("2s", time="end", items=all_with_highest("num"))
net = (
    counts >> hottest >> snet.flat_map(lambda window: window["items"]) >> snet.select("auction", "num", "end")
)
