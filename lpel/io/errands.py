"""Work that a sink has done by any core, such as writing a file."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from msgspec import Struct

from lpel.wire.payloads import as_bytes
from lpel.wire.shared_buffer import Payload


class Errand:
    """It may run more than once, and on a core that has been given up. The sink hears of one run only."""

    def can_run_here(self) -> bool:
        """A core that cannot leaves it to the client. So does one on which it raises `OSError`."""
        raise NotImplementedError

    def run(self, payloads: Sequence[bytes]) -> Any:
        raise NotImplementedError


class Declined(Struct):
    """A core's answer when it leaves an errand to the client."""

    payloads: list[bytes]


class Kept(Struct):
    """Stands for a payload that the scheduler keeps. Errands must get these in the order they came."""

    size: int
    # What the job's `Program.summariser` has made of it.
    summary: bytes = b""

    def __len__(self) -> int:
        return self.size


class Outcome(Struct):
    # Waits for what `Errand.run` has given.
    result: Callable[[], Any]
    is_done: Callable[[], bool] = lambda: True


class Errands:
    """What a sink may ask of its job. Without one, it runs its errands itself and is never woken."""

    # How many are worth having under way.
    most = 1

    def start(self, errand: Errand, payloads: Sequence[Payload | Kept]) -> Outcome:
        result = errand.run(list(map(as_bytes, payloads)))
        return Outcome(lambda: result)

    def wake_in(self, seconds: float) -> None:
        """Have `Sink.on_idle` called then."""

    def want_checkpoint(self) -> None:
        """Even if no input has come since the last."""
