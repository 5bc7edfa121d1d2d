"""Which operating point to run at."""

from importlib.util import find_spec

if (_found := find_spec("hwmodel")) and not _found.submodule_search_locations:
    raise ImportError(f"{_found.origin} has the name of RALPEL's package 'hwmodel'. Rename it.")

from governor.choice import GOVERNORS, choose_policy
from governor.deadline import Deadline
from governor.ema import Ema
from governor.fixed import Fixed, Max
from governor.linux import Ondemand, Schedutil
from governor.paper import Paper, PaperDfs
from governor.policy import Decision, GovernorError, Observation, Placement, Policy
from governor.slots import Slots
from governor.target import Target

__all__ = [
    "GOVERNORS",
    "Deadline",
    "Decision",
    "Ema",
    "Fixed",
    "GovernorError",
    "Max",
    "Observation",
    "Ondemand",
    "Paper",
    "PaperDfs",
    "Placement",
    "Policy",
    "Schedutil",
    "Slots",
    "Target",
    "choose_policy",
]
