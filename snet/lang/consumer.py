"""What filters and declared boxes share: they consume one variant, and their outputs inherit the rest."""

from __future__ import annotations

from collections.abc import Iterable

from snet.engine.codegen import Code
from snet.model.errors import Error, MissingLabel, brief
from snet.model.net import Flow, Step
from snet.model.patterns import ByShape, Record, Variant, fits, show


class Consumer(Step):
    def __init__(
        self, name: str, place: str, accepted: Variant, consumed: Variant, outputs: Iterable[Variant]
    ) -> None:
        self.name = name
        self.place = place
        self.accepted = accepted
        self.consumed = consumed
        self.outputs = tuple(dict.fromkeys(outputs))

    @property
    def title(self) -> str:
        return f"{super().title} at {self.place}"

    def variants(self) -> tuple[Variant, ...]:
        return (self.accepted,)

    def flows(self, labels: Variant) -> Iterable[Flow]:
        if not any(fits(labels, variant) for variant in self.variants()):
            return []
        return [((labels - self.consumed) | output, self.consumed) for output in self.outputs]

    def write_check(self, code: Code) -> None:
        matches = code.bind(ByShape(lambda shape: fits(shape, self.accepted)))
        code.add(f"if not {matches}[tuple(r)]: {code.reject(f'{code.bind(self.mismatch)}(r)')}")

    def mismatch(self, record: Record) -> Error:
        if lacking := self.accepted - record.keys():
            reason = f"lacks {show(lacking)}"
        else:
            reason = "has other binding tags"
        return MissingLabel(
            f"{self.title} takes {show(self.accepted)}, but a record with {show(record)} {reason}."
            f"\nrecord: {brief(record)}",
            self.name,
            record,
        )
