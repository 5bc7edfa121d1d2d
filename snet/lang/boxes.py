"""Boxes as a program declares them, run by the Python functions that they are bound to."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator
from typing import Any

from snet.engine.codegen import Code
from snet.engine.machine import Context
from snet.engine.routers import Start
from snet.lang.consumer import Consumer
from snet.lang.source import Source
from snet.lang.syntax import Syntax, label_of, labels_of, start_of
from snet.lang.tags import as_tag
from snet.model.callables import require_function
from snet.model.errors import Error, MissingLabel, ProgramError, Refusal, brief
from snet.model.net import Net
from snet.model.patterns import ByShape, Record, Shape, Variant, show
from snet.steps.box import Box, each_record


class DeclaredBox(Consumer):
    """Until it is bound it can be checked and drawn, but not run."""

    def __init__(self, source: Source, syntax: Syntax) -> None:
        name, inputs, outputs = syntax.children
        declared = inputs.children if inputs else []
        self.inputs = [label_of(label) for label in declared]
        inherited = {label_of(label) for label in declared if getattr(label, "data", "") == "inherited"}
        super().__init__(
            str(name),
            source.place(start_of(name)),
            frozenset(self.inputs),
            frozenset(self.inputs) - inherited,
            (frozenset(labels_of(output)) for output in outputs.children),
        )
        self._box: Box | None = None

    def bind(self, implementation: Any) -> None:
        if isinstance(implementation, Net) and not isinstance(implementation, Box):
            raise ProgramError(f"box {self.name!r} is bound to a net. Declare it as `net {self.name};`.")
        if not callable(implementation):
            raise ProgramError(f"box {self.name!r} needs a function or class, not {brief(implementation)}")
        if not isinstance(implementation, Box):
            implementation = Box(implementation, name=self.name, inputs=self.inputs)
        require_function(implementation.code, f"box {self.name!r} of an S-Net program")
        self._require_arity(implementation.code)
        self._box = implementation

    def write(self, code: Code) -> None:
        box = self._box
        if box is None:
            raise ProgramError(f"{self.title} is not bound to a function")
        function = code.once(lambda: box.function(code.machine.context))
        arguments = ", ".join(f"r[{code.bind(label)}]" for label in self.inputs)
        self.write_check(code)
        emit = code.bind(self._emitter(code.machine.context))
        code.attempt(f"result = {emit}(r, {code.bind(function)}({arguments}))")
        code.follow("result")

    def _emitter(self, context: Context) -> Callable[[Record, Any], Any]:
        """A function from a record and what the box made of it to the box's outputs."""
        consumed, tags_among = self.consumed, ByShape(self._declared_tags)

        def inherit(record: Record, result: Record) -> Record:
            output = record.copy()
            for label in consumed:
                del output[label]
            output |= result
            for tag in tags_among[tuple(result)]:
                if type(output[tag]) is not int:
                    output[tag] = as_tag(tag, output[tag])
            return output

        def inherit_each(record: Record, results: Any) -> Iterator[Record]:
            try:
                for result in each_record(results):
                    yield inherit(record, result)
            except (Exception, SystemExit) as error:
                context.reject(self.failure(record, error))

        def emit(record: Record, result: Any) -> Any:
            if type(result) is dict:
                return inherit(record, result)
            outputs = inherit_each(record, result)
            return outputs if isinstance(result, Iterator) else list(outputs) or None

        return emit

    def _declared_tags(self, labels: Shape) -> list[str]:
        """The tags among an output's labels, which must be a declared variant."""
        if frozenset(labels) not in self.outputs:
            declared = " or ".join(map(show, self.outputs)) or "no output"
            raise Refusal(f"gave {show(labels)}, but declares {declared}.")
        return [label for label in labels if label.startswith("<")]

    def _require_arity(self, function: Any) -> None:
        if inspect.isclass(function):
            if not any("__call__" in vars(base) for base in function.__mro__):
                raise ProgramError(f"box {self.name!r} is a class, so it needs a __call__ method")
            return
        try:
            signature = inspect.signature(function)
        except ValueError:  # Many built-in functions have none.
            return
        try:
            signature.bind(*self.inputs)
        except TypeError:
            raise ProgramError(
                f"box {self.name!r} is given ({', '.join(self.inputs)}), but its function takes {signature}"
            ) from None


class Initialiser(DeclaredBox):
    """A box without input, which runs once in each instance."""

    starts = True
    # Having run is state: it is what tells one replica from another.
    has_state = True

    def variants(self) -> tuple[Variant, ...]:
        return ()

    def write_check(self, code: Code) -> None:
        code.add(f"if type(r) is not {code.bind(Start)}: {code.reject(f'{code.bind(self.mismatch)}(r)')}")

    def mismatch(self, record: Record) -> Error:
        return MissingLabel(
            f"{self.title} is an initialiser and takes no records. Let them pass it: `{self.name} | []`."
            f"\nrecord: {brief(record)}",
            self.name,
            record,
        )


def declare_box(source: Source, syntax: Syntax) -> DeclaredBox:
    return (DeclaredBox if syntax.children[1] else Initialiser)(source, syntax)
