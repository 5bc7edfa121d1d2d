"""Hot items: the auctions with the most bids in the last ten seconds, every two seconds."""

import snet

counts = snet.window(snet.sliding("10s", every="2s"), "auction", time="dateTime", num=snet.count())
hottest = snet.window("2s", time="end", items=snet.top(1, by="num", ties=True))
net = (
    counts >> hottest >> snet.flat_map(lambda window: window["items"]) >> snet.select("auction", "num", "end")
)
