"""Makes a source of whatever the user has given as one."""

from __future__ import annotations

from collections.abc import AsyncIterable, Iterable, Mapping

from lpel.errors import InputError
from lpel.io.source import AsyncSource, IterableSource, Source
from snet import Record
from snet.model.errors import brief
from snet.model.frames import is_table


def as_source(given: Iterable[Record] | AsyncIterable[Record]) -> Source:
    if isinstance(given, Source):
        return given
    if is_table(given):
        from lpel.io.arrow_source import ArrowSource  # Arrow takes a while to import.

        return ArrowSource(given)
    if isinstance(given, Iterable) and not isinstance(given, str | bytes | Mapping):
        return IterableSource(given)
    if isinstance(given, AsyncIterable):
        return AsyncSource(given)
    is_path = isinstance(given, str) or hasattr(given, "__fspath__")
    advice = f" To read a file, pass lpel.read({str(given)!r})." if is_path else ""
    raise InputError(f"a source is an iterable of dicts or a table, not {brief(given)}.{advice}")
