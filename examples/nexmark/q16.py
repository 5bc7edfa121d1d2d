"""Channel statistics: the same for each channel, with the minute of its last bid."""

import snet
from examples.nexmark.parts import BID_COUNTS, DISTINCT_COUNTS

minute = snet.last(lambda bid: bid["dateTime"][11:16])
net = snet.window("1d", "channel", time="dateTime", minute=minute, **BID_COUNTS, **DISTINCT_COUNTS)
