"""One record for each item of a list."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, MappingView, Sequence, Set
from typing import Any

from snet.engine.codegen import Code
from snet.model.errors import Error, ProgramError, Refusal, brief, missing_label
from snet.model.labels import Labels
from snet.model.net import Flow, Net, Step
from snet.model.numpy_values import from_numpy, is_array
from snet.model.patterns import Record, Variant

_NO_LISTS = (str, bytes, bytearray, Mapping)


class Explode(Step):
    kind = "explode"

    def __init__(self, label: str) -> None:
        self.name = self.label = label

    def variants(self) -> tuple[Variant, ...]:
        return (frozenset([self.label]),)

    def flows(self, labels: Variant) -> Iterable[Flow]:
        return [(labels, frozenset())]

    def needed_labels(self, later: Labels) -> Labels:
        return Labels.of(self.label) | later

    def failure(self, record: Any, error: BaseException) -> Error:
        if self.label not in record:
            return missing_label(self.title, self.name, self.label, record)
        return super().failure(record, error)

    def write(self, code: Code) -> None:
        code.attempt(
            f"items = r[{code.bind(self.label)}]",
            f"if type(items) is not list: items = {code.bind(_items)}(items)",
        )
        if (combiner := code.combiner_ahead()) is not None:
            code.end(f"{code.bind(combiner.item_adder(self.label))}(r, items)")
        else:
            code.fan_out((code.targets[0], f"{code.bind(self._records)}(r, items)"))

    def _records(self, record: Record, items: Sequence[Any]) -> Iterable[Record]:
        label = self.label
        return (record | {label: item} for item in items)


def _items(value: Any) -> Sequence[Any]:
    if value is None:
        return ()
    dimensions = getattr(value, "ndim", 1)
    if isinstance(value, _NO_LISTS) or not (isinstance(value, Iterable) and dimensions):
        raise Refusal(f"needs a list, but got the {type(value).__name__} {brief(value)}.")
    if isinstance(value, Set) and not isinstance(value, MappingView):
        # The order of a set of strings differs from one process to the next.
        try:
            return sorted(value)
        except TypeError:
            raise Refusal(f"cannot sort the set {brief(value)}. Give it a list.") from None
    if dimensions == 1 and hasattr(value, "tolist"):
        return from_numpy(value) if is_array(value) else value.tolist()  # type: ignore[no-any-return]
    return list(value)


def explode(label: str) -> Net:
    """Replace a record by one for each item of its list under `label`, with that item in the list's place."""
    if not isinstance(label, str):
        raise ProgramError(f"snet.explode needs a label, not {brief(label)}")
    return Explode(label)
