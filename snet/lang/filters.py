"""Filters, each compiled once into a function from a record to its outputs."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from snet.engine.codegen import Code
from snet.lang import tags
from snet.lang.consumer import Consumer
from snet.lang.expressions import Function
from snet.lang.source import Source
from snet.lang.syntax import Syntax, label_of, labels_of, start_of
from snet.model.patterns import Record, Variant, fits


class Filter(Consumer):
    kind = "filter"

    def __init__(self, source: Source, syntax: Syntax) -> None:
        labels, *cases, otherwise = syntax.children
        pattern = frozenset(labels_of(labels))
        actions = [*(case.children[1] for case in cases), otherwise]
        outputs = [output.children for action in actions for output in action.children]
        super().__init__(
            source.quote(start_of(syntax), syntax.meta.end_pos),
            source.place(start_of(syntax)),
            pattern,
            pattern,
            (frozenset(label_of(item.children[0]) for item in items) for items in outputs),
        )
        self.source, self.syntax = source, syntax
        only_copies = len(outputs) == 1 and all(item.children[1] is None for item in outputs[0])
        self._changes_nothing = not cases and only_copies and self.outputs == (pattern,)

        function = Function(source, pattern)
        body = ["kept = r.copy()", *(f"del kept[{function.bind(label)}]" for label in sorted(pattern))]
        for guard, action in (case.children for case in cases):
            body += [f"if {function.expression(guard)}:", *(f"    {line}" for line in _act(function, action))]
        self._function = function.compile(body + _act(function, otherwise))

    def settings(self) -> object:
        """All its text, of which its name may be only the start."""
        return "".join(self.source.text[start_of(self.syntax) : self.syntax.meta.end_pos].split())

    def leaves_alone(self, labels: Variant) -> bool:
        return self._changes_nothing and fits(labels, self.accepted)

    def build(self) -> Callable[[Record], Any]:
        return self._function

    def write(self, code: Code) -> None:
        self.write_check(code)
        code.call(self.build)


def _act(function: Function, action: Syntax) -> list[str]:
    """Lines that return an action's outputs: None, a record or a list."""
    outputs = [dict(_item(function, item) for item in output.children) for output in action.children]
    if len(outputs) == 1:
        return [*(f"kept[{key}] = {value}" for key, value in outputs[0].items()), "return kept"]
    records = [f"{{**kept, {', '.join(map(': '.join, output.items()))}}}" for output in outputs]
    return [f"return [{', '.join(records)}]" if records else "return None"]


def _item(function: Function, item: Syntax) -> tuple[str, str]:
    """The code for an item's label, and for its value."""
    target, origin = item.children
    label = label_of(target)
    key = function.bind(label)
    if item.data == "field_item":
        return key, f"r[{function.bind(function.readable(origin or target))}]"
    if origin is None:
        return key, f"r[{key}]" if label in function.pattern else "0"
    in_range = f"{-tags.BOUND} <= (value := {function.expression(origin)}) < {tags.BOUND}"
    return key, f"(value if {in_range} else {function.bind(tags.overflow)}({key}))"
