"""The process that writes frequencies. Nothing else does, so nothing writes after it has put them back.

It obeys one `Remote`, and ends with its owner.
"""

from __future__ import annotations

import contextlib
import os
import select
import shutil
import signal
import socket
import sys
import time
from pathlib import Path

import msgspec

from hwmodel.linux import custody
from hwmodel.linux.cpufreq import FrequencyPolicy
from hwmodel.linux.pidfd import pidfd_open
from hwmodel.linux.remote import MAX_PACKET, Reading
from hwmodel.linux.steering import Steering

_CHECK_SECONDS = 0.25


class Orders(msgspec.Struct):
    """The first line of standard input, whose end tells the keeper to go."""

    root: str
    policies: list[FrequencyPolicy]
    address: str
    owner: int
    lock: int


class _Keeper:
    def __init__(self, orders: Orders, listener: socket.socket) -> None:
        self._steering = Steering(Path(orders.root), orders.policies, self._tell)
        self._socket = self._listener = listener
        self._next_check = 0.0

    def serve(self, endings: list[int]) -> None:
        """Until one of these descriptors can be read."""
        try:
            while True:
                wait = max(self._next_check - time.monotonic(), 0) if self._steering.is_engaged else None
                ready = _readable([self._socket.fileno(), *endings], wait)
                if not set(ready).isdisjoint(endings):
                    return
                if ready and self._socket is self._listener:
                    self._socket = self._listener.accept()[0]
                    self._socket.setblocking(False)
                elif ready and not self._obey():
                    return
                if time.monotonic() >= self._next_check:
                    self._steering.check()
                    if readings := self._steering.readings():
                        self._tell(readings)
                    self._next_check = time.monotonic() + _CHECK_SECONDS
        finally:
            self._steering.release()

    def _obey(self) -> bool:
        """Only the latest frequencies count. False if the remote has gone."""
        khz = None
        try:
            while packet := self._socket.recv(MAX_PACKET):
                if (khz := msgspec.json.decode(packet, type=list[int] | None)) is None:
                    self._steering.release()
        except BlockingIOError:
            if khz:
                self._steering.set(khz)
            return True
        except ConnectionError:
            pass
        return False

    def _tell(self, news: str | list[Reading]) -> None:
        with contextlib.suppress(OSError):
            self._socket.send(msgspec.json.encode(news))


def _readable(descriptors: list[int], seconds: float | None) -> list[int]:
    poll = select.poll()
    for descriptor in descriptors:
        poll.register(descriptor, select.POLLIN)
    return [descriptor for descriptor, _ in poll.poll(None if seconds is None else seconds * 1000)]


def _signals() -> int:
    """A signal only wakes the loop, so that it cannot interrupt a write or the restoring."""
    signalled, wake = os.pipe()
    os.set_blocking(wake, False)
    signal.set_wakeup_fd(wake)
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGQUIT):
        signal.signal(number, lambda number, frame: None)
    return signalled


def _endings_of(owner: int) -> list[int]:
    endings = [sys.stdin.fileno()]
    # The pipe alone would not do: a child that the owner forked keeps it open.
    with contextlib.suppress(OSError):
        endings.append(pidfd_open(owner))
    return endings


def _main() -> None:
    orders = msgspec.json.decode(sys.stdin.buffer.readline(), type=Orders)
    # Whoever kills the owner may kill its children too, as Ray does with an actor's.
    if os.fork():
        os._exit(0)
    signalled, owner_gone = _signals(), _endings_of(orders.owner)
    try:
        with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as listener:
            listener.bind(orders.address)
            listener.listen()
            os.write(sys.stdout.fileno(), b"ready\n")
            _Keeper(orders, listener).serve([signalled, *owner_gone])
    finally:
        shutil.rmtree(os.path.dirname(orders.address), ignore_errors=True)
        # An owner that is still there keeps the machine until it lets go itself.
        if _readable(owner_gone, 0):
            custody.unlock(orders.lock)


if __name__ == "__main__":
    _main()
