"""Aggregates that choose among records: the first, the last and the top few.

In a window they go by event time where nothing else decides, so that the order of the input does not show.
"""

from __future__ import annotations

import operator
from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from snet.model.errors import ProgramError, Refusal, brief
from snet.model.keys import key_function
from snet.model.net import Key, checked_key
from snet.model.patterns import Record, Test
from snet.model.zoned import pinned
from snet.state.aggregates import Aggregate, Given, TimeOf, can_be_ordered, filtered, whole_record
from snet.state.mixed import mixed

# What a record is ranked by, and what the result shows of it.
Entry = tuple[tuple[Any, ...], Any]

_RANK = operator.itemgetter(0)
_PLAIN_RANKS = frozenset({int, float, str})


def first(of: Key | None = None, *, by: Key | None = None, where: Test | None = None) -> Aggregate:
    """The first value that is not None, or without `of` the first record. None if there is none.

    In a window of time that is the earliest, and elsewhere the one that came first.

    :param by: Take the one with the lowest value of this instead. Records where it is None are skipped.
    :param where: Take only the records for which this is true.
    """
    return _ranking(_one("first", operator.lt), of, by, where, 1)


def last(of: Key | None = None, *, by: Key | None = None, where: Test | None = None) -> Aggregate:
    """The last value that is not None, or without `of` the last record. None if there is none.

    In a window of time that is the latest, and elsewhere the one that came last.

    :param by: Take the one with the highest value of this instead. Records where it is None are skipped.
    :param where: Take only the records for which this is true.
    """
    return _ranking(_one("last", operator.ge), of, by, where, 1)


def top(
    n: int, *, by: Key, of: Key | None = None, ties: bool = False, where: Test | None = None
) -> Aggregate:
    """A list of the `n` records with the highest values of `by`, highest first. The earlier wins a tie.

    :param by: A label, a tuple of labels or a function. Records where it is None or NaN are skipped.
        Text is refused, and so is a tuple with None or NaN in it.
    :param of: List this value of each record instead of the record.
    :param ties: Also list every further record that has the same value of `by` as the nth.
    :param where: Take only the records for which this is true.
    """
    if isinstance(n, bool) or not isinstance(n, int) or n < 1:
        raise ProgramError(f"snet.top needs a whole number, 1 or more, not {brief(n)}")
    few = Aggregate(None, tuple, partial(_with, n), partial(_best, n), _all_shown, kind=f"top {n}")
    if ties:
        kind = f"top {n} with ties"
        few = Aggregate(None, list, partial(_with_tie, n), partial(_best_and_ties, n), _all_shown, kind=kind)
    return _ranking(
        replace(few, keeps=(n, ties), best=lambda best: best[0][0][0]), of, checked_key(by), where, -1
    )


def _one(kind: str, beats: Callable[[Any, Any], bool]) -> Aggregate:
    """Its total is itself an entry, so adding and merging are the same."""
    better = partial(_better, beats)
    return Aggregate(None, type(None), better, better, _shown, kind=kind, best=lambda entry: entry[0][0])


def _ranking(
    aggregate: Aggregate, of: Key | None, by: Key | None, where: Test | None, sign: int
) -> Aggregate:
    given = Given(whole_record if of is None else checked_key(of), None if by is None else checked_key(by))
    value_of = dict.copy if of is None else key_function(given.of)
    rank_of = None if by is None else key_function(given.by)

    def in_time(time_of: TimeOf | None) -> Aggregate:
        def entry(record: Record) -> Entry | None:
            rank = 0 if rank_of is None else rank_of(record)
            if rank is None or rank != rank or (value := value_of(record)) is None:
                return None
            if sign < 0 and isinstance(rank, str):
                # "9" would beat "10".
                raise Refusal(
                    f"needs a number to rank by, but got the text {brief(rank)}. Convert it upstream."
                )
            return (
                rank if type(rank) in _PLAIN_RANKS else _checked(rank),
                sign * time_of(record) if time_of else 0,
            ), value

        return filtered(replace(aggregate, of=entry, given=given, in_time=in_time), where)

    return in_time(None)


def _checked(rank: Any) -> Any:
    """A member that has no order would show only in a tie, and so only if those two records met."""
    if isinstance(rank, tuple | list):
        is_fit = all(each == each and (type(each) in _PLAIN_RANKS or can_be_ordered(each)) for each in rank)
    else:
        is_fit = can_be_ordered(rank)
    if not is_fit:
        raise Refusal(f"cannot rank by {brief(rank)}, which has no order. Convert it upstream.")
    return pinned(rank)


def _better(beats: Callable[[Any, Any], bool], older: Entry | None, newer: Entry | None) -> Any:
    try:
        return newer if newer is not None and (older is None or beats(newer[0], older[0])) else older
    except (TypeError, KeyError):
        return mixed(partial(_better, beats), older, newer)


def _with(n: int, best: tuple[Entry, ...], entry: Entry | None) -> tuple[Entry, ...]:
    return best if entry is None or (len(best) == n and entry[0] <= best[-1][0]) else _best(n, best, (entry,))


def _best(n: int, older: tuple[Entry, ...], newer: tuple[Entry, ...]) -> Any:
    try:
        return tuple(sorted(older + newer, key=_RANK, reverse=True)[:n])
    except TypeError:
        return mixed(partial(_best, n), older, newer)


def _with_tie(n: int, best: list[Entry], entry: Entry | None) -> list[Entry]:
    """In place, since there may be very many ties."""
    if entry is not None and (len(best) < n or entry[0][0] >= best[-1][0][0]):
        best.insert(bisect_left(best, True, key=lambda other: entry[0] > other[0]), entry)
        _drop_losers(n, best)
    return best


def _best_and_ties(n: int, older: list[Entry], newer: list[Entry]) -> Any:
    try:
        _drop_losers(n, best := sorted(older + newer, key=_RANK, reverse=True))
    except TypeError:
        return mixed(partial(_best_and_ties, n), older, newer)
    return best


def _drop_losers(n: int, best: list[Entry]) -> None:
    while len(best) > n and best[-1][0][0] < best[n - 1][0][0]:
        best.pop()


def _shown(entry: Entry | None) -> Any:
    # Overlapping windows share their entries.
    return entry and (entry[1].copy() if type(entry[1]) is dict else entry[1])


def _all_shown(best: Sequence[Entry]) -> list[Any]:
    return list(map(_shown, best))
