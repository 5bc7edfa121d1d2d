"""The nodes that combinators turn into: they pick a record's next node, or its replica."""

from __future__ import annotations

import copy
from collections.abc import Callable
from typing import Any

from snet.engine.codegen import Code
from snet.model.callables import finishing
from snet.model.errors import Error, MissingLabel, brief
from snet.model.keys import key_failure, key_function, key_name
from snet.model.labels import ALL, Labels, labels_read
from snet.model.net import Key, Parallel, Step
from snet.model.patterns import IMMUTABLE, ByShape, Pattern, Record, Test, any_of, name_of, show
from snet.model.routing import Types
from snet.model.zoned import pinned


class Router(Step):
    is_router = True


class BestMatch(Router):
    kind = "parallel"
    name = "|"

    def __init__(self, parallel: Parallel, types: Types) -> None:
        self._parallel = parallel
        self._types = types
        self._accepted = types.variants(parallel)

    def write(self, code: Code) -> None:
        routes = code.once(lambda: ByShape(lambda shape: self._types.choose(self._parallel, shape)))
        unmatched = code.reject(f"{code.bind(self._unmatched)}(r)")
        code.add(f"way = {code.bind(routes)}[tuple(r)]", f"if way is None: {unmatched}")
        code.switch("way")

    def _unmatched(self, record: Record) -> Error:
        accepted = " or ".join(map(show, self._accepted)) or "nothing"
        return MissingLabel(
            f"a record with {show(record)} matches no branch of the parallel around "
            f"{self._parallel._first_step()}, which takes {accepted}."
            f"\nrecord: {brief(record)}",
            self.name,
            record,
        )


class Choice(Router):
    """Goes to its first target if a test holds, else to its second."""

    def __init__(self, kind: str, name: str, make_test: Callable[[], Test], tested: Labels = ALL) -> None:
        self.kind = kind
        self.name = name
        self._make_test = make_test
        self._tested = tested

    @classmethod
    def of_test(cls, test: Test) -> Choice:
        return cls("branch", name_of(test), lambda: finishing(test), labels_read(test))

    @classmethod
    def of_exits(cls, exits: tuple[Pattern, ...]) -> Choice:
        return cls("star", f"* {', '.join(map(str, exits))}", lambda: any_of(exits))

    def needed_labels(self, later: Labels) -> Labels:
        return self._tested | later

    def write(self, code: Code) -> None:
        code.attempt(f"way = 0 if {code.bind(code.once(self._make_test))}(r) else 1")
        code.switch("way")


class Copy(Router):
    kind = name = "tee"

    def needed_labels(self, later: Labels) -> Labels:
        return later

    def write(self, code: Code) -> None:
        # Every branch gets a copy, so that none sees what another does to a list or an array.
        names = [f"copy{n}" for n in range(len(code.targets) - 1)]
        is_flat = f"{code.bind(IMMUTABLE.issuperset)}(map(type, r.values()))"
        copying = f"copied = {code.bind(dict.copy)} if {is_flat} else {code.bind(copy.deepcopy)}"
        code.attempt(copying, *(f"{name} = copied(r)" for name in names))
        code.branch_out([*names, "r"])


class EnterSplit(Router):
    """Checks the key, and adds it to the path if the replicas differ by their state."""

    kind = "split"

    def __init__(self, key: Key, has_state: bool) -> None:
        self.name = f"! {key_name(key)}"
        self._key = key
        self._has_state = has_state

    def needed_labels(self, later: Labels) -> Labels:
        return labels_read(self._key) | later

    def write(self, code: Code) -> None:
        code.attempt(f"key = {code.bind(key_function(self._key))}(r)", "hash(key)")
        if self._has_state:
            code.add(f"path += (key if type(key) is str else {code.bind(pinned)}(key),)")

    def failure(self, record: Any, error: BaseException) -> Error:
        return key_failure(self, self._key, record) or super().failure(record, error)


class _PathChange(Router):
    kind = "replica"
    change = ""

    def needed_labels(self, later: Labels) -> Labels:
        return later

    def write(self, code: Code) -> None:
        code.add(self.change)


class EnterStar(_PathChange):
    name = "first"
    change = "path += (0,)"


class NextReplica(_PathChange):
    name = "next"
    change = "path = (*path[:-1], path[-1] + 1)"


class LeaveReplica(_PathChange):
    name = "leave"
    change = "path = path[:-1]"


class Start(dict[str, Any]):
    """The empty record that sets off an initialiser, also one that lies inside a loop."""


class Instantiate(Router):
    """Runs a replica's initialisers, its later targets, before the first record enters it."""

    kind = "replica"
    name = "initialise"
    has_state = True

    def write(self, code: Code) -> None:
        made = code.bind(code.once(lambda: code.machine.store(code.node, "made")))
        body, *starts = code.targets
        entries = [*((start, f"iter(({code.bind(Start)}(),))") for start in starts), (body, "iter((r,))")]
        code.add(f"if not {made}[path]:", f"    {made}[path] = True")
        code.add(*(f"    {line}" for line in code.hand_over(*entries)))
