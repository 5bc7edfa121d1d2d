"""The share of their time for which the cores of a simulated cluster work, as the cluster grows.

    python benchmarks/saturation.py [--firings 50 250] [--cores 64 1024] [--keyed 0.1 [--lanes 16]]

The conductor is the real one, and reads and writes real mailboxes. The CPU time that each of its turns takes
on this machine is charged to a virtual clock, on which it is a single server. Cores, the network and the
client are modelled: a batch takes a fixed time, each message half a round trip, and the client no time.
With --keyed, every batch has a part for every lane, the lanes do that share of the work, and the merge a
tenth of the rest. Unless they are given, the lanes and the length of a batch are those that a job comes to.
"""

from __future__ import annotations

import argparse
import gc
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
from lpel.conductor.references import References
from lpel.runtime.roles import OBJECTS_BETWEEN_COLLECTIONS
from lpel.scheduler.at_hand import AtHand
from lpel.scheduler.budgets import longest_keyed_budget
from lpel.scheduler.rescaling import first_lanes, split_factor
from lpel.wire import messages as m
from lpel.wire.mailbox import Mailbox
from lpel.wire.pickled import Pickled
from lpel.wire.reference import Reference

JOB = 1
CORES_PER_NODE = 32
SPLIT = bytes(500)
SHUFFLED_BYTES = 500_000
# Each core's first batches are not counted: the conductor has yet to get round to all of them.
WARM_UP_ROUNDS, COUNTED_ROUNDS = 4, 8


class Simulation:
    """With no `lanes`, the job has one stateless stage."""

    def __init__(
        self, cores: int, seconds: float, round_trip: float, lanes: int = 0, share: float = 0.0
    ) -> None:
        self._shares = (0.9 * (1 - share), share, 0.1 * (1 - share)) if lanes else (1.0,)
        self._conductor = Conductor(load_chip(cluster_cpus=cores), Untouched().period, 1.0)
        self._conductor.scheduler.at_hand = AtHand()
        self._references = References()
        for core in range(cores):
            self._conductor.scheduler.sites.join(core, _node_of(core))
        for node in self._conductor.scheduler.sites.cores_on:
            self._references.join(node)
        self._cores, self._seconds, self._round_trip, self._lanes = cores, seconds, round_trip, lanes
        self._near, self._far = map(Mailbox, socket.socketpair())
        self._arrivals: list[tuple[float, int, m.Message]] = []
        self._order = itertools.count()
        self._free_at = [0.0] * cores
        self._now = self._busy = self._worked = 0.0
        self._batches = self._delivered = 0

    def run(self) -> dict[str, float]:
        stages = [m.StageShape(str(n), n == 1, (n + 1,)) for n in range(3 if self._lanes else 1)]
        self._arrive(m.Submit(JOB, "job", Pickled(), stages, lanes=self._lanes, stays_on_nodes=True))
        self._until(WARM_UP_ROUNDS * self._cores)
        began, busy, worked = self._now, self._busy, self._worked
        self._until(self._delivered + COUNTED_ROUNDS * self._cores)
        seconds, busy, worked = self._now - began, self._busy - busy, self._worked - worked
        return {
            "batch, ms": self._seconds * 1000,
            "cores": self._cores,
            "lanes": self._lanes,
            "cores work": worked / seconds / self._cores,
            "conductor works": busy / seconds,
            "us a batch": busy / (worked / self._seconds) * 1e6,
        }

    def _arrive(self, message: m.Message, at: float = 0.0) -> None:
        heappush(self._arrivals, (max(at, self._now), next(self._order), message))

    def _until(self, delivered: int) -> None:
        while self._delivered < delivered:
            arrived, _, message = heappop(self._arrivals)
            self._now = max(self._now, arrived)
            if isinstance(message, m.Result):
                self._worked += message.cpu
            for instruction in self._turn(message):
                self._answer(instruction)

    def _turn(self, message: m.Message) -> list[m.Message]:
        """A read for each message, and a write for each instruction. The real loop often joins several."""
        self._far.send(message)
        sent = []
        for instruction in self._charged(self._step):
            self._charged(self._near.send, instruction)
            sent += self._far.receive()
        return sent

    def _step(self) -> list[m.Message]:
        [event] = self._near.receive()
        if isinstance(event, m.Result):
            self._references.adopt(event)
        return [*self._conductor.step(event, self._now), *self._references.take()]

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
                    self._arrive(m.Batch(JOB, 1, SPLIT, [self._now]))
                self._batches = max(self._batches, granted)
            case m.Fire(core=core):
                result = self._result(instruction)
                if instruction.following:
                    result.following = list(map(self._result, instruction.following))
                    result.cpu *= 1 + len(result.following)
                self._free_at[core] = max(self._free_at[core], self._now + self._round_trip / 2) + result.cpu
                self._arrive(result, self._free_at[core] + self._round_trip / 2)
            case m.Deliver():
                self._delivered += 1
                self._arrive(m.Acknowledge(JOB))

    def _result(self, fire: m.Fire) -> m.Result:
        def kept() -> Reference:
            node, nodes = _node_of(fire.core), _node_of(self._cores - 1)
            return Reference(next(self._order), SHUFFLED_BYTES // self._lanes, [node, node % nodes + 1])

        seconds = self._seconds * self._shares[fire.stage]
        if fire.visit:
            state = m.State([m.Slice(kept(), 1, 0, 0)], saved=kept() if fire.visit.saves else None)
            return m.Result(fire.core, [], seconds / self._lanes, state=state)
        if self._lanes and fire.stage == 0:
            parts = {lane: kept() for lane in range(self._lanes)}
            return m.Result(fire.core, [m.Piece(1, self._lanes, [], parts)], seconds)
        return m.Result(fire.core, [m.Piece(fire.stage + 1, 1, [SPLIT])], seconds)


def _node_of(core: int) -> int:
    return core // CORES_PER_NODE + 1


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--firings", type=float, nargs="+", help="ms of work in a batch")
    parser.add_argument("--cores", type=int, nargs="+", default=[64, 128, 256])
    parser.add_argument("--keyed", type=float, default=0.0, help="the lanes' share of the work")
    parser.add_argument("--combines", action="store_true", help="as a fold or a window does")
    parser.add_argument("--lanes", type=int)
    parser.add_argument("--round-trip", type=float, default=3, help="in ms")
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    gc.set_threshold(OBJECTS_BETWEEN_COLLECTIONS)
    rows, least = [], first_lanes(combines=options.combines)
    for cores in options.cores:
        lanes = options.lanes or min(cores, least) * bool(options.keyed)
        if lanes and not options.lanes:
            lanes *= split_factor(lanes, cores, options.keyed, least)
        usual = [500 * longest_keyed_budget(cores, lanes)] if lanes else [50, 250]
        for ms in options.firings or usual:
            rows.append(Simulation(cores, ms / 1000, options.round_trip / 1000, lanes, options.keyed).run())
    formats = ("g", "g", "g", ".0%", ".0%", ",.0f")
    print(json.dumps(rows) if options.json else tabulate(rows, "keys", floatfmt=formats))


if __name__ == "__main__":
    main()
