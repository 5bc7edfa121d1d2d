"""Aggregates: what a fold or window keeps of its records."""

from __future__ import annotations

import copy
import operator
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from decimal import Decimal
from fractions import Fraction
from functools import partial, reduce
from typing import Any, NamedTuple

from snet.engine.keyed import Operator, Partition
from snet.engine.machine import Context
from snet.engine.namespace import Namespace
from snet.model.callables import finishing, require_function
from snet.model.errors import ProgramError, Refusal, blame, brief
from snet.model.keys import key_function, key_labels
from snet.model.labels import NONE, Labels, labels_read
from snet.model.net import Key, checked_key
from snet.model.numpy_values import from_numpy, is_array
from snet.model.patterns import Record, Test
from snet.model.zoned import pinned, unpinned
from snet.state.integer_arrays import narrowed, plus
from snet.state.mixed import is_mixed, mixed, parts_of

# One running total for each aggregate.
Totals = list[Any]
Add = Callable[[Totals, tuple[Any, ...]], Totals]
TimeOf = Callable[[Record], int]

PLAIN: frozenset[type] = frozenset({int, float, bool, type(None)})
# Any two of these can be compared, and are never set aside for the values that came before them.
REAL = PLAIN | {Decimal, Fraction}
EXTREMES = ("min", "max")
_TEXT = (str, bytes, bytearray)


def _unchanged(value: Any) -> Any:
    return value


def whole_record(record: Record) -> Any:
    return record.copy()


class Given(NamedTuple):
    """What an aggregate reads of a record, in the words of its user."""

    of: Key | None = None
    by: Key | None = None
    where: Test | None = None


_NOTHING = Given()


@dataclass(frozen=True)
class Aggregate:
    # The value to take from each record. None if the aggregate needs none.
    of: Key | None
    start: Callable[[], Any]
    # A function from total and value to the new total, or statements to compile into the operator's loop.
    add: Callable[[Any, Any], Any] | str
    merge: Callable[[Any, Any], Any] | None
    finish: Callable[[Any], Any] = _unchanged
    numeric: bool = False
    # Names a built-in aggregate. `snet.state.columnar` can total many records at once for one.
    kind: str = ""
    # What the statements of `add` call as `{assist}`.
    assist: Callable[..., Any] | None = None
    # Statements that run before any total changes. They may fail, and leave `{new}` for those of `add`.
    trial: str = ""
    # For one that compares, and so may have a mixed total: gives the best value in a part of that.
    best: Callable[[Any], Any] | None = None
    # Whether a `min` or `max` keeps the first of equal values.
    first_wins: bool = True
    given: Given = _NOTHING
    # For one that ranks records: how many it keeps, and whether also those that tie with the last.
    keeps: tuple[int, bool] = (1, False)
    # Gives its form for a window, where it goes by the records' times instead of their order.
    in_time: Callable[[TimeOf], Aggregate] | None = None

    @property
    def reads(self) -> tuple[str, ...]:
        return (*key_labels(self.given.of), *key_labels(self.given.by))


def filtered(aggregate: Aggregate, where: Test | None) -> Aggregate:
    """The aggregate, which must skip None, of only the records for which `where` is true."""
    if aggregate.given is _NOTHING:
        aggregate = replace(aggregate, given=Given(aggregate.of))
    if where is None:
        return aggregate
    require_function(where, "where=", returns=True)
    test, value_of = finishing(where), key_function(aggregate.of)
    return replace(
        aggregate,
        of=lambda record: value_of(record) if test(record) else None,
        given=aggregate.given._replace(where=where),
    )


def reading(of: Key, convert: Callable[[Any], Any]) -> dict[str, Any]:
    """An aggregate's `of` and `given`. What `convert` refuses has changed no total."""
    value_of = key_function(checked_key(of))
    return {
        "of": lambda record: None if (value := value_of(record)) is None else convert(value),
        "given": Given(checked_key(of)),
    }


def _boxed(of: Key) -> dict[str, Any]:
    """As `reading`, for an aggregate to which None is a value."""
    value_of = key_function(of)
    return {"of": lambda record: (value_of(record),), "given": Given(of)}


def count(of: Key | None = None, *, where: Test | None = None) -> Aggregate:
    """The number of records, or with `of` the number in which that is not None."""
    if of is None and where is None:
        return Aggregate(None, int, "{total} += 1", operator.add, kind="count")
    of, add = None if of is None else checked_key(of), "if {value} is not None: {total} += 1"
    counted = Aggregate(bool if of is None else of, int, add, operator.add, kind="count", given=Given(of))
    return filtered(counted, where)


def sum(of: Key, *, where: Test | None = None) -> Aggregate:
    """The sum of a label, or of a function of the record. None is skipped, and text is refused.

    Integers never wrap round: a sum of arrays that int64 cannot hold is an array of Python's integers.
    """
    add = "if {value} is not None: " + _adding("{total}")
    total = Aggregate(checked_key(of), int, add, plus, narrowed, numeric=True, kind="sum", assist=plus)
    return filtered(total, where)


def mean(of: Key, *, where: Test | None = None) -> Aggregate:
    """The mean of the values that are not None, or None if there are none."""
    average = Aggregate(
        checked_key(of),
        lambda: [0, 0],
        "if {value} is not None: pair = {total}; " + _adding("pair[0]") + "; pair[1] += 1",
        lambda a, b: [plus(a[0], b[0]), a[1] + b[1]],
        lambda pair: narrowed(pair[0]) / pair[1] if pair[1] else None,
        numeric=True,
        kind="mean",
        assist=plus,
    )
    return filtered(average, where)


def min(of: Key, *, where: Test | None = None) -> Aggregate:
    """The least of the values that are not None, NaN if any is NaN, or None if there are none."""
    return filtered(_extreme(of, "min"), where)


def max(of: Key, *, where: Test | None = None) -> Aggregate:
    """The greatest of the values that are not None, NaN if any is NaN, or None if there are none."""
    return filtered(_extreme(of, "max"), where)


def collect(of: Key | None = None, *, repeats: bool = True, where: Test | None = None) -> Aggregate:
    """A list of the values, or of the whole records, in the order in which they came.

    Without `repeats`, a value that equals the one before it is left out, as `uniq` would.
    """
    of = whole_record if of is None else checked_key(of)
    if repeats:
        every = Aggregate(of, list, add := "{total}.append({value})", operator.iadd, kind="collect")
    else:
        add = "if not {total} or {total}[-1] != {value}: {total}.append({value})"
        every = Aggregate(of, list, add, _joined_without_repeat, kind="collect changes")
    if where is None:
        return filtered(every, None)
    return filtered(
        replace(every, add="if {value}:\n    " + add.replace("{value}", "{value}[0]"), **_boxed(of)), where
    )


def aggregate(
    add: Callable[[Any, Any], Any],
    initial: Any,
    *,
    of: Key | None = None,
    merge: Callable[[Any, Any], Any] | None = None,
    finish: Callable[[Any], Any] = _unchanged,
    where: Test | None = None,
) -> Aggregate:
    """An aggregate of your own: `add(total, value)` returns the new total, and may change the old one.

    `initial` is the first total, or a function that makes it. The value is the whole record unless `of`
    names a label. `finish(total)` gives the result. `merge(older, newer)` joins two totals, each of which
    began as `initial`: sessions need it, and with it every core folds a share of the records.
    """
    for function in (add, finish, *([merge] if merge else [])):
        require_function(function, "snet.aggregate")
    of = _unchanged if of is None else checked_key(of)
    add = finishing(add)
    own = Aggregate(of, maker_of(initial), add, merge and finishing(merge), finishing(finish))
    if where is None:
        return filtered(own, None)
    return filtered(
        replace(own, add=lambda total, box: add(total, box[0]) if box else total, **_boxed(of)), where
    )


def maker_of(initial: Any) -> Callable[[], Any]:
    """A function that makes a first state which no other key shares."""
    if callable(initial):
        require_function(initial, "initial=")
        return finishing(initial)
    return partial(_unchanged if type(initial) in PLAIN else copy.deepcopy, initial)


def require_options(user: str, **options: Any) -> None:
    """Refuse an aggregate whose name Python has matched to an option."""
    for name, given in options.items():
        if isinstance(given, Aggregate):
            raise ProgramError(f"{name!r} is an option of {user}; give the aggregate another name")


def _adding(total: str) -> str:
    """A statement. Not `+=`, which would hold an array of totals to the type of its first term."""
    is_plain = f"type({{value}}) is float or type({{value}}) is type({total}) is int"
    return f"{total} = {total} + {{value}} if {is_plain} else {{assist}}({total}, {{value}})"


def in_any_order(aggregate: Aggregate) -> Aggregate:
    """A `min` or `max` that picks among equals, such as 1 and 1.0, by their `repr` and not by their order."""
    if aggregate.kind not in EXTREMES:
        return aggregate
    return replace(aggregate, **_comparing(aggregate.kind, first_wins=False))


def _extreme(of: Key, kind: str) -> Aggregate:
    extreme = Aggregate(checked_key(of), type(None), "{total} = {new}", None, unpinned, True, kind)
    return replace(extreme, best=unpinned, **_comparing(kind, first_wins=True))


def _comparing(kind: str, *, first_wins: bool) -> dict[str, Any]:
    sign, beats = ("<", operator.lt) if kind == "min" else (">", operator.gt)

    def better(a: Any, b: Any) -> Any:
        if a is None or b is None:
            return b if a is None else a
        try:
            return b if beats(b, a) or b != b or not (first_wins or a != b or repr(a) <= repr(b)) else a
        except ArithmeticError:  # A Decimal refuses to be compared with NaN.
            return b if b != b else a
        except TypeError:
            return mixed(better, a, b)

    def add_unusual(total: Any, value: Any) -> Any:
        new = better(total, value)
        if type(value) not in REAL and len(parts_of(new)) > len(parts_of(total)):
            raise Refusal(
                f"cannot compare {brief(unpinned(value))} with earlier values. Convert it upstream."
            )
        return new

    wins = "{value} is not None and ({total} is None or {value} " + sign + " {total} or {value} != {value})"
    unusual, kept = "{assist}({total}, {value})", "{total}"
    if not first_wins:
        is_alike = "{value} is {total} or {value} and type({value}) is type({total}) in (int, float)"
        kept += " if {value} != {total} or " + is_alike + " else " + unusual
    trial = "try: {new} = {value} if " + wins + " else " + kept
    trial += "\nexcept (TypeError, ArithmeticError): {new} = " + unusual
    return {"merge": better, "assist": add_unusual, "trial": trial, "first_wins": first_wins}


def _can_be_summed(value: Any) -> bool:
    if is_array(value):
        return value.dtype.kind in "biufcmO"
    try:
        plus(0, value)
    except TypeError:
        return False
    return True


def can_be_ordered(value: Any) -> bool:
    # As a first total, one of these would make every number after it fail. Tuples are how to find an argmax.
    if isinstance(value, (list, set, frozenset)):
        return False
    try:
        bool(value < value)
    except (TypeError, ValueError):
        return False
    return True


def _joined_without_repeat(older: list[Any], newer: list[Any]) -> list[Any]:
    older += newer[1:] if older and newer and older[-1] == newer[0] else newer
    return older


class Aggregates:
    """The named aggregates of one operator. `taken` are the labels that its results already have."""

    def __init__(self, named: Mapping[str, Aggregate], user: str, taken: Iterable[str]) -> None:
        self.named = dict(named)
        for name, given in named.items():
            if not isinstance(given, Aggregate):
                raise ProgramError(
                    f"{user} has no option {name!r}, and {brief(given)} is not an aggregate "
                    "such as snet.count() or snet.sum('label')"
                )
        labels = [*taken, *named]
        for label in labels:
            if labels.count(label) > 1:
                raise ProgramError(f"the results of {user} would have the label {label!r} twice; rename one")
        # Aggregates of the same value share a column.
        self.columns = list(dict.fromkeys((a.of, a.numeric) for a in named.values() if a.of is not None))
        self._starts = [a.start for a in named.values()]
        self._tests: dict[Any, list[tuple[str, Callable[[Any], bool]]]] = {}
        for name, a in named.items():
            if a.numeric:
                takes = can_be_ordered if a.kind in EXTREMES else _can_be_summed
                self._tests.setdefault(a.of, []).append((name, takes))
        self.can_merge = all(a.merge for a in named.values())
        self.labels = tuple(dict.fromkeys(label for a in named.values() for label in a.reads))

    def needed_labels(self, *keys: Key | None, has_lines: bool = False) -> Labels:
        """Those that the aggregates and these keys read. With `has_lines`, ranking keeps a record's line."""
        given = (
            key
            for a in self.named.values()
            for key in a.given
            if not (has_lines and a.in_time and key is whole_record)
        )
        return reduce(operator.or_, map(labels_read, (*keys, *given)), NONE)

    def settings(self) -> list[str]:
        return [
            f"{name}={a.kind or 'own'}({', '.join(a.reads)}){' where' * (a.given.where is not None)}"
            for name, a in self.named.items()
        ]

    def read(self, step: Operator, batch: Partition, *, keep_records: bool = False) -> None:
        """Fill in the batch's values. Records stay only if adding could fail, for the error to show."""
        keep_records |= any(callable(a.add) for a in self.named.values())
        for of, numeric in self.columns:
            values = step.each(key_function(of), batch.records)
            if numeric and not PLAIN.issuperset(map(type, values)):
                values = step.each(partial(self.number, of), batch.records, values)
                keep_records |= not PLAIN.issuperset(map(type, values))
            batch.values.append(values)
        if not keep_records:
            batch.records = []

    def may_not_fit(self, columns: Iterable[Iterable[Any]]) -> bool:
        """Whether a value may not fit earlier ones, as a date or an array may."""
        pairs = zip(self.columns, columns, strict=True)
        return any(numeric and not REAL.issuperset(map(type, values)) for (_, numeric), values in pairs)

    def number(self, of: Key, value: Any) -> Any:
        """The value as the numeric aggregates of `of` take it. Refused here, it has changed no total."""
        if type(value).__module__ == "numpy" and value.shape == ():
            # NumPy's small integers would wrap round in a sum.
            value = from_numpy(value)
        if type(value) not in REAL:
            value = pinned(value)
            for name, takes in self._tests[of]:
                if (is_text := isinstance(value, _TEXT)) or not takes(value):
                    what = f"{'text' if is_text else type(value).__name__} {brief(value)}"
                    raise Refusal(f"needs a number for {name!r}, but got the {what}. Convert it upstream.")
        return value

    def start(self) -> Totals:
        return [start() for start in self._starts]

    def compile(self) -> Add:
        """One function that adds a record's values to all the totals, and returns those."""
        namespace = Namespace()
        unpacked = "".join(f"value{n}, " for n in range(len(self.columns)))
        lines = [f"({unpacked}) = values", *self.statements(namespace), "return totals"]
        return namespace.define("add", "totals, values", lines)

    def statements(self, namespace: Namespace) -> list[str]:
        """Lines that add `value0` and so on to `totals`.

        What is likeliest to fail goes first, so that a record which fails is left out of every total.
        """
        calls: list[str] = []
        trials: list[str] = []
        arithmetic: list[str] = []
        rest: list[str] = []
        for n, a in enumerate(self.named.values()):
            add = namespace.bind(a.assist or a.add)
            total = f"totals[{n}]"
            value = "None" if a.of is None else f"value{self.columns.index((a.of, a.numeric))}"
            if isinstance(a.add, str):
                names = {"total": total, "value": value, "assist": add, "new": f"new{n}"}
                trials += a.trial.format_map(names).splitlines()
                lines = a.add.format_map(names).splitlines()
                (arithmetic if a.kind in ("sum", "mean") else rest).extend(lines)
            elif a.best:
                # What a value makes of an empty total is a total that can be merged.
                alone = f"{add}({namespace.bind(a.start)}(), {value})"
                rest.append(f"try: {total} = {add}({total}, {value})")
                rest.append(f"except Exception: {total} = {namespace.bind(a.merge)}({total}, {alone})")
            else:
                calls.append(f"new{n} = {add}({total}, {value})")
                rest.append(f"{total} = new{n}")
        return trials + calls + arithmetic + rest

    def merge(self, older: Totals, newer: Totals) -> Totals:
        return [a.merge and a.merge(x, y) for a, x, y in zip(self.named.values(), older, newer, strict=True)]

    def finish(self, step: Operator, key: Record, totals: Totals, context: Context) -> Record | None:
        """The key with the finished totals, unless that has been rejected."""
        result = key.copy()
        for (name, a), total in zip(self.named.items(), totals, strict=True):
            if a.best and is_mixed(total):
                total, *others = parts_of(total)
                for other in others:
                    values = " with ".join(brief(unpinned(a.best(each))) for each in (other, total))
                    refusal = Refusal(f"cannot compare {values} for {name!r}. Convert them upstream.")
                    context.reject(blame(step.title, step.name, key | {name: a.finish(other)}, refusal))
            try:
                result[name] = a.finish(total)
            except (Exception, SystemExit) as error:
                context.reject(blame(step.title, step.name, result, error))
                return None
        return result


class AggregatesChange:
    """Turns totals of other aggregates into those of `now`. A new aggregate starts from nothing."""

    def __init__(self, before: list[str], now: Aggregates) -> None:
        self._now = now
        # Where each aggregate stood before, if it did.
        self.places = [before.index(each) if each in before else None for each in now.settings()]

    def totals(self, saved: Totals) -> Totals:
        starts = zip(self.places, self._now.start(), strict=True)
        return [start if place is None else saved[place] for place, start in starts]
