"""One record for each item of a list."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence, Set
from typing import Any

from snet.codegen import Code
from snet.errors import Error, ProgramError, Refusal, brief, missing_label
from snet.net import Flow, Net, Step
from snet.patterns import Record, Variant


class Explode(Step):
    kind = "explode"

    def __init__(self, label: str) -> None:
        self.name = self.label = label

    def variants(self) -> tuple[Variant, ...]:
        return (frozenset([self.label]),)

    def flows(self, labels: Variant) -> Iterable[Flow]:
        return [(labels, frozenset())]

    def failure(self, record: Any, error: BaseException) -> Error:
        if self.label not in record:
            return missing_label(self.title, self.name, self.label, record)
        return super().failure(record, error)

    def write(self, code: Code) -> None:
        code.attempt(
            f"items = r[{code.bind(self.label)}]",
            f"if type(items) is not list: items = {code.bind(_items)}(items)",
        )
        if (scratchpad := code.scratchpad_ahead()) is not None:
            code.end(f"{code.bind(scratchpad.item_adder(self.label))}(r, items)")
        else:
            code.fan_out((code.targets[0], f"{code.bind(self._records)}(r, items)"))

    def _records(self, record: Record, items: Sequence[Any]) -> Iterable[Record]:
        label = self.label
        return (record | {label: item} for item in items)


def _items(value: Any) -> Sequence[Any]:
    if value is None:
        return ()
    if isinstance(value, str | bytes | Mapping) or not isinstance(value, Iterable):
        raise Refusal(f"needs a list, but got the {type(value).__name__} {brief(value)}.")
    if isinstance(value, Set):
        # The order of a set of strings differs from one process to the next.
        return sorted(value)
    return value.tolist() if getattr(value, "ndim", 0) == 1 else list(value)  # type: ignore[attr-defined]


def explode(label: str) -> Net:
    """Replace a record by one for each item of its list under `label`, with that item in the list's place."""
    if not isinstance(label, str):
        raise ProgramError(f"snet.explode needs a label, not {brief(label)}")
    return Explode(label)
