"""Pass through: every bid."""

import snet

net = snet.select("auction", "bidder", "price", "dateTime", "extra")
