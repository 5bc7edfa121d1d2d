"""Tells the CPU time of the threads and processes that work for boxes from all else in this process.

Clocks are only ever compared with what has been taken so far, so a look that is put off loses nothing.
"""

from __future__ import annotations

import contextlib
import os
import threading
import time

from hwmodel.linux import tasks

# Other threads are looked at one by one only when they have used so much.
_WORTH_A_LOOK_SECONDS = 0.0005
# Looking for child processes takes up to this share of the time, and more of that for which boxes wait.
_LOOKING_SHARE, _SHARE_OF_WAITS = 0.005, 0.05
# After a turn this short a look would cost more than the turn, so one is taken only after this time, or after
# so many turns. What the runtime uses after a job's last look is in no report.
_SHORT_TURN_SECONDS, _LOOK_SECONDS, _LOOK_TURNS = 0.001, 1.0, 32
_CLIENT_THREADS = ("lpel-source", "lpel-sink")


class CpuLedger:
    """For the thread that runs boxes. With `is_shared`, the process is the user's and has other work too.

    What boxes' threads and children use between turns counts for the job that had the last.
    """

    def __init__(self, *, is_shared: bool) -> None:
        # What the runtime has used in this process, until someone takes it.
        self.runtime = 0.0
        self._is_shared = is_shared
        # By job: what its threads and children have used, until its next turn ends.
        self._owed: dict[int, float] = {}
        self._job = 0
        # The threads that do not work for boxes, with the last reading of each. Those that ended are summed.
        self._others: dict[int, float] = {}
        self._others_gone = 0.0
        self._boxes_threads: set[int | None] = set()
        self._known_threads: set[int] = set()
        self._threads_before: list[threading.Thread] = []
        self._looked_at = self._threads_taken = self._process_taken = 0.0
        # Child processes, each with the time of its own descendants.
        self._children: dict[int, float] = {}
        self._reaped_before = self._reaped = self._children_taken = 0.0
        self._waited = self._next_look = self._look_seconds = 0.0
        # What this thread has used in turns since the last look, and when that was.
        self._own = self._taken_at = 0.0
        self._turns = 0

    def begin_turn(self, job: int) -> None:
        if not self._owed:
            self._start_afresh()
        elif job != self._job:
            used = self._take()
            if self._job in self._owed:
                self._owed[self._job] += used
        self._job = job
        self._owed.setdefault(job, 0.0)
        if self._is_shared:
            self._threads_before = threading.enumerate()

    def end_turn(self, own: float, waited: float, *, is_last: bool = False) -> float:
        """The job's seconds in other threads and processes. This thread has used `own`, and `waited`."""
        if self._is_shared and (now := threading.enumerate()) != self._threads_before:
            born = set(now).difference(self._threads_before)
            self._boxes_threads |= {
                each.native_id for each in born if not each.name.startswith(_CLIENT_THREADS)
            }
        self._waited += waited
        self._own += own
        self._turns += 1
        if is_last or self._waited * _SHARE_OF_WAITS > self._look_seconds:
            self._next_look = 0.0
        elif (
            own + waited < _SHORT_TURN_SECONDS
            and self._turns < _LOOK_TURNS
            and time.monotonic() < self._taken_at + _LOOK_SECONDS
        ):
            return 0.0
        seconds, self._owed[self._job] = self._owed[self._job] + self._take(), 0.0
        if is_last:
            del self._owed[self._job]
            self._known_threads = tasks.threads()
        return seconds

    def _start_afresh(self) -> None:
        """What was used while there was no job is nobody's."""
        # A library's pool of workers bears the process's name. Ray and brokers' clients name their threads.
        new = tasks.threads() - self._known_threads - self._others.keys() - {threading.get_native_id()}
        self._others |= dict.fromkeys(filter(tasks.has_own_name, new), 0.0)
        self._note_python_threads()
        self._threads_taken, self._children_taken = self._read_threads(), self._read_children()
        self._process_taken, self.runtime = time.process_time(), 0.0

    def _take(self) -> float:
        threads = children = 0.0
        process = time.process_time()
        if process - time.thread_time() > self._looked_at + _WORTH_A_LOOK_SECONDS:
            if self._is_shared:
                self._note_python_threads()
            threads = max(self._read_threads() - self._threads_taken, 0.0)
            self._threads_taken += threads
        self._taken_at = time.monotonic()
        if self._taken_at >= self._next_look:
            children = max(self._read_children() - self._children_taken, 0.0)
            self._children_taken += children
        self.runtime += process - self._process_taken - self._own - threads
        self._process_taken, self._own, self._turns = process, 0.0, 0
        return threads + children

    def _note_python_threads(self) -> None:
        for thread in threading.enumerate():
            number = thread.native_id
            is_boxes = number in self._boxes_threads if self._is_shared else number in self._known_threads
            if number and not is_boxes and thread is not threading.current_thread():
                self._others.setdefault(number, 0.0)

    def _read_threads(self) -> float:
        if self._is_shared and not tasks.HAS_CLOCKS:
            return 0.0
        for thread in list(self._others):
            try:
                self._others[thread] = tasks.thread_seconds(thread)
            except OSError:
                self._others_gone += self._others.pop(thread)
        self._looked_at = time.process_time() - time.thread_time()
        return self._looked_at - sum(self._others.values()) - self._others_gone

    def _read_children(self) -> float:
        began, before, self._children = time.thread_time(), self._children, {}
        for thread in tasks.threads() - self._others.keys() if tasks.has_children() else ():
            for child in tasks.children_of(os.getpid(), thread):
                with contextlib.suppress(OSError):
                    self._children[child] = tasks.tree_seconds(child)
        reaped = tasks.reaped_seconds()
        gained, self._reaped_before = reaped - self._reaped_before, reaped
        if self._is_shared:
            # The user's other threads reap children too. A box's was seen before, or the box waited for it.
            seen = sum(seconds for child, seconds in before.items() if child not in self._children)
            gained = min(gained, seen + self._waited * (os.cpu_count() or 1))
        self._reaped, self._waited = self._reaped + gained, 0.0
        self._look_seconds = time.thread_time() - began
        self._next_look = time.monotonic() + self._look_seconds / _LOOKING_SHARE
        return self._reaped + sum(self._children.values())
