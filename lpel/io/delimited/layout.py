"""Finds the delimiter, the header and the kinds of the columns at the top of a file."""

from __future__ import annotations

import csv
import io
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain, pairwise

from lpel.errors import InputError, OptionError
from lpel.io.delimited.cells import Cells, Kind, number, unmarked
from lpel.io.delimited.kinds import Doubt, decimal_mark, kind_of
from lpel.io.delimited.rows import Dialect, Rows
from lpel.io.lines import not_text
from snet.model.errors import brief

SAMPLE_LINES = 1000

_DELIMITERS = ",;\t|"
_MAX_TITLE_LINES = 20
# Excel's way of naming the delimiter.
_SEP_LINE = re.compile(r'"?sep=([,;:|\t])"?\r?\n')


@dataclass(frozen=True)
class CsvOptions:
    delimiter: str | None = None
    decimal: str | None = None
    header: int | Sequence[str] | None = None
    types: Mapping[str, Kind] = field(default_factory=dict)
    quotes: bool = True

    def __post_init__(self) -> None:
        if self.delimiter is not None:
            require_delimiter(self.delimiter)
        if self.decimal not in (None, ".", ","):
            raise OptionError(f"the decimal mark is '.' or ',', not {self.decimal!r}")
        is_line = type(self.header) is int and self.header > 0
        if not (self.header is None or is_line or (isinstance(self.header, list | tuple) and self.header)):
            raise OptionError(f"header= is a line number from 1 or a list of labels, not {self.header!r}")
        for label, kind in self.types.items():
            if not callable(kind):
                raise OptionError(
                    f"the type of {label!r} is str, int, float, bool or a function, not {kind!r}"
                )


@dataclass(frozen=True)
class Layout:
    dialect: Dialect
    columns: tuple[Cells, ...]
    # The cells of a row, with any empty ones that trail the header.
    width: int


def require_delimiter(delimiter: str) -> None:
    if not re.fullmatch(r"[,;:|\t ^~#\x01\x1f]", delimiter):
        raise OptionError(
            f"a delimiter is one of , ; : | ^ ~ #, a space, a tab, \\x01 or \\x1f, not {delimiter!r}"
        )


def read_layout(rows: Rows, options: CsvOptions, likely: str, known: dict[str, Cells]) -> Layout | None:
    """Take `rows` past the header, or give None if there is none. `known` keeps kinds from file to file."""
    text = _sample(rows, options)
    declared = _SEP_LINE.match(text)
    delimiter = options.delimiter or (declared and declared[1]) or _delimiter(text, likely, options.quotes)
    sample = _parsed(text, Dialect(delimiter, options.quotes))
    lines = list(sample)
    if isinstance(options.header, Sequence):
        line, names = 0, list(options.header)
    elif not (line := options.header or _header_line(sample, after=1 if declared else 0)):
        return None
    elif line not in sample:
        raise InputError(f"{rows.name}: no row with labels starts at line {line}")
    else:
        names = sample[line]
    top = names if line else next(iter(sample.values()), [])
    padded = delimiter != " " and len(top) > 1 and all(cell[:1] == " " for cell in top[1:])
    dialect = Dialect(delimiter, options.quotes, padded)
    if padded:
        sample = _parsed(text, dialect)
        names = sample[line] if line else names
    if line:
        names = _take_header(rows, dialect, line)
    rows.dialect = dialect
    labels = _labels(names, f"{rows.name}, line {line or 1}", is_guess=options.header is None)
    body = {at: sample[at] for at in lines if at > line and at in sample and sample[at] != names}
    columns = _columns(rows.name, labels, body, options, delimiter, known)
    if options.header is None:
        _refuse_second_header(rows.name, columns, body)
    return Layout(dialect, columns, len(names))


def _sample(rows: Rows, options: CsvOptions) -> str:
    """The top of the file. A pipe may stall at any row, so there it ends with the first row of data."""
    skipped = options.header - 1 if isinstance(options.header, int) else 0
    if not rows.live:
        return rows.peek(skipped + SAMPLE_LINES).decode(errors="replace")
    wanted = 1 if isinstance(options.header, Sequence) else 2
    marks = set(options.delimiter or _DELIMITERS)
    for count in range(wanted, _MAX_TITLE_LINES):
        text = rows.peek(skipped + count).decode(errors="replace")
        lines = [line for line in text.split("\n")[skipped:] if not _SEP_LINE.match(line + "\n")]
        if options.header or sum(not marks.isdisjoint(line.strip(",;\t| \r")) for line in lines) >= wanted:
            break
    return text


def _parsed(text: str, dialect: Dialect) -> dict[int, list[str]]:
    """The rows that are not blank, by the line at which they start. The last may be cut short."""
    lines = enumerate(io.StringIO(text.replace("\r", ""), newline="\n"), 1)
    rows = {}
    for start, line in lines:
        # The parser takes more lines only for a row that goes on.
        row = next(dialect.parse(chain([line], (more for _, more in lines)), strict=False), [])
        if _filled_width(row):
            rows[start] = row
    return rows


def _delimiter(text: str, likely: str, quotes: bool) -> str:
    """The one that gives most rows the same number of cells, if that is more than one."""

    def merit(delimiter: str) -> tuple[float, bool, int]:
        rows = _parsed(top, Dialect(delimiter, quotes)).values()
        widths = Counter(len(row) for row in rows if len(row) > 1)
        width, count = widths.most_common(1)[0] if widths else (1, 0)
        is_usual = count * 2 > len(rows) or (count > 1 and len(list(rows)[-1]) == width)
        return count / len(rows) if is_usual else 0, delimiter == likely, width

    top = "\n".join(text.split("\n", 200)[:200])
    return max(_DELIMITERS, key=merit)


def _header_line(sample: dict[int, list[str]], after: int) -> int:
    """The first row that is not a title. A title is much narrower than the table, or stands apart from it."""
    rows = {line: row for line, row in sample.items() if line > after}
    if not rows:
        return 0
    usual = max(Counter(map(len, rows.values())).items(), key=lambda pair: pair[::-1])[0]
    width = max(_filled_width(row) for row in rows.values() if len(row) == usual)
    top = list(rows.items())[:_MAX_TITLE_LINES]
    for (line, row), (following, _) in pairwise(top):
        filled = _filled_width(row)
        is_comment = row[0].startswith("#") and len(row) != usual
        stands_apart = following > line + 1 + sum(cell.count("\n") for cell in row)
        if not (is_comment or filled * 2 <= width or (filled < width and stands_apart)):
            return line
    return top[-1 if len(top) < _MAX_TITLE_LINES else 0][0]


def _take_header(rows: Rows, dialect: Dialect, line: int) -> list[str]:
    rows.dialect = Dialect(quotes=False)
    title = b"".join(iter(lambda: rows.cut(line - rows.line)[2], b""))
    rows.dialect = dialect
    try:
        if re.search(rb"\r[^\r\n]", title):
            raise csv.Error
        return next(dialect.parse([rows.cut(1)[2].decode()], strict=False))
    except csv.Error:
        raise InputError(f"{rows.name}, by line {line}: the file mixes line ends. Save it again.") from None
    except UnicodeDecodeError:
        raise InputError(f"{rows.name}, line {line}: {not_text(rows.encoding)}") from None


def _labels(names: list[str], place: str, *, is_guess: bool) -> list[str]:
    named = names[: _filled_width(names)]
    labels = [unmarked(name.strip()) or f"column{n}" for n, name in enumerate(named, 1)]
    advice = "Give the header's line or the labels with header= or --header."
    if is_guess and all(number(label, None) is not None for label in labels):
        raise InputError(f"{place}: {brief(labels)} looks like data, not like a header. {advice}")
    for label, count in Counter(labels).items():
        if count > 1:
            raise InputError(f"{place}: the header has the label {label!r} {count} times. {advice}")
    return labels


def _columns(
    name: str,
    labels: list[str],
    body: dict[int, list[str]],
    options: CsvOptions,
    delimiter: str,
    known: dict[str, Cells],
) -> tuple[Cells, ...]:
    for label in options.types.keys() - {*labels, *known}:
        raise InputError(f"{name} has no column {label!r} to give a type to, only {brief(labels)}")
    cells = {label: [row[n] for row in body.values() if n < len(row)] for n, label in enumerate(labels)}
    numeric = {label: cells[label] for label in labels if options.types.get(label, int) in (int, float)}
    try:
        decimal = options.decimal or decimal_mark(numeric, delimiter)
    except Doubt as doubt:
        line = next(line for line, row in body.items() if doubt.text in map(str.strip, row))
        raise InputError(
            f"{name}, line {line}: {doubt.label!r} is {doubt.text!r}, and the file does not settle what its "
            "comma means. Name the decimal mark with decimal= or --decimal, or give the column the type str."
        ) from None
    for label in labels:
        earlier = known[label].kind if label in known else None
        kind = options.types.get(label) or earlier or kind_of(cells[label], decimal)
        known[label] = Cells(label, kind, label in options.types, decimal)
    return tuple(known[label] for label in labels)


def _refuse_second_header(name: str, columns: tuple[Cells, ...], body: dict[int, list[str]]) -> None:
    """Units or more labels show as a first row that alone has text, and only that, where numbers belong."""

    def kinds(row: list[str]) -> set[Kind | None]:
        cells = zip(columns, row, strict=False)
        return {kind_of([cell], column.decimal) for column, cell in cells if column.kind in (int, float)} - {
            None
        }

    rows = iter(body.items())
    line, first = next(rows, (0, []))
    if kinds(first) == {str} and len(body) > 1 and all(str not in kinds(row) for _, row in rows):
        raise InputError(
            f"{name}, line {line}: {brief(first)} looks like units or a second header. Remove it, or give "
            "the line of the true header with header= or --header."
        )


def _filled_width(row: list[str]) -> int:
    return max((n for n, cell in enumerate(row, 1) if cell.strip()), default=0)
