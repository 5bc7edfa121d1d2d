"""The calls of a service, from their arrival to their answers. It has no threads of its own."""

from __future__ import annotations

import contextlib
import threading
import time
from collections import OrderedDict
from collections.abc import Callable
from concurrent.futures import Future, InvalidStateError
from dataclasses import dataclass, field
from functools import partial
from itertools import count

from lpel.errors import InstanceError, Overloaded, explained
from snet import BoxError, Record
from snet.model.patterns import CALL
from snet.planner.calls import without_call

# After so many calls that have found no other in progress, waiting for company is given up.
_LONE_CALLS = 8


@dataclass(slots=True)
class _Call:
    record: Record
    arrived: float
    answer: Future[list[Record]] = field(default_factory=Future)
    results: list[Record] = field(default_factory=list)
    error: BoxError | None = None


class Calls:
    """A call waits until the job draws it, and is then under way until its batch is finished.

    A new call is refused if `most` are in either state, or if the oldest has waited for over `patience`.
    """

    def __init__(self, most: int, patience: float, clock: Callable[[], float] = time.monotonic) -> None:
        self._most = most
        self._patience = patience
        self._clock = clock
        self._numbers = count()
        self._changed = threading.Condition()
        self._waiting: OrderedDict[int, _Call] = OrderedDict()
        self._under_way: dict[int, _Call] = {}
        # An error that names no call. It is of the batch that is finished next.
        self._stray: BoxError | None = None
        self._lone_calls = 0
        self._is_closed = False
        self._failure: BaseException | None = None

    def __len__(self) -> int:
        return len(self._waiting) + len(self._under_way)

    @property
    def come_singly(self) -> bool:
        """As from one caller who waits for each answer."""
        return self._lone_calls >= _LONE_CALLS

    def add(self, record: Record) -> Future[list[Record]]:
        """Cancelling the future withdraws the call, or else discards its results."""
        with self._changed:
            if self._is_closed:
                raise self._why_closed()
            call, number = _Call(record, self._clock()), next(self._numbers)
            if len(self) >= self._most:
                raise Overloaded(f"the service has {len(self):,} calls in progress, which is its max_calls")
            if (waited := call.arrived - next(iter(self._waiting.values()), call).arrived) > self._patience:
                raise Overloaded(
                    f"the service is {waited:.3f} s behind, so a call would miss its latency target"
                )
            self._lone_calls = 0 if self._waiting or self._under_way else self._lone_calls + 1
            record[CALL], self._waiting[number] = number, call
            call.answer.add_done_callback(partial(self._withdraw, number))
            self._changed.notify()
        return call.answer

    def draw(self) -> Record | None:
        """Waits for the next call's record. None once there will be no more."""
        with self._changed:
            self._changed.wait_for(lambda: self._waiting or self._is_closed)
            if not self._waiting:
                return None
            number, call = self._waiting.popitem(last=False)
            self._under_way[number] = call
            return call.record

    def note_result(self, result: Record) -> None:
        if call := self._under_way.get(result.pop(CALL)):
            call.results.append(result)

    def note_failure(self, letter: Record) -> None:
        record = letter["record"]
        call = self._under_way.get(record.get(CALL, -1)) if isinstance(record, dict) else None
        message = "\n".join(filter(None, [letter["error"].replace(f", {CALL!r}", ""), letter["traceback"]]))
        error = BoxError(
            message, letter["box"], without_call(record) if call else record, letter["traceback"]
        )
        if call:
            call.error = call.error or error
        else:
            self._stray = error

    def finish(self, batch: list[Record]) -> None:
        """All results and failures of these records have been noted."""
        stray, self._stray = self._stray, None
        with self._changed:
            calls = [self._under_way.pop(record[CALL], None) for record in batch]
        for call in filter(None, calls):
            _answer(call, call.error or stray)

    def close(self, failure: BaseException | None = None) -> None:
        """Take no more calls. Those in progress go on."""
        with self._changed:
            self._is_closed, self._failure = True, self._failure or failure
            self._changed.notify_all()

    def abandon(self, failure: BaseException | None) -> None:
        """The job has ended, so the calls in progress fail."""
        with self._changed:
            self.close(failure)
            calls = [*self._under_way.values(), *self._waiting.values()]
            self._under_way.clear()
            self._waiting.clear()
        for call in calls:
            _answer(call, self._why_closed())

    def _withdraw(self, number: int, answer: Future[list[Record]]) -> None:
        if answer.cancelled():
            with self._changed:
                self._waiting.pop(number, None)

    def _why_closed(self) -> InstanceError:
        """A new one for each caller, since raising an exception changes it."""
        cause = self._failure
        error = InstanceError(
            f"the service has ended: {explained(cause)}" if cause else "the service is closed"
        )
        error.__cause__ = cause
        return error


def _answer(call: _Call, error: Exception | None) -> None:
    # Its caller may cancel it at any moment.
    with contextlib.suppress(InvalidStateError):
        if error:
            call.answer.set_exception(error)
        else:
            call.answer.set_result(call.results)
