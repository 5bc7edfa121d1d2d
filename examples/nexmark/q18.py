"""Last bid: of each bidder on each auction."""

import snet

net = snet.fold(("bidder", "auction"), bid=snet.last(by="dateTime")) >> snet.map(lambda result: result["bid"])
