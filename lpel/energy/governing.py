"""The governor's side of the protocol: runs a policy, which may be a user's, and checks its answers."""

from __future__ import annotations

import copy
import traceback
from functools import lru_cache
from operator import index

from governor import Decision, GovernorError, Observation, Placement, Policy
from governor.policy import SHORTEST_PERIOD, checked_period
from hwmodel import ChipError
from lpel.wire.messages import Decided, GovernorFailed, Message, Observed
from lpel.wire.pickled import Pickled


class Governing:
    def __init__(self, policy: Policy) -> None:
        self._fresh = self._policy = policy

    def handle(self, message: Message) -> Message:
        assert isinstance(message, Observed)
        try:
            if message.is_first:
                self._policy = copy.deepcopy(self._fresh)
            return self._decide(message.observation)
        except GovernorError as error:
            return GovernorFailed(Pickled(error))
        except (Exception, SystemExit) as error:
            trace = "".join(traceback.format_exception(error, limit=-3)).rstrip()
            text = f"the governor {self._policy.name!r} raised {type(error).__name__}: {error}\n{trace}"
            return GovernorFailed(Pickled(GovernorError(text)))

    def _decide(self, pickled: Pickled) -> Decided:
        policy = self._policy
        observation: Observation = pickled.open()
        decision = policy.decide(observation)
        if not isinstance(decision, Decision) or not isinstance(decision.reason, str) or not decision.reason:
            raise GovernorError(
                f"the governor {policy.name!r} returned {decision!r}, not a Decision(mhz, reason)"
            )
        try:
            setting = None
            if decision.mhz is not None:
                setting = observation.chip.setting(decision.mhz, top_voltage=decision.top_voltage)
            signals = {str(name): float(value) for name, value in decision.signals.items()}
            finishes = {int(job): float(seconds) for job, seconds in decision.finishes.items()}
            placements = {
                int(job): _checked(placement, observation.chip.cores)
                for job, placement in decision.placements.items()
            }
            prompt = None if decision.prompt is None else max(SHORTEST_PERIOD, float(decision.prompt))
        except (ChipError, TypeError, ValueError, AttributeError) as error:
            raise GovernorError(f"the governor {policy.name!r} returned {decision!r}: {error}") from None
        return Decided(
            pickled,
            str(policy.name),
            None if setting is None or setting is observation.setting else Pickled(setting),
            decision.reason,
            signals,
            None if decision.warning is None else str(decision.warning),
            float(checked_period(policy)),
            bool(policy.sees_jobs),
            bool(decision.rests),
            finishes,
            Pickled(placements) if placements else None,
            prompt,
        )


@lru_cache(maxsize=1024)
def _checked(placement: Placement, cores: int) -> Placement:
    orders = [
        tuple(map(index, order)) for order in (placement.cores, *(some for _, some in placement.costly))
    ]
    if not all(order and min(order) >= 0 and max(order) < cores for order in orders):
        raise ValueError(f"a placement needs one or more of the cores 0 to {cores - 1}")
    costly = tuple(zip([float(hint) for hint, _ in placement.costly], orders[1:], strict=True))
    if not 0 <= (share := float(placement.group_share)) <= 1:
        raise ValueError("a placement's group_share is from 0 to 1")
    slow = tuple([core for core in range(cores) if core in placement.slow])
    return Placement(orders[0], index(placement.rank), max(index(placement.spare), 0), costly, share, slow)
