"""The governor's side of the protocol: runs a policy, which may be a user's, and checks its answers."""

from __future__ import annotations

import copy
import traceback

from governor import Decision, GovernorError, Observation, Policy
from governor.policy import checked_period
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
        )
