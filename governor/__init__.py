"""Which operating point to run at."""

from governor.choice import GOVERNORS, choose_policy
from governor.ema import Ema
from governor.fixed import Fixed, Max
from governor.linux import Ondemand, Schedutil
from governor.paper import Paper, PaperDfs
from governor.policy import Decision, GovernorError, Observation, Policy
from governor.target import Target

__all__ = [
    "GOVERNORS",
    "Decision",
    "Ema",
    "Fixed",
    "GovernorError",
    "Max",
    "Observation",
    "Ondemand",
    "Paper",
    "PaperDfs",
    "Policy",
    "Schedutil",
    "Target",
    "choose_policy",
]
