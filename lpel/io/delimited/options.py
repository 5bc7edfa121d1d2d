"""What the user says about a CSV or TSV file. Every file source has these, so this imports little."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Literal

from msgspec import Struct, field

from lpel.errors import OptionError
from snet.model.callables import is_async
from snet.model.patterns import name_of

if TYPE_CHECKING:
    from lpel.io.delimited.cells import Kind

Totals = Literal["skip", "keep"]


class CsvOptions(Struct, frozen=True):
    delimiter: str | None = None
    decimal: str | None = None
    header: int | Sequence[str] | None = None
    types: Mapping[str, Kind] = field(default_factory=dict)
    quotes: bool = True
    totals: Totals | None = None
    # Gives a type to each label, for a reader that does not know them beforehand.
    type_of: Callable[[str], Kind] | None = None

    def __post_init__(self) -> None:
        if self.delimiter is not None:
            require_delimiter(self.delimiter)
        if self.decimal not in (None, ".", ","):
            raise OptionError(f"the decimal mark is '.' or ',', not {self.decimal!r}")
        if self.totals not in (None, "skip", "keep"):
            raise OptionError(f"totals= is 'skip' or 'keep', not {self.totals!r}")
        is_line = type(self.header) is int and self.header > 0
        if not (self.header is None or is_line or (isinstance(self.header, list | tuple) and self.header)):
            raise OptionError(f"header= is a line number from 1 or a list of labels, not {self.header!r}")
        for label, kind in self.types.items():
            if not callable(kind) or is_async(kind):
                raise OptionError(
                    f"the type of {label!r} is str, int, float, bool or a plain function, not {kind!r}"
                )

    def fingerprint(self) -> str:
        """Checkpoints hold this text. It lacks `totals`, so that a job can go on after such a row."""
        marks = f"delimiter={self.delimiter!r}, decimal={self.decimal!r}, header={self.header!r}"
        types = {label: name_of(kind) for label, kind in self.types.items()}
        return f"CsvOptions({marks}, types={{}}, quotes={self.quotes!r}) {types}"


def require_delimiter(delimiter: str) -> None:
    if not re.fullmatch(r"[,;:|\t ^~#\x01\x1f]", delimiter):
        raise OptionError(
            f"a delimiter is one of , ; : | ^ ~ #, a space, a tab, \\x01 or \\x1f, not {delimiter!r}"
        )
