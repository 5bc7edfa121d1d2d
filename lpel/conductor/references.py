"""Keeps two copies of each payload that the scheduler refers to, and none of any other."""

from __future__ import annotations

from collections import defaultdict

from lpel.wire import messages as m
from lpel.wire.reference import Reference
from lpel.wire.shared_buffer import Payload
from lpel.wire.slots import replace_outputs

# Depots are told what to forget once it comes to so much, since each message costs a Ray call.
_FORGET_BYTES, _FORGET_KEYS = 8_000_000, 256


class References:
    """Instructions for depots gather until `take` is called."""

    def __init__(self) -> None:
        self.depots: list[int] = []
        self._lost: set[int] = set()
        # By key. Each list is the one in the reference, so a firing always names the present holders.
        self._holders: dict[int, list[int]] = {}
        # A finaliser may run at any point, and so only adds to this.
        self._released: list[tuple[int, int]] = []
        self._garbage: defaultdict[int, list[int]] = defaultdict(list)
        self._garbage_bytes: defaultdict[int, int] = defaultdict(int)
        self._to_copy: defaultdict[int, list[int]] = defaultdict(list)
        self._out: list[m.ToDepot] = []

    def join(self, node: int) -> None:
        self.depots.append(node)
        self._announce()

    def lose(self, node: int) -> None:
        self.depots.remove(node)
        self._lost.add(node)
        self._garbage.pop(node, None)
        for holders in self._holders.values():
            if node in holders:
                holders.remove(node)
        self._announce()

    def adopt(self, result: m.Result) -> None:
        replace_outputs(result, self._adopt)

    def copied(self, copied: m.Copied) -> None:
        for key in copied.keys:
            if (holders := self._holders.get(key)) is None:
                self._garbage[copied.to].append(key)
            elif copied.to in self._lost:
                self._check(key, holders)
            elif copied.to not in holders:
                holders.append(copied.to)

    def end(self, job: int) -> None:
        """This also frees the copies of results that were lost on their way here."""
        self._out += [m.Forget(node, [], job) for node in self.depots]

    def take(self) -> list[m.ToDepot]:
        while self._released:
            key, size = self._released.pop()
            for node in self._holders.pop(key):
                self._garbage[node].append(key)
                self._garbage_bytes[node] += size
                if self._garbage_bytes[node] > _FORGET_BYTES or len(self._garbage[node]) > _FORGET_KEYS:
                    self._out.append(m.Forget(node, self._garbage.pop(node)))
                    self._garbage_bytes[node] = 0
        while self._to_copy:
            self._out.append(m.Copy(*self._to_copy.popitem()))
        out, self._out = self._out, []
        return out

    def _adopt(self, payload: Payload, use: object) -> Payload:
        if type(payload) is Reference:
            holders = payload.holders = [node for node in payload.holders if node not in self._lost]
            self._holders[payload.key], payload.on_release = holders, self._release
            self._check(payload.key, holders)
        return payload

    def _release(self, key: int, size: int) -> None:
        self._released.append((key, size))

    def _announce(self) -> None:
        self._out += [m.Depots(node, self.depots.copy()) for node in self.depots]
        for key, holders in self._holders.items():
            self._check(key, holders)

    def _check(self, key: int, holders: list[int]) -> None:
        if len(holders) == 1 and len(self.depots) > 1:
            self._to_copy[holders[0]].append(key)
