"""Boxes that are called with the values of many records at once."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, Literal

from snet.columns.arguments import ArrowArrays, Lists, NumPyArrays
from snet.columns.calls import Calls, Parameter
from snet.columns.table import ARROW_TYPES
from snet.engine.codegen import Code
from snet.model.errors import ProgramError
from snet.model.units import Duration, seconds
from snet.steps.box import Box

DEFAULT_WAIT = "10ms"

_FORMS: dict[Any, Lists] = {
    False: Lists(),
    True: NumPyArrays(),
    "numpy": NumPyArrays(),
    "arrow": ArrowArrays(),
}


class ColumnBox(Box):
    """Its meaning is that of being called for each record alone, with columns of length one."""

    gathers = True

    def __init__(
        self,
        code: Callable[..., Any],
        *,
        columns: bool | Literal["numpy", "arrow"] = False,
        batch: int | None = None,
        wait: Duration | None = None,
        types: Mapping[str, type] | None = None,
        **options: Any,
    ) -> None:
        super().__init__(code, **options)
        if not isinstance(columns, bool | str) or columns not in _FORMS:
            raise ProgramError(f"{self.title}: columns= is True, 'numpy' or 'arrow', not {columns!r}")
        self.form = _FORMS[columns]
        self.group = self._read_group(batch, wait)
        self.limits_wait = wait is not None
        self.types = dict(types or {})
        if self.types and not columns:
            raise ProgramError(f"{self.title}: types= needs columns=True or columns='arrow'")
        self.takes_rest = any(not label for label, _ in self._parameters)
        self.parameters = [
            Parameter(label, p.name, p.kind is p.KEYWORD_ONLY, p.default)
            for label, p in self._parameters
            if label
        ]
        for label, kind in self.types.items():
            if kind not in ARROW_TYPES:
                raise ProgramError(f"{self.title}: the type of {label!r} is bool, int, float or str")
            if not self.takes_rest and all(label != p.label for p in self.parameters):
                raise ProgramError(f"{self.title} gives a type for {label!r}, which it does not read")

    def calls(self, code: Code) -> Calls:
        """What calls this box on the core for which `code` is written."""

        def make() -> Calls:
            return Calls(self, self.function(code.machine.context), code.machine.context)

        return code.once(make)

    def write(self, code: Code) -> None:
        # Where state or a feedback loop fixes the order of work, no other records can be waited for.
        code.add(f"[r] = {code.bind(self.calls(code).on_records)}([r])", f"if r is None: {code.DROP}")
        code.owned = True

    def _read_group(self, batch: int | None, wait: Duration | None) -> tuple[int, float] | None:
        if batch is None:
            if wait is not None:
                raise ProgramError(f"{self.title}: wait= needs batch=, the size of the group to wait for")
            return None
        if type(batch) is not int or batch < 1:
            raise ProgramError(f"{self.title}: batch= is a positive whole number, not {batch!r}")
        try:
            return batch, seconds(DEFAULT_WAIT if wait is None else wait, "wait", zero=True)
        except ValueError as error:
            raise ProgramError(f"{self.title}: {error}") from None
