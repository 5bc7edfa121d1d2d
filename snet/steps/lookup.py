"""Adds to each record the row that a fixed table has for its key."""

from __future__ import annotations

import contextlib
import copy
from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import Any, Literal

from snet.model.errors import Error, ProgramError, Refusal, brief
from snet.model.frames import is_table, to_arrow
from snet.model.keys import key_failure, key_function, key_labels, keyed_name, require_comparable
from snet.model.labels import Labels, labels_read
from snet.model.net import Flow, Key, Net, Step, checked_key
from snet.model.patterns import IMMUTABLE, Record, Variant
from snet.model.shared_data import shared
from snet.model.warning import warn
from snet.model.zoned import pinned

Table = Iterable[Record] | Mapping[Any, Any]


class Lookup(Step):
    """It has no state, so it is fused with the steps around it. Each machine gets the table once."""

    kind = "lookup"

    def __init__(self, rows: dict[Hashable, Any], key: Key, into: str | None, keeps: bool, name: str) -> None:
        self.key = key
        self.name = name
        self.into = into
        self.keeps_lone = keeps
        self.labels = [into] if into else list({label: None for row in rows.values() for label in row})
        self._kinds = set(map(_kind, rows))
        self._is_immutable = all(_is_immutable(row, is_whole=into is not None) for row in rows.values())
        self._rows = shared(rows)

    def settings(self) -> object:
        return self.into, self.keeps_lone

    def flows(self, labels: Variant) -> Iterable[Flow]:
        return [(labels.union(self.labels), frozenset())]

    def needed_labels(self, later: Labels) -> Labels:
        # A record that already has one of the table's labels is refused, and `into` keeps its place.
        return labels_read(self.key) | later | Labels.of(*() if self.into else self.labels)

    def failure(self, record: Any, error: BaseException) -> Error:
        return key_failure(self, self.key, record) or super().failure(record, error)

    def build(self) -> Callable[[Record], Record | None]:
        rows, key_of, into = self._rows.value, key_function(self.key), self.into
        kinds = self._kinds.copy()
        blank, is_immutable = dict.fromkeys(self.labels), self._is_immutable

        def look_up(record: Record) -> Record | None:
            key = key_of(record)
            if (row := rows.get(key if type(key) is str else pinned(key))) is None:
                self._check_kind(key, kinds)
                if not self.keeps_lone:
                    return None
            elif not is_immutable:
                row = copy.deepcopy(row)
            if into:
                return {**record, into: row.copy() if type(row) is dict else row}
            result = {**record, **blank, **(row or blank)}
            if len(result) < len(record) + len(blank):
                raise Refusal(
                    f"would overwrite the record's {min(blank.keys() & record.keys())!r} with the table's. "
                    "Give into= to put the row under a label of its own."
                )
            return result

        return look_up

    def _check_kind(self, key: Any, known: set[Any]) -> None:
        if key is not None and known and (kind := _kind(key)) not in known:
            known.add(kind)
            warn(f"{self.title} can find no row for {brief(key)}, since no key of its table is of that type.")


def _kind(key: Any) -> Any:
    """Keys of different kinds are never equal, as "7" and 7 are not."""
    return tuple(map(_kind, key)) if type(key) is tuple else isinstance(key, str)


def _is_immutable(row: Any, *, is_whole: bool) -> bool:
    return IMMUTABLE.issuperset(map(type, row.values() if type(row) is dict or not is_whole else [row]))


def _rows_of(given: Any) -> list[Record]:
    import pyarrow as pa

    try:
        table = to_arrow(given)
        for number, field in enumerate(table.schema):
            # Nanoseconds would come as pandas' classes, which are kept only where Python's would round.
            if pa.types.is_temporal(field.type) and getattr(field.type, "unit", None) == "ns":
                with contextlib.suppress(pa.ArrowInvalid):
                    kind = pa.timestamp("us", field.type.tz) if hasattr(field.type, "tz") else None
                    kind = kind or (pa.time64 if pa.types.is_time(field.type) else pa.duration)("us")
                    table = table.set_column(number, field.name, table.column(number).cast(kind))
        if twice := [label for label in table.column_names if table.schema.get_field_index(label) < 0]:
            raise ValueError(f"it has two columns called {twice[0]!r}")
        return list(table.to_pylist(maps_as_pydicts="strict"))
    except (pa.ArrowException, KeyError, OverflowError, TypeError, ValueError) as error:
        raise ProgramError(f"snet.lookup cannot read its table: {'; '.join(map(str, error.args))}") from None


def _index(table: Any, key: Key, *, drops_key: bool) -> dict[Hashable, Any]:
    if is_table(table):
        table = _rows_of(table)
    if isinstance(table, str | bytes) or not isinstance(table, Iterable):
        is_path = isinstance(table, str) or hasattr(table, "__fspath__")
        advice = f" To read a file, pass lpel.read({str(table)!r})." if is_path else ""
        raise ProgramError(f"snet.lookup needs records or a dict as its table, not {brief(table)}.{advice}")
    if getattr(table, "live", False):
        raise ProgramError(
            "snet.lookup reads its table to the end, but this source is live. Pass follow=False, "
            "or use snet.asof for a table that changes."
        )
    rows: dict[Hashable, Any] = {}
    key_of, dropped = key_function(key), key_labels(key) if drops_key else ()
    for number, row in enumerate(table, 1):
        where = f"row {number} of the table of snet.lookup"
        if not isinstance(row, Mapping):
            raise ProgramError(f"{where} is {brief(row)}, but a record is a dict")
        if missing := [label for label in key_labels(key) if label not in row]:
            raise ProgramError(
                f"{where} has no {missing[0]!r}, only {brief(list(row))}. Name its key with table_key=."
            )
        value, rest = pinned(key_of(dict(row))), {label: row[label] for label in row if label not in dropped}
        try:
            first = rows.setdefault(value, rest)
        except TypeError:
            raise ProgramError(f"{where} has the key {brief(value)}, which is not hashable") from None
        if first is not rest and first != rest:
            raise ProgramError(
                f"{where} has the key {brief(value)} of an earlier row that differs from it. "
                "For several rows of one key, use snet.join."
            )
    return rows


def lookup(
    table: Table,
    key: Key,
    *,
    table_key: Key | None = None,
    into: str | None = None,
    how: Literal["left", "inner"] = "left",
    name: str | None = None,
) -> Net:
    """Add to each record the labels of the table's row for its key.

    The table is read once, by this call, and must fit in memory. For one that changes, use `snet.asof`.

    :param table: A list of records, a source that ends such as `lpel.read("sites.csv")`, an Arrow, Polars or
        pandas table, or a dict from key to row. No two different rows may have the same key.
    :param key: A label, a tuple of labels or a function of the record.
    :param table_key: The same for the table's rows, if their key has another name.
    :param into: Put the whole row under this label. A dict's values may then be of any type. Without it, a
        record that already has one of the table's other labels is a bad record.
    :param how: With "left", a record that has no row gets None under each label. With "inner" it is dropped.
    :param name: The step's name in reports and errors.
    """
    if how not in ("left", "inner"):
        raise ProgramError(f"how must be 'left' or 'inner', not {brief(how)}")
    if into is not None and not (isinstance(into, str) and into):
        raise ProgramError(f"into must be a label, not {brief(into)}")
    key = checked_key(key)
    if not isinstance(table, Mapping):
        table_key = key if table_key is None else checked_key(table_key)
        require_comparable(key, table_key)
        rows = _index(table, table_key, drops_key=into is None)
    elif table_key is not None:
        raise ProgramError("a dict has its keys already, so snet.lookup takes no table_key= with one")
    else:
        rows = {pinned(value): row if into else _without_key(row, key) for value, row in table.items()}
    return Lookup(rows, key, into, how == "left", name or keyed_name("lookup", key))


def _without_key(row: Any, key: Key) -> Record:
    if not isinstance(row, Mapping):
        raise ProgramError(f"snet.lookup needs into=, the label for values such as {brief(row)}")
    return {label: value for label, value in row.items() if label not in key_labels(key)}
