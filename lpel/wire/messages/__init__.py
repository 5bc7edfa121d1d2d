"""The protocol. Outside a lease, every message passes the conductor, and its base class says where to.

Times are seconds on the conductor's clock.
"""

# ruff: noqa: F403
from lpel.wire.messages.base import *
from lpel.wire.messages.cores import *
from lpel.wire.messages.depots import *
from lpel.wire.messages.energy import *
from lpel.wire.messages.errands import *
from lpel.wire.messages.firings import *
from lpel.wire.messages.instance import *
from lpel.wire.messages.jobs import *
from lpel.wire.messages.leases import *
from lpel.wire.messages.metrics import *
from lpel.wire.messages.nodes import *
from lpel.wire.messages.samples import *
from lpel.wire.messages.serving import *
from lpel.wire.messages.snapshots import *
from lpel.wire.messages.splits import *
from lpel.wire.messages.streams import *
