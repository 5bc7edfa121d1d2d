"""The governors that can be asked for by name."""

from __future__ import annotations

from collections.abc import Callable

from governor.deadline import Deadline
from governor.ema import Ema
from governor.fixed import Max
from governor.linux import Ondemand, Schedutil
from governor.paper import Paper, PaperDfs
from governor.policy import Policy
from governor.slots import Slots
from governor.target import Target

GOVERNORS: dict[str, Callable[..., Policy]] = {
    "max": Max,
    "ondemand": Ondemand,
    "schedutil": Schedutil,
    "paper-dfs": PaperDfs,
    "paper": Paper,
    "ema": Ema,
    "target": Target,
    "slots": Slots,
    "deadline": Deadline,
}
