"""Which operating point to run at."""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING

if (_found := find_spec("hwmodel")) and not _found.submodule_search_locations:
    raise ImportError(f"{_found.origin} has the name of RALPEL's package 'hwmodel'. Rename it.")

if TYPE_CHECKING:
    from governor.built_in import GOVERNORS
    from governor.choice import choose_policy
    from governor.deadline import Deadline
    from governor.ema import Ema
    from governor.fixed import Fixed, Max
    from governor.linux import Ondemand, Schedutil
    from governor.paper import Paper, PaperDfs
    from governor.policy import Decision, GovernorError, Observation, Placement, Policy
    from governor.slots import Slots
    from governor.target import Target
else:

    def __getattr__(name):
        for module, names in _NAMES.items():
            if name in names.split():
                globals()[name] = found = getattr(import_module(f"governor.{module}"), name)
                return found
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__


# Each name is imported when it is first used, so that a chip that is left alone loads no policy.
_NAMES = {
    "built_in": "GOVERNORS",
    "choice": "choose_policy",
    "deadline": "Deadline",
    "ema": "Ema",
    "fixed": "Fixed Max",
    "linux": "Ondemand Schedutil",
    "paper": "Paper PaperDfs",
    "policy": "Decision GovernorError Observation Placement Policy",
    "slots": "Slots",
    "target": "Target",
}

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
