"""Finds the delimiter, the header and the kinds of the columns at the top of a file."""

from __future__ import annotations

import csv
import io
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain, pairwise, repeat, zip_longest
from typing import Any

from lpel.errors import InputError
from lpel.io.delimited.cells import MISSING, OPEN, TRUTHS, Cells, number, unmarked
from lpel.io.delimited.kinds import decimal_mark, forms_of, kind_of
from lpel.io.delimited.options import CsvOptions, Totals
from lpel.io.delimited.rows import Dialect, Rows
from lpel.io.lines import not_text
from snet.model.errors import brief

SAMPLE_LINES = 1000

_DELIMITERS = ",;\t|"
_MAX_TITLE_LINES = 20
# Excel's way of naming the delimiter.
_SEP_LINE = re.compile(r'"?sep=([,;:|\t])"?\r?\n')
_SPACED = re.compile(r"1{1,3}( 111)+")
_QUOTED_COMMA = r"""["][-+−(]?[\d\s.']*,[\d\s.,']*(?:[eE][-+]?\d+)?[-)]?\s*"(?<!",")"""
_HEADER_ADVICE = "Give the header's line or the labels with header= or --header."


@dataclass(frozen=True)
class Layout:
    dialect: Dialect
    columns: tuple[Cells, ...]
    # The cells of a row, with any empty ones that trail the header.
    width: int
    totals: Totals | None

    def __reduce__(self) -> Any:
        """It travels with each batch, and a few long tuples are quicker than many short ones."""
        return _layout, (self.dialect, tuple(zip(*self.columns, strict=True)), self.width, self.totals)


def _layout(dialect: Dialect, facts: tuple[Any, ...], width: int, totals: Totals | None) -> Layout:
    return Layout(dialect, tuple(map(Cells, *facts)), width, totals)


def read_layout(
    rows: Rows, options: CsvOptions, likely: str, known: dict[str, Cells], earlier: Layout | None = None
) -> Layout | None:
    """Take `rows` past the header, or give None if there is none.

    `known` keeps kinds from file to file, and `earlier` is the layout of the file before.
    """
    text = _sample(rows, options)
    if earlier and options.header in (None, 1) and _goes_on(earlier, text):
        _take_header(rows, earlier.dialect, 1)
        return earlier
    declared = _SEP_LINE.match(text)
    delimiter = options.delimiter or (declared and declared[1]) or _delimiter(text, likely, options.quotes)
    sample = _parsed(text, Dialect(delimiter, options.quotes))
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
    body = {at: row for at, row in sample.items() if at > line and row != names}
    # A column without a name counts if it has values.
    width = min(max(map(_filled_width, [names, *body.values()])), len(names))
    labels = [unmarked(name.strip()) or f"column{n}" for n, name in enumerate(names[:width], 1)]
    for label, count in Counter(labels).items():
        if count > 1:
            fault = f"the header has the label {label!r} {count} times"
            raise InputError(f"{rows.name}, line {line or 1}: {fault}. {_HEADER_ADVICE}")
    cells = chain(zip_longest(*body.values(), fillvalue=""), repeat(()))
    forms = dict(zip(labels, map(forms_of, cells), strict=False))
    columns = _columns(rows.name, forms, body, options, delimiter, known)
    if options.header is None and (doubt := _doubt_about_header(sample, line, columns, forms)):
        raise InputError(f"{rows.name}, line {line}: {brief(labels)} {doubt}. {_HEADER_ADVICE}")
    has_numbers = any(column.kind in (int, float) for column in columns)
    return Layout(dialect, columns, len(names), options.totals or (None if has_numbers else "keep"))


def _goes_on(earlier: Layout, text: str) -> bool:
    """Whether a file starts with the same labels, and can settle no more: no kind, and no decimal mark.

    Finding a layout takes as long as reading some thousand rows, which would show among many small files.
    """
    dialect, (header, _, body) = earlier.dialect, text.partition("\n")
    if dialect.padded or not all(each.kind and each.decimal is None for each in earlier.columns):
        return False
    names = next(dialect.parse([header.replace("\r", "")], strict=False), [])
    if len(names) != earlier.width or names != [column.label for column in earlier.columns]:
        return False
    has_commas = '"' in body and re.search(_QUOTED_COMMA, body) if dialect.delimiter == "," else "," in body
    return not has_commas and not set(body.lstrip().partition("\n")[0]) <= set(f"- \r{dialect.delimiter}")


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
    found = [delimiter for delimiter in _DELIMITERS if delimiter in top and delimiter != likely]
    return max([*found, likely], key=merit) if found else likely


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
        if not (is_comment or filled * 2 <= width or (filled < width and _is_apart(row, line, following))):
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


def _columns(
    name: str,
    forms: dict[str, Counter[str]],
    body: dict[int, list[str]],
    options: CsvOptions,
    delimiter: str,
    known: dict[str, Cells],
) -> tuple[Cells, ...]:
    for label in options.types.keys() - {*forms, *known}:
        raise InputError(f"{name} has no column {label!r} to give a type to, only {brief(list(forms))}")
    types = {label: options.type_of(label) for label in forms} if options.type_of else options.types
    numeric = {label: own for label, own in forms.items() if types.get(label, int) in (int, float)}
    earlier = next((known[label].decimal for label in forms if label in known), OPEN)
    decimal, doubt = options.decimal, ""
    if decimal is None:
        decimal, doubt = decimal_mark(numeric.values(), delimiter, earlier)
    for n, (label, own) in enumerate(forms.items()):
        kind = types.get(label) or (label in known and known[label].kind)
        if doubt in numeric.get(label, ()):
            fault = "the file does not settle its decimal mark. Name that with decimal= or --decimal"
        elif not kind and own and all(map(_SPACED.fullmatch, own)):
            doubt, fault = next(iter(own)), "that may be a number or a code. Give the column the type int"
        else:
            known[label] = Cells(label, kind or kind_of(own, decimal), label in types, decimal)
            continue
        line, row = next((at, row) for at, row in body.items() if doubt in forms_of(row[n : n + 1]))
        raise InputError(
            f"{name}, line {line}: {label!r} is {row[n]!r}, and {fault}, "
            "or give it the type str with types= or --types."
        )
    return tuple(known[label] for label in forms)


def _doubt_about_header(
    sample: dict[int, list[str]], line: int, columns: tuple[Cells, ...], forms: dict[str, Counter[str]]
) -> str | None:
    for label, own in forms.items():
        is_like_cells = any("1" in form and form in own for form in forms_of([label]))
        is_value = number(label, ".") is not None or number(label, ",") is not None or label.lower() in TRUTHS
        if is_value or (is_like_cells and label in sample[line]):
            return "looks like data, not like a header"
    below = "".join(next((row for at, row in sample.items() if at > line), [])).strip()
    if len(below) > 1 and set(below) <= {"-", " "}:
        return "has a row of dashes below it, which may be units or missing values"
    # Words above numbers show a header. Without them, only a blank line or a # shows a title.
    above = max((at for at in sample if at < line), default=0)
    is_title = not above or _is_apart(sample[above], above, line) or re.match("#|sep=", sample[above][0])
    heads = (cell for cell, column in zip(sample[line], columns, strict=False) if column.kind in (int, float))
    if not is_title and MISSING.issuperset(map(str.strip, heads)):
        return f"may be the header, or data under the header {brief(sample[above])} of line {above}"
    return None


def _is_apart(row: list[str], line: int, following: int) -> bool:
    return following > line + 1 + sum(cell.count("\n") for cell in row)


def _filled_width(row: list[str]) -> int:
    width = len(row)
    while width and not row[width - 1].strip():
        width -= 1
    return width
