"""Reads a column of times, and sums them up for the watermark, as `snet.state.times` and `timeline` do."""

from __future__ import annotations

import re
from contextlib import suppress
from typing import Any

import numpy as np

from snet.columns.table import Column, values_of
from snet.state.columnar.vectors import Array, Texts, Unfit, is_arrow, magnitude, vector_of
from snet.state.timeline import Rules, SourceTimes
from snet.state.times import SECOND, Scale

_ISO = re.compile(rb"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(?:\.(\d{1,9}))?(?:Z|([+-])\d\d:\d\d)?")
_ZEROS = bytes.maketrans(b"123456789", b"000000000")
_DAY = 86400 * SECOND


def times_of(scale: Scale, column: Column) -> Array:
    """In microseconds. Raises what `Scale.read` does."""
    with suppress(Unfit):
        return _plain_times(scale, column)
    values = values_of(column)
    return np.array(scale.read_plain(values) or list(map(scale.read, values)), np.int64)


def _plain_times(scale: Scale, column: Any) -> Array:
    if isinstance(column, list) and type(column[0]) is str:
        try:
            data = np.frombuffer("\n".join([*column, ""]).encode(), np.uint8)
        except (TypeError, UnicodeError):
            raise Unfit from None
        stops = np.flatnonzero(data == ord("\n"))
        if len(stops) != len(column):
            raise Unfit
        return _iso_times(data, np.concatenate(([0], stops[:-1] + 1)), stops)
    if is_arrow(column) and not column.null_count:
        from snet.columns.conversion import numpy_of

        if column.type == "date32" or str(column.type).startswith("timestamp[us"):
            factor = _DAY if column.type == "date32" else 1
            # Beyond this lie years that Python refuses.
            if magnitude(counts := numpy_of(column)) * factor < 700_000 * _DAY:
                return counts.astype(np.int64) * factor
    vector, factor = vector_of(column), SECOND // scale.per_second
    if isinstance(vector, Texts):
        bounds, data = vector.spans()
        return _iso_times(data, bounds[:-1], bounds[1:])
    if vector.dtype.kind == "O" or not (
        -scale.limit < vector.min().item() <= vector.max().item() < scale.limit
    ):
        raise Unfit
    if vector.dtype.kind == "i":
        return vector * factor if factor else vector // 1000
    if not factor:
        raise Unfit
    return np.rint(vector * factor).astype(np.int64)


def _iso_times(data: Array, starts: Array, stops: Array) -> Array:
    """Texts of one length must be built alike. Python leaves out a fraction that is 0, so lengths differ."""
    widths, times = stops - starts, np.empty(len(starts), np.int64)
    for width in np.flatnonzero(np.bincount(np.minimum(widths, 64))).tolist():
        rows = slice(None) if width == widths.min() == widths.max() else np.flatnonzero(widths == width)
        if not 0 < width < 64:
            raise Unfit
        times[rows] = _times_alike(np.lib.stride_tricks.sliding_window_view(data, width)[starts[rows]])
    return times


def _times_alike(texts: Array) -> Array:
    """`texts` has a row of bytes for each."""
    if not (found := _ISO.fullmatch(first := texts[0].tobytes())):
        raise Unfit
    pattern = np.frombuffer(first.translate(_ZEROS), np.uint8)
    digits = np.ascontiguousarray(texts.T)
    digits -= pattern[:, None]
    if (digits.max(axis=1) > 9 * (pattern == ord("0"))).any():
        raise Unfit

    def pair(at: int, least: int = 0, most: int = 99) -> Array:
        number: Array = digits[at] * 10 + digits[at + 1]
        if number.min() < least or number.max() > most:
            raise Unfit
        return number.astype(np.int32)

    months, days = (pair(0) * 100 + pair(2) - 1970) * 12 + pair(5, 1, 12) - 1, pair(8, 1) - 1
    earliest = int(months.min())
    firsts = np.arange(earliest, months.max() + 2).astype("M8[M]").astype("M8[D]").astype(np.int64)
    months = (months - earliest).astype(np.intp)
    days = days + firsts[months]
    if earliest < -1969 * 12 or (days >= firsts[1:][months]).any():
        raise Unfit
    seconds = (pair(11, 0, 23) * 60 + pair(14, 0, 59)) * 60 + pair(17, 0, 59)
    if found[2]:
        offsets = (pair(len(first) - 5, 0, 23) * 60 + pair(len(first) - 2, 0, 59)) * 60
        seconds += -offsets if found[2] == b"+" else offsets
    fractions, places = np.zeros(len(texts), np.int32), min(len(found[1] or b""), 6)
    for digit in digits[20 : 20 + places]:
        fractions = fractions * 10 + digit
    return (days * 86400 + seconds) * SECOND + fractions * 10 ** (6 - places)


def source_times(rules: Rules, source: str, positions: Array, times: Array) -> SourceTimes:
    assert rules.lateness is not None
    found = SourceTimes(source, int(positions[0]), int(times[0]), int(times[-1]))
    before, after = times[:-1], times[1:]
    trusted, positions = np.maximum(before, after), positions[1:]
    if rules.max_jump is not None:
        trusted = np.where(np.abs(after - before) <= rules.max_jump, trusted, np.minimum(before, after))
        if rules.has_copies:
            trusted, positions = trusted[before != after], positions[before != after]
    if len(trusted):
        grains = (np.maximum.accumulate(trusted) - (rules.lateness + rules.phase)) // rules.grain
        steps = np.concatenate(([0], np.flatnonzero(grains[1:] != grains[:-1]) + 1))
        found.positions = positions[steps].tolist()
        found.marks = (grains[steps] * rules.grain + rules.phase).tolist()
        found.high = None if rules.idle is None else int(trusted.max())
    return found
