"""Average price for a category: of the winning bids."""

import snet
from examples.nexmark import q9

INPUTS = q9.INPUTS

net = q9.net >> snet.fold("category", average=snet.mean("price"))
