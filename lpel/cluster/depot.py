"""Keeps payloads on a node, and passes them straight to the nodes that need them.

A large output goes to the node that will take it in, and also stays where it was made. If those are the same,
the second copy goes to some other node. Only then does the conductor get the result, with references in it.
So any one node may be lost, and no finished firing has to run again. If two are, see `client.rerun`.
"""

from __future__ import annotations

import itertools
import pickle
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

from lpel.cluster.calls import transfer_seconds
from lpel.errors import PayloadsLost
from lpel.wire import messages as m
from lpel.wire.payloads import as_bytes, as_payload
from lpel.wire.reference import Reference
from lpel.wire.shared_buffer import Payload
from lpel.wire.slots import Use, replace_inputs, replace_outputs
from snet.engine.storage.page_file import PageFile

# Starts a call of another node's depot, by the method's name, with the expected size of the answer. What it
# returns waits so many seconds for that, and raises ConnectionError.
Call = Callable[[int, str, bytes, int], Callable[[float], bytes]]

# Less than this, for one node, is not worth a call: it travels with the result.
SMALL_BYTES = 16_000
_CALL_SECONDS = 2.0
# For so long a node that has not answered gets no payloads, and is the last to be asked for one.
_SHUNNED_SECONDS = 15.0
# Holders that are still silent after so long, and have not been given up, are cut off only from this node.
_VERDICT_SECONDS, _QUICK_ROUNDS, _PAUSE_SECONDS = 15.0, 3, 0.2
_COPY_BYTES = 16_000_000
# More than this is sent in several calls, so that each has its bytes inside.
_PORTION_BYTES = 4_000_000
_KEY_BITS = 44


class Depot:
    """Any thread may use it. On the conductor's node it `is_home`, and leaves to it what stays there."""

    def __init__(self, node: int, call: Call, *, is_home: bool = False) -> None:
        self.node = node
        self._call = call
        self._is_home = is_home
        self._others: list[int] = []
        # Those that the instance has given up. To wait for one would only hold a recovery up.
        self._gone: set[int] = set()
        self._shunned: dict[int, float] = {}
        self._keys = itertools.count(node << _KEY_BITS)
        self._lock = threading.Lock()
        # By key: the job, and the payload. Pages may outgrow memory, so they lie in the file and have None.
        self._held: dict[int, tuple[int, Payload]] = {}
        self._pages = PageFile()

    def __len__(self) -> int:
        return len(self._held)

    def clear(self) -> None:
        """For a new conductor."""
        with self._lock:
            self._pages.close()
            self._held, self._pages, self._others = {}, PageFile(), []

    def store(self, pickled: bytes) -> bytes:
        """For other depots."""
        self._keep(pickle.loads(pickled))
        return b""

    def read(self, pickled: bytes) -> bytes:
        """For other depots."""
        return pickle.dumps(self._entries(pickle.loads(pickled)))

    def handle(self, order: m.Message | None) -> list[m.Copied]:
        match order:
            case m.Depots(nodes=nodes):
                self._gone = (self._gone | set(self._others)) - set(nodes)
                # Each starts with its successor, so that second copies are spread evenly.
                self._others = sorted(set(nodes) - {self.node}, key=lambda node: (node < self.node, node))
            case m.Forget(keys=keys, job=job):
                with self._lock:
                    ended = [] if job is None else [key for key, held in self._held.items() if held[0] == job]
                    for key in (*keys, *ended):
                        if self._held.pop(key, None) and str(key) in self._pages:
                            self._pages.remove(str(key))
            case m.Copy(keys=keys):
                return self._copy(keys)
        return []

    def fill_in(self, fire: m.Fire) -> None:
        """Raises `PayloadsLost` if no node has one of them, and `ConnectionError` if none answers."""
        references: list[Reference] = []

        def note(payload: Payload) -> Payload:
            if type(payload) is Reference:
                references.append(payload)
            return payload

        replace_inputs(fire, note)
        if references:
            found = self._gather(references)
            replace_inputs(fire, lambda each: found[each.key][1] if type(each) is Reference else each)

    def take_out(self, job: int, route: m.Route, result: m.Result) -> None:
        """Put references in the place of a result's payloads, as far as other nodes take copies."""
        if not (others := self._reachable()):
            return
        sizes: Counter[int] = Counter()

        def target(use: Use) -> int | None:
            if use == "page" and not route.keeps_pages:
                return None
            node = route.lanes[use] if isinstance(use, int) else route.onward if use == "onward" else 0
            return node if node in others else None if self._is_home and use != "page" else self.node

        def measure(payload: Payload, use: Use) -> Payload:
            if node := target(use):
                sizes[node] += len(payload)
            return payload

        replace_outputs(result, measure, route.sink)
        called = {node: node for node, size in sizes.items() if size >= SMALL_BYTES and node != self.node}
        if sizes[self.node] >= SMALL_BYTES:
            called[self.node] = next(iter(called), others[0])
        shares: defaultdict[int, _Entries] = defaultdict(dict)

        def refer(payload: Payload, use: Use) -> Payload:
            if not (len(payload) and (node := called.get(target(use) or 0))):
                return payload
            shares[node][key := next(self._keys)] = (job, payload, use == "page")
            return Reference(key, len(payload), [self.node, node])

        replace_outputs(result, refer, route.sink)
        refused: _Entries = {}
        for node, is_taken in [(node, self._send(node, share)) for node, share in shares.items()]:
            if is_taken():
                self._keep(shares[node])
            else:
                refused |= shares[node]
        if refused:
            replace_outputs(result, partial(_taken_back, refused), route.sink)

    def _reachable(self) -> list[int]:
        now = time.monotonic()
        return [node for node in self._others if self._shunned.get(node, 0.0) < now]

    def _keep(self, entries: _Entries) -> None:
        with self._lock:
            for key, (job, payload, is_page) in entries.items():
                if is_page and key not in self._held:
                    self._pages.write(str(key), as_bytes(payload))
                self._held[key] = (job, None if is_page else payload)

    def _entries(self, keys: Iterable[int]) -> _Entries:
        """Those of them that are here."""
        with self._lock:
            held = [(key, *self._held[key]) for key in keys if key in self._held]
            return {
                key: (job, as_payload(self._pages.read(str(key))), True)
                if kept is None
                else (job, kept, False)
                for key, job, kept in held
            }

    def _send(self, node: int, entries: _Entries) -> Callable[[], bool]:
        """If the node takes only some of them, it has those in vain until the job ends."""
        calls = [
            (self._call(node, "store", pickled, 0), len(pickled))
            for pickled in map(pickle.dumps, _portions(entries))
        ]
        return lambda: all(self._await(node, *call) is not None for call in calls)

    def _await(self, node: int, answer: Callable[[float], bytes], size: int) -> bytes | None:
        try:
            return answer(_CALL_SECONDS + transfer_seconds(size))
        except ConnectionError:
            self._shunned[node] = time.monotonic() + _SHUNNED_SECONDS
            return None

    def _gather(self, references: list[Reference]) -> _Entries:
        found = self._entries(each.key for each in references)
        # By key: the holders that may still have it.
        left = {each.key: set(each.holders) - {self.node} for each in references if each.key not in found}
        until, rounds = time.monotonic() + _VERDICT_SECONDS, 0
        while left := {key: holders - self._gone for key, holders in left.items() if key not in found}:
            if not all(left.values()):
                raise PayloadsLost(_BOTH_LOST)
            if (rounds := rounds + 1) > _QUICK_ROUNDS:
                if time.monotonic() > until:
                    raise ConnectionError("the nodes that have a payload cannot be reached from this one")
                time.sleep(_PAUSE_SECONDS)
            # Few calls serve best, so a node that has many of them is asked for all that it has.
            counts = Counter(node for holders in left.values() for node in holders)
            asked: defaultdict[int, list[int]] = defaultdict(list)
            for key, holders in left.items():
                asked[min(holders, key=lambda node: (self._shunned.get(node, 0.0), -counts[node]))].append(
                    key
                )
            size = sum(len(each) for each in references if each.key in left)
            answers = {
                node: self._call(node, "read", pickle.dumps(keys), size) for node, keys in asked.items()
            }
            for node, answer in answers.items():
                if (pickled := self._await(node, answer, size)) is not None:
                    found |= pickle.loads(pickled)
                if pickled is not None or node not in self._others:
                    for key in asked[node]:
                        left[key].discard(node)
        return found

    def _copy(self, keys: list[int]) -> list[m.Copied]:
        share: _Entries = {}
        copied, size = [], 0
        for number, key in enumerate(keys, 1):
            entry = self._entries([key])
            share |= entry
            size += sum(len(payload) for _, payload, _ in entry.values())
            if share and (size > _COPY_BYTES or number == len(keys)):
                for node in sorted(self._others, key=lambda node: self._shunned.get(node, 0.0)):
                    if self._send(node, share)():
                        copied.append(m.Copied(list(share), node))
                        break
                share, size = {}, 0
        return copied


# By key: the job, the payload, and whether it is a page.
_Entries = dict[int, tuple[int, Any, bool]]
_BOTH_LOST = "both copies of some of its records or state were lost with their nodes"


def _portions(entries: _Entries) -> list[_Entries]:
    portions: list[_Entries] = []
    size = 0
    for key, entry in entries.items():
        if not portions or (size := size + len(entry[1])) > _PORTION_BYTES:
            portions.append({})
            size = len(entry[1])
        portions[-1][key] = entry
    return portions


def _taken_back(refused: _Entries, payload: Payload, use: Use) -> Payload:
    return refused[payload.key][1] if type(payload) is Reference and payload.key in refused else payload
