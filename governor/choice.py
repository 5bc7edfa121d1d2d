"""Turns what a user asked for into a policy."""

from __future__ import annotations

import copy
from collections.abc import Callable

from governor.fixed import Untouched
from governor.policy import GovernorError, Policy, checked_period
from hwmodel import Chip

# These are of use only to a job with a deadline.
FOR_DEADLINES = ("slots", "deadline")

GovernorLike = str | Policy | type[Policy] | None


def choose_policy(asked: GovernorLike, chip: Chip) -> Policy:
    """A fresh policy for one instance. None asks for the default."""
    if asked is None and not chip.is_governed:
        return Untouched()
    if asked is None:
        from governor.deadline import Default

        return Default()
    policy = _make(asked)
    if not chip.is_governed:
        raise GovernorError(
            f"the governor {policy.name!r} cannot act on the chip 'host', whose frequency is left alone. "
            "Add control=True (--control), or choose an emulated chip, such as 'scc-island'."
        )
    checked_period(policy)
    return policy


def _make(asked: str | Policy | type[Policy]) -> Policy:
    if isinstance(asked, str):
        return _named(asked)
    if isinstance(asked, type) and issubclass(asked, Policy):
        return _built(asked.__name__, asked, {})
    if isinstance(asked, Policy):
        return copy.deepcopy(asked)
    raise GovernorError(f"a governor is a name or a governor.Policy, not {asked!r}")


def _named(asked: str) -> Policy:
    """A name, and then any of its parameters: "ema,overload_threshold=0.1,period=0.2"."""
    from governor.built_in import GOVERNORS

    name, *settings = (part.strip() for part in asked.split(","))
    if name not in GOVERNORS:
        raise GovernorError(f"unknown governor {name!r}. Choose one of {', '.join(sorted(GOVERNORS))}.")
    parameters = {}
    for setting in settings:
        parameter, _, value = setting.partition("=")
        try:
            parameters[parameter.strip()] = float(value)
        except ValueError:
            raise GovernorError(f"in the governor {asked!r}, {setting!r} is not NAME=NUMBER") from None
    return _built(name, GOVERNORS[name], parameters)


def _built(name: str, make: Callable[..., Policy], parameters: dict[str, float]) -> Policy:
    try:
        return make(**parameters)
    except TypeError as error:
        raise GovernorError(f"cannot make the governor {name!r}: {error}") from None
