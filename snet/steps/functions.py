"""Steps and routers that work on whole records."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import Any

from snet.engine.codegen import Code
from snet.engine.machine import Context
from snet.model.callables import finishing, require_function
from snet.model.errors import ProgramError
from snet.model.labels import Labels, labels_read
from snet.model.net import Branch, Flow, Identity, Net, Step, Tee
from snet.model.patterns import Record, Test, Variant, name_of
from snet.steps.box import as_record, each_record, results_in


class _Function(Step):
    def __init__(self, function: Callable[[Record], Any], name: str | None) -> None:
        require_function(function, f"snet.{self.kind}", returns=self.kind == "where")
        self.function = function
        self.name = name or name_of(function)

    def needed_labels(self, later: Labels) -> Labels:
        return labels_read(self.function)


class Map(_Function):
    kind = "map"

    def write(self, code: Code) -> None:
        code.attempt(
            f"result = {code.bind(self.function)}(r)",
            "if type(result) is not dict:",
            f"    if result is None: {code.DROP}",
            f"    result = {code.bind(as_record)}(result)",
        )
        code.add("r = result")
        code.owned = False


class FlatMap(_Function):
    kind = "flat_map"

    def write(self, code: Code) -> None:
        code.attempt(f"results = {code.bind(results_in)}({code.bind(self.function)}(r))")
        copies = f"{code.bind(self._each)}(r, results, {code.bind(code.machine.context)})"
        code.end(*code.several(code.bind({}), copies))

    def _each(self, record: Record, results: Iterator[Any], context: Context) -> Iterator[Record]:
        try:
            # Copies, because `[record] * 3` and a generator that reuses its dict both mean separate records.
            for result in each_record(results):
                yield result.copy()
        except (Exception, SystemExit) as error:
            context.reject(self.failure(record, error))


class Where(_Function):
    kind = "where"

    def flows(self, labels: Variant) -> Iterable[Flow]:
        return [(labels, frozenset())]

    def needed_labels(self, later: Labels) -> Labels:
        return super().needed_labels(later) | later

    def write(self, code: Code) -> None:
        code.attempt(f"if not {code.bind(finishing(self.function))}(r): {code.DROP}")


def map(function: Callable[[Record], Record | None], *, name: str | None = None) -> Net:
    """Replace each record by what `function` returns; None drops it."""
    return Map(function, name)


def flat_map(function: Callable[[Record], Iterable[Record]], *, name: str | None = None) -> Net:
    """Replace each record by the records that `function` returns or yields."""
    return FlatMap(function, name)


def where(test: Test, *, name: str | None = None) -> Net:
    """Keep the records for which `test` is true."""
    return Where(test, name)


def branch(test: Test, then: Net, otherwise: Net | None = None) -> Net:
    """Send a record to `then` if `test` is true, else to `otherwise`, which by default passes it on."""
    require_function(test, "snet.branch", returns=True)
    return Branch(test, then, Identity() if otherwise is None else otherwise)


def tee(*branches: Net) -> Net:
    """Give every branch its own copy of each record. Outputs come branch by branch."""
    if not branches:
        raise ProgramError("snet.tee needs at least one branch")
    return Tee(*branches)
