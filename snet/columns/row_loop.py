"""Takes rows through a series of simple steps in one compiled loop, with no dict but those the user sees.

The loop is compiled for the labels of its input, and for those that each step gave first. Whatever departs
from that, or fails, ends it. That record is then made whole, and goes on in the machine from where it was,
so no function is called twice and no error shows that labels were left out.
"""

from __future__ import annotations

import contextlib
import inspect
from collections.abc import Callable, Iterable, Iterator
from functools import reduce
from itertools import islice
from operator import length_hint
from typing import TYPE_CHECKING, Any, NamedTuple

from msgspec.structs import replace

from snet.columns.rows import Irregular, Rows, row_type
from snet.engine.codegen import Entry
from snet.engine.machine import Machine
from snet.engine.namespace import Namespace, indented
from snet.model.callables import finishing
from snet.model.labels import NONE, Labels
from snet.model.net import Step
from snet.model.patterns import Record
from snet.steps.box import Box, as_record
from snet.steps.functions import Map, Where
from snet.steps.lookup import Lookup
from snet.steps.select import Select

if TYPE_CHECKING:
    from snet.columns.table import Table

_MAX_STEPS = 32
_MAX_COMPILED = 256
# A look at the clock costs as much as a small box. So it comes after ever more rows while those are quick.
_MAX_STRIDE = 64
_QUICK_SECONDS = 0.0005

# The labels of a step's results, in order, or None until it has given one.
Shapes = tuple[tuple[str, ...] | None, ...]


class Stop(NamedTuple):
    """Where a row has ended the loop: what its steps gave, and what the next one raised, if anything."""

    row: Any
    results: tuple[Any, ...]
    # Whether the last result has yet to be applied, because the loop was not compiled for it.
    is_pending: bool = False
    error: BaseException | None = None


class _Compiled(NamedTuple):
    # Takes rows, a function that keeps an output, and the function of each step.
    run: Callable[..., tuple[Any, ...] | None]
    labels: tuple[str, ...]


class RowLoop:
    """The `steps` from the node `start` up to the node `end`. There may be none."""

    def __init__(self, machine: Machine, start: int, runs: Callable[[int], bool]) -> None:
        self.context = machine.context
        self.nodes: list[int] = []
        self.steps: list[Step] = []
        self.end = start
        while runs(self.end) and _fits(step := machine.graph.nodes[self.end].step):
            if len(self.steps) == _MAX_STEPS:
                break
            self.nodes.append(self.end)
            self.steps.append(step)
            [self.end] = machine.graph.nodes[self.end].targets
        self.functions = [_function(machine, node) for node in self.nodes]
        self.only_selects = all(isinstance(step, Select) for step in self.steps)
        self._compiled: dict[tuple[Any, ...], _Compiled] = {}

    def needed(self, later: Labels, first: int = 0) -> Labels:
        """Of the input of the step number `first`, if `later` are needed at the end."""
        return reduce(lambda labels, step: step.needed_labels(labels), reversed(self.steps[first:]), later)

    def selected(self, table: Table) -> Table | None:
        """What a loop that `only_selects` makes of a table. None if a label is missing."""
        columns = table.columns
        with contextlib.suppress(KeyError):
            for step in self.steps:
                assert isinstance(step, Select)
                columns = {new: columns[old] for new, old in step.sources.items()}
            return replace(table, columns=columns)
        return None

    def resume(self, record: Record, stop: Stop) -> Entry | None:
        """How the machine goes on with the row that made the loop stop. `record` is all of its input."""
        at = len(stop.results) - stop.is_pending
        for step, result in zip(self.steps[:at], stop.results, strict=False):
            record = _applied(step, record, result)
        node, following, step = self.nodes[at], [*self.nodes, self.end][at + 1], self.steps[at]
        if not stop.is_pending and stop.error is None:
            return node, (), iter([record])
        try:
            if stop.error is not None:
                raise stop.error
            if isinstance(step, Box):
                return following, (), step.outputs_of(record, stop.results[-1], self.context)
            return following, (), iter([_applied(step, record, as_record(stop.results[-1]))])
        except (Exception, SystemExit) as error:
            self.context.reject(step.failure(record, error))
            return None

    def compiled(self, labels: tuple[str, ...], later: Labels, shapes: Shapes) -> _Compiled:
        if (key := (labels, later, shapes)) not in self._compiled:
            if len(self._compiled) == _MAX_COMPILED:
                self._compiled.clear()
            self._compiled[key] = self._compile(*key)
        return self._compiled[key]

    def _compile(self, labels: tuple[str, ...], later: Labels, shapes: Shapes) -> _Compiled:
        namespace = Namespace()
        given = {label: f"row.f{n}" for n, label in enumerate(labels)}
        # The record, as an expression for the value under each label.
        values, lines = dict(given), []
        for number, (step, shape) in enumerate(zip(self.steps, shapes, strict=True)):
            before = self._results_before(number)
            if not all(label in values for label in _required(step)):
                lines.append(f"return row, ({before})")
                break
            if isinstance(step, Select):
                values = {new: values[old] for new, old in step.sources.items()}
                continue
            lines += _calling(step, number, before, values, namespace.bind)
            if isinstance(step, Where):
                continue
            stopping = f"return row, ({before}x{number},), True"
            lines += [f"if x{number} is None: continue"]
            if shape is None:
                lines.append(stopping)
                break
            results = {label: f"x{number}_{n}" for n, label in enumerate(shape)}
            # Their order shows only in a record that keeps all its labels.
            if len(shape) > 1 and not self.needed(later, number + 1).is_finite:
                names = {f"label{n}": namespace.bind(label) for n, label in enumerate(shape)}
                lines += [
                    f"if type(x{number}) is not dict: {stopping}",
                    f"try: {', '.join(names)} = x{number}",
                    f"except ValueError: {stopping}",
                    f"if {' or '.join(map(' != '.join, names.items()))}: {stopping}",
                ]
            else:
                lines.append(f"if type(x{number}) is not dict or len(x{number}) != {len(shape)}: {stopping}")
            if reads := [f"{name} = x{number}[{namespace.bind(label)}]" for label, name in results.items()]:
                lines += ["try:", *indented(reads), f"except KeyError: {stopping}"]
            values = _applied(step, values, results)
        values = {label: values[label] for label in later.among(values)}
        is_same = list(values.items()) == list(given.items())
        making = (
            "row" if is_same else f"{namespace.bind(row_type(tuple(values)))}({', '.join(values.values())})"
        )
        parameters = ", ".join(["rows", "kept", *(f"f{n}" for n in range(len(self.steps)))])
        body = ["for row in rows:", *indented([*lines, f"kept.append({making})"])]
        body = ["kept += rows"] if is_same and not lines else body
        return _Compiled(namespace.define("rows", parameters, body), tuple(values))

    def _results_before(self, number: int) -> str:
        steps = enumerate(self.steps[:number])
        return "".join("True, " if isinstance(step, Where | Select) else f"x{n}, " for n, step in steps)


class Passage:
    """One batch on its way through a loop. Iterating gives the outputs, up to the end or to what stops it.

    Only the batch and the clock decide where that is, so a replay on another core stops at the same row.
    """

    def __init__(self, loop: RowLoop, slices: Iterable[Rows], later: Labels, deadline: float) -> None:
        # How many rows it has taken, with the one that has made it `stop`, and how many it has given.
        self.taken = self.given = 0
        self.stop: Stop | None = None
        # The values of that row, which the steps may have changed in place.
        self.stopped_values: Record = {}
        self.is_late = self.is_complete = False
        self._loop = loop
        self._slices = slices
        self._later = later
        self._deadline = deadline
        self._shapes: Shapes = (None,) * len(loop.steps)
        self._stride = 1

    def __iter__(self) -> Iterator[Rows]:
        with contextlib.suppress(Irregular):
            for rows in self._slices:
                if self.is_late:
                    return
                outputs, left = self._run(rows)
                self.taken += len(rows.items) - left
                self.given += len(outputs.items)
                if outputs.items:
                    yield outputs
                if self.stop or left:
                    return
            self.is_late, self.is_complete = False, True

    def _run(self, rows: Rows) -> tuple[Rows, int]:
        """Gives the outputs, and how many rows are left."""
        loop, clock = self._loop, self._loop.context.clock
        remaining, began = iter(rows.items), clock()
        kept: list[Any] = []
        compiled = loop.compiled(rows.labels, self._later, self._shapes)
        while length_hint(remaining) and not (self.stop or self.is_late):
            some = remaining if loop.only_selects else islice(remaining, self._stride)
            stopped = compiled.run(some, kept, *loop.functions)
            while stopped and self._learns(stop := Stop(*stopped)):
                compiled = loop.compiled(rows.labels, self._later, self._shapes)
                known = [_giving(result) for result in stop.results]
                stopped = compiled.run([stop.row], kept, *known, *loop.functions[len(known) :])
            if stopped:
                self.stop = Stop(*stopped)
                [self.stopped_values] = Rows(rows.labels, [self.stop.row]).records()
            before, began = began, clock()
            self._stride = min(2 * self._stride, _MAX_STRIDE) if began - before < _QUICK_SECONDS else 1
            self.is_late = began > self._deadline and not self.stop
        return Rows(compiled.labels, kept), length_hint(remaining)

    def _learns(self, stop: Stop) -> bool:
        """Note the labels of a step's first result, if that is all that stopped the loop."""
        at = len(stop.results) - 1
        if (
            not stop.is_pending
            or self._shapes[at] is not None
            or type(result := stop.results[at]) is not dict
        ):
            return False
        declared = getattr(self._loop.steps[at], "outputs", None)
        if not all(type(label) is str for label in result) or (
            declared is not None and result.keys() not in declared
        ):
            return False
        self._shapes = (*self._shapes[:at], tuple(result), *self._shapes[at + 1 :])
        return True


def _fits(step: Step) -> bool:
    if type(step) is Box:
        function = step.code.__call__ if inspect.isclass(step.code) else step.code
        if inspect.isgeneratorfunction(function):
            return False
    elif not isinstance(step, Where | Map | Select | Lookup):
        return False
    return step.needed_labels(NONE).is_finite


def _function(machine: Machine, node: int) -> Callable[..., Any] | None:
    """The same that the machine calls, so that a class box has one instance."""
    match step := machine.graph.nodes[node].step:
        case Box():
            return machine.once(node, lambda: step.function(machine.context))
        case Lookup():
            return machine.once(node, step.build)
        case Where():
            return finishing(step.function)
        case Map():
            return step.function
    return None


def _required(step: Step) -> Iterable[str]:
    return (
        step.required if isinstance(step, Box) else step.sources.values() if isinstance(step, Select) else ()
    )


def _calling(
    step: Step, number: int, before: str, values: dict[str, str], bind: Callable[[object], str]
) -> list[str]:
    if isinstance(step, Box):
        arguments = ", ".join(step.arguments_among(values, bind))
    else:
        items = (f"{bind(label)}: {values[label]}" for label in step.needed_labels(NONE).among(values))
        arguments = f"{{{', '.join(items)}}}"
    call = f"f{number}({arguments})"
    line = f"if not {call}: continue" if isinstance(step, Where) else f"x{number} = {call}"
    return [
        "try:",
        f"    {line}",
        f"except (Exception, SystemExit) as error: return row, ({before}), False, error",
    ]


def _applied(step: Step, record: Record, result: Record) -> Record:
    """What leaves a step whose function gave this result."""
    match step:
        case Select():
            return {new: record[old] for new, old in step.sources.items()}
        case Box():
            return {label: value for label, value in record.items() if label not in step.drop} | result
        case Lookup():
            return record | result
    return dict(result) if isinstance(step, Map) else record


def _giving(result: Any) -> Callable[..., Any]:
    return lambda *arguments, **named: result
