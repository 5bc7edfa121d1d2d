"""A core's side of the protocol, wherever that core lives."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TypeVar

from lpel.errors import EXPLAINED, InstanceError, PicklingError
from lpel.wire import messages as m
from lpel.wire.pickled import Pickled
from lpel.wire.program import Program
from lpel.wire.shared_buffer import free_kept_files
from lpel.wire.shared_values import received
from lpel.worker.firing import Firings
from snet import BoxError
from snet.engine.machine import Context
from snet.model.errors import brief, user_traceback
from snet.model.frozen import Frozen
from snet.model.shared_data import of_job
from snet.model.warning import FirstOfEach, listener, show

T = TypeVar("T")


class Interrupted(BaseException):
    """Raised into a firing whose job has ended."""


class Worker:
    """`enter` is told of each job's program before any of its code runs.

    `notify` sends a message from any thread. Without it, a firing that has to wait does so in place.
    """

    def __init__(
        self,
        make_context: Callable[[], Context] = Context,
        seal: Callable[[BaseException], Pickled] = Pickled,
        enter: Callable[[Program], None] = lambda program: None,
        notify: Callable[[m.Message], None] | None = None,
    ) -> None:
        self._make_context = make_context
        self._seal = seal
        self._enter = enter
        self._notify = notify
        self._jobs: dict[int, tuple[Program, Firings]] = {}
        self._listeners: dict[int, FirstOfEach] = {}
        # Kept until the next job comes, since that may be the next round on the same data.
        self._shared: list[Frozen] = []

    def load(self, load: m.Load) -> m.Message:
        if load.program is None and not (load.hosted and load.job in self._jobs):
            return m.Loaded(load.core, load.job)
        try:
            if load.program is None:
                program, firings = self._jobs[load.job]
                self._within(load.job, program, firings.host, load.hosted)
            else:
                self._shared = received(load.shared)
                program = load.program.open()
                self._within(load.job, program, self._prepare, load.job, program)
        except BaseException as error:
            # Not a subclass's, since this is part of the loading that it times.
            Worker.drop(self, m.Drop(load.core, load.job))
            return self._failed(load.job, error)
        return m.Loaded(load.core, load.job, self._jobs[load.job][1].context.keeps_something)

    def fire(self, fire: m.Fire) -> tuple[m.Result, m.Failed | None]:
        """A failure must be sent before the result, which is then empty."""
        if fire.job not in self._jobs:
            return m.Result(fire.core, []), None
        program, firings = self._jobs[fire.job]
        try:
            return self._within(fire.job, program, firings.fire, fire), None
        except BaseException as error:
            return m.Result(fire.core, []), self._failed(fire.job, error)

    def drop(self, drop: m.Drop) -> m.Message:
        free_kept_files()
        if drop.job not in self._jobs:
            return m.Dropped(drop.core, drop.job)
        program, firings = self._jobs.pop(drop.job)
        context = firings.context
        try:
            self._within(drop.job, program, context.close)
        except BaseException as error:
            return self._failed(drop.job, error)
        finally:
            firings.close_lanes()
            del firings
            context.release()
        return m.Dropped(drop.core, drop.job)

    def _within(self, job: int, program: Program, action: Callable[..., T], *arguments: object) -> T:
        """Call what may run the user's code."""
        self._enter(program)
        if job not in self._listeners:
            self._listeners = {each: heard for each, heard in self._listeners.items() if each in self._jobs}
            self._listeners[job] = FirstOfEach(partial(self._warn, job))
        outer, outer_listener = of_job.set(program.shared), listener.set(self._listeners[job])
        try:
            return action(*arguments)
        finally:
            of_job.reset(outer)
            listener.reset(outer_listener)

    def _warn(self, job: int, text: str) -> None:
        if self._notify:
            self._notify(m.Warned(job, text))
        else:
            show(text)

    def _prepare(self, job: int, program: Program) -> None:
        firings = self._open(program)
        self._jobs[job] = (program, firings)
        firings.prepare()

    def _open(self, program: Program) -> Firings:
        try:
            return Firings(program, self._make_context(), self._notify)
        except EXPLAINED:
            raise
        except Exception as error:
            import socket

            raise PicklingError(
                f"a core cannot load the program on {socket.gethostname()}:\n{user_traceback(error)}"
            ) from None

    def _failed(self, job: int, error: BaseException) -> m.Failed:
        if not isinstance(error, EXPLAINED):
            error = InstanceError(f"a firing ended with {type(error).__name__}:\n{user_traceback(error)}")
        return m.Failed(job, self._seal(error))


def seal_for_travel(error: BaseException) -> Pickled:
    """The error without its record, if that would not arrive."""
    try:
        pickled = Pickled(data=Pickled(error).pickled())
        pickled.open()
    except Exception:
        assert isinstance(error, BoxError)
        error.record = brief(error.record)
        return Pickled(error)
    return pickled
