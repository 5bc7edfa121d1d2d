"""A core's side of the protocol, wherever that core lives."""

from __future__ import annotations

import contextlib
from collections.abc import Callable

from lpel.errors import EXPLAINED, InstanceError, PicklingError
from lpel.firing import Firings
from lpel.program import Program
from lpel.wire import messages as m
from lpel.wire.sealed import Sealed
from lpel.wire.spill import free_kept_files
from snet import BoxError
from snet.errors import brief, user_traceback
from snet.machine import Context


class Interrupted(BaseException):
    """Raised into a firing whose job has ended."""


class Worker:
    """`enter` is told of each job's program before any of its code runs.

    `notify` sends a message from any thread. Without it, a firing that has to wait does so in place.
    """

    def __init__(
        self,
        make_context: Callable[[], Context] = Context,
        seal: Callable[[BaseException], Sealed] = Sealed,
        enter: Callable[[Program], None] = lambda program: None,
        notify: Callable[[m.Message], None] | None = None,
    ) -> None:
        self._make_context = make_context
        self._seal = seal
        self._enter = enter
        self._notify = notify
        self._jobs: dict[int, tuple[Program, Firings]] = {}

    def load(self, load: m.Load) -> m.Message:
        if load.program is None:
            return m.Loaded(load.core, load.job)
        try:
            program: Program = load.program.open()
            self._enter(program)
            firings = self._open(program)
            self._jobs[load.job] = (program, firings)
            firings.prepare()
        except BaseException as error:
            with contextlib.suppress(KeyError, *EXPLAINED):
                self._jobs.pop(load.job)[1].context.close()
            return self._failed(load.job, error)
        return m.Loaded(load.core, load.job, firings.context.keeps_something)

    def fire(self, fire: m.Fire) -> tuple[m.Result, m.Failed | None]:
        """A failure must be sent before the result, which is then empty."""
        if fire.job not in self._jobs:
            return m.Result(fire.core, []), None
        program, firings = self._jobs[fire.job]
        try:
            self._enter(program)
            return firings.fire(fire), None
        except BaseException as error:
            return m.Result(fire.core, []), self._failed(fire.job, error)

    def drop(self, drop: m.Drop) -> m.Message:
        free_kept_files()
        held: dict[str, int] = {}
        if drop.job in self._jobs:
            program, firings = self._jobs.pop(drop.job)
            try:
                self._enter(program)
                held = firings.held(drop.generation)
                firings.context.close()
            except BaseException as error:
                return self._failed(drop.job, error)
        return m.Dropped(drop.core, drop.job, held)

    def _open(self, program: Program) -> Firings:
        try:
            return Firings(program, self._make_context(), self._notify)
        except EXPLAINED:
            raise
        except Exception as error:
            raise PicklingError(f"a core cannot load the program:\n{user_traceback(error)}") from None

    def _failed(self, job: int, error: BaseException) -> m.Failed:
        if not isinstance(error, EXPLAINED):
            error = InstanceError(f"a firing ended with {type(error).__name__}:\n{user_traceback(error)}")
        return m.Failed(job, self._seal(error))


def seal_for_travel(error: BaseException) -> Sealed:
    """The error without its record, if that would not arrive."""
    try:
        sealed = Sealed(data=Sealed(error).pickled())
        sealed.open()
    except Exception:
        assert isinstance(error, BoxError)
        error.record = brief(error.record)
        return Sealed(error)
    return sealed
