"""Turns what a user asked for into a policy."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable

from governor.ema import Ema
from governor.fixed import Max, Untouched
from governor.paper import Paper, PaperDfs
from governor.policy import GovernorError, Policy
from hwmodel import Chip

GOVERNORS: dict[str, Callable[[], Policy]] = {"ema": Ema, "max": Max, "paper": Paper, "paper-dfs": PaperDfs}

GovernorLike = str | Policy | type[Policy] | None


def choose_policy(asked: GovernorLike, chip: Chip) -> Policy:
    """A fresh policy for one instance. None asks for the default."""
    if asked is None:
        return Ema() if chip.emulated else Untouched()
    policy = _make(asked)
    if not chip.emulated:
        raise GovernorError(
            f"the governor {policy.name!r} cannot act on the chip 'host', whose frequency is left alone. "
            "Choose an emulated chip, such as 'scc-island', or leave the governor out."
        )
    if not 0.001 <= policy.period < math.inf:
        raise GovernorError(f"the period of {policy.name!r} is {policy.period!r}; it must be 0.001 s or more")
    return policy


def _make(asked: str | Policy | type[Policy]) -> Policy:
    if isinstance(asked, str):
        if asked not in GOVERNORS:
            raise GovernorError(f"unknown governor {asked!r}. Choose one of {', '.join(GOVERNORS)}.")
        return GOVERNORS[asked]()
    if isinstance(asked, type) and issubclass(asked, Policy):
        return asked()
    if isinstance(asked, Policy):
        return copy.deepcopy(asked)
    raise GovernorError(f"a governor is a name or a governor.Policy, not {asked!r}")
