"""The share of their time for which the cores of a simulated cluster work, as the cluster grows.

    python benchmarks/saturation.py [--firings 5 50] [--cores 64 256 1024 4096]

The conductor is the real one, and reads and writes real mailboxes. The CPU time that each of its turns takes
on this machine is charged to a virtual clock, on which it is a single server. Cores, the network and the
client are modelled: a firing takes a fixed time plus a round trip, and the client answers at once.
"""

from __future__ import annotations

import argparse
import itertools
import json
import socket
import time
from collections.abc import Callable
from heapq import heappop, heappush
from typing import Any

from tabulate import tabulate

from governor.fixed import Untouched
from hwmodel import load_chip
from lpel.conductor.conductor import Conductor
from lpel.wire import messages as m
from lpel.wire.mailbox import Mailbox
from lpel.wire.pickled import Pickled

JOB = 1
BATCH_BYTES = 1000
# Each core's first firings are not counted: the conductor has yet to get round to all of them.
WARM_UP_ROUNDS = 3
MIN_FIRINGS = 5000


class Simulation:
    def __init__(self, cores: int, firing: float, round_trip: float) -> None:
        self._conductor = Conductor(load_chip(cluster_cpus=cores), Untouched().period, 1.0)
        self._cores, self._firing, self._round_trip = cores, firing, round_trip
        self._payload = bytes(BATCH_BYTES)
        self._near, self._far = map(Mailbox, socket.socketpair())
        self._arrivals: list[tuple[float, int, m.Message]] = []
        self._order = itertools.count()
        self._now = self._busy = 0.0
        self._batches = self._firings = 0

    def run(self) -> dict[str, float]:
        self._arrive(m.Submit(JOB, "job", Pickled(), [m.StageShape("work", successors=(1,))]))
        self._until(WARM_UP_ROUNDS * self._cores)
        began, busy, firings = self._now, self._busy, self._firings
        self._until(firings + max(MIN_FIRINGS, 10 * self._cores))
        seconds, busy, firings = self._now - began, self._busy - busy, self._firings - firings
        return {
            "firing, ms": self._firing * 1000,
            "cores": self._cores,
            "firings/s": firings / seconds,
            "cores work": firings * self._firing / seconds / self._cores,
            "conductor works": busy / seconds,
            "us a firing": busy / firings * 1e6,
        }

    def _arrive(self, message: m.Message, delay: float = 0.0) -> None:
        heappush(self._arrivals, (self._now + delay, next(self._order), message))

    def _until(self, firings: int) -> None:
        while self._firings < firings:
            arrived, _, message = heappop(self._arrivals)
            self._now = max(self._now, arrived)
            self._firings += isinstance(message, m.Result)
            for instruction in self._turn(message):
                self._answer(instruction)

    def _turn(self, message: m.Message) -> list[m.Message]:
        """A read for each message, and a write for each instruction. The real loop often joins several."""
        self._far.send(message)
        [event] = self._charged(self._near.receive)
        instructions = self._charged(self._conductor.step, event, self._now)
        for instruction in instructions:
            self._charged(self._near.send, instruction)
            self._far.receive()
        return instructions

    def _charged(self, work: Callable[..., Any], *arguments: Any) -> Any:
        began = time.thread_time()
        result = work(*arguments)
        spent = time.thread_time() - began
        self._now += spent
        self._busy += spent
        return result

    def _answer(self, instruction: m.Message) -> None:
        match instruction:
            case m.Credit(batches=granted):
                for _ in range(self._batches, granted):
                    self._arrive(m.Batch(JOB, 1, self._payload, [self._now]))
                self._batches = granted
            case m.Fire(core=core):
                result = m.Result(core, [m.Piece(1, 1, [self._payload])], self._firing)
                self._arrive(result, self._firing + self._round_trip)
            case m.Deliver():
                self._arrive(m.Acknowledge(JOB))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--firings", type=float, nargs="+", default=[5, 50], help="their length in ms")
    parser.add_argument("--cores", type=int, nargs="+", default=[32, 64, 128, 256, 512, 1024, 2048, 4096])
    parser.add_argument("--round-trip", type=float, default=3, help="in ms")
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    rows = [
        Simulation(cores, firing / 1000, options.round_trip / 1000).run()
        for firing in options.firings
        for cores in options.cores
    ]
    formats = ("g", "g", ",.0f", ".0%", ".0%", ".0f")
    print(json.dumps(rows) if options.json else tabulate(rows, "keys", floatfmt=formats))


if __name__ == "__main__":
    main()
