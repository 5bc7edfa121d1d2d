"""Which operating point to run at."""

from governor.choice import GOVERNORS, choose_policy
from governor.ema import Ema
from governor.fixed import Fixed, Max
from governor.paper import Paper, PaperDfs
from governor.policy import Decision, GovernorError, Observation, Policy

__all__ = [
    "GOVERNORS",
    "Decision",
    "Ema",
    "Fixed",
    "GovernorError",
    "Max",
    "Observation",
    "Paper",
    "PaperDfs",
    "Policy",
    "choose_policy",
]
