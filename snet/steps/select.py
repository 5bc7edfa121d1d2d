"""Keeps some of a record's labels."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from snet.engine.codegen import Code
from snet.model.errors import Error, ProgramError, brief, missing_label
from snet.model.labels import Labels
from snet.model.net import Flow, Net, Step
from snet.model.patterns import Variant


class Select(Step):
    kind = "select"

    def __init__(self, sources: dict[str, str]) -> None:
        # For each label of the result, the label that it is taken from.
        self.sources = sources
        self.name = ", ".join(new if new == old else f"{new}={old}" for new, old in sources.items())

    def variants(self) -> tuple[Variant, ...]:
        return (frozenset(self.sources.values()),)

    def flows(self, labels: Variant) -> Iterable[Flow]:
        return [(frozenset(self.sources), labels)] if labels.issuperset(self.sources.values()) else []

    def needed_labels(self, later: Labels) -> Labels:
        return Labels.of(*self.sources.values())

    def failure(self, record: Any, error: BaseException) -> Error:
        missing = next(label for label in self.sources.values() if label not in record)
        return missing_label(self.title, self.name, missing, record)

    def write(self, code: Code) -> None:
        items = (f"{code.bind(new)}: r[{code.bind(old)}]" for new, old in self.sources.items())
        code.attempt(f"r = {{{', '.join(items)}}}")
        code.owned = True


def select(*labels: str, **renamed: str) -> Net:
    """Keep just these labels, in this order. `select("a", b="old")` keeps `a`, and `old` under the name `b`.

    A record that lacks one of them is a bad record.
    """
    for label in (*labels, *renamed.values()):
        if not isinstance(label, str):
            raise ProgramError(f"snet.select needs labels, not {brief(label)}. Compute values in a box.")
    kept = [*labels, *renamed]
    if not kept or len(set(kept)) < len(kept):
        raise ProgramError(f"snet.select needs at least one label, and each only once, not {kept}")
    return Select({label: label for label in labels} | renamed)
