"""Tries a small job in the caller's process, where it is done before any other process would have started.

Nothing can tell: the net is pure, and the sinks take back what they were given. So a job that proves to be
worth the cores is simply given up, and starts again on them.
"""

from __future__ import annotations

import contextlib
import gc
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, TypeGuard

if TYPE_CHECKING:
    from lpel.io.routing import Sinks
    from lpel.io.source import Source
    from snet import Net

_MAX_BYTES = 8_000_000
_MAX_ITEMS = 200_000
_OBJECTS_BETWEEN_COLLECTIONS = 50_000
# Any other option asks for something of the instance, takes time, or leaves something behind.
_NEUTRAL = ("accept_changes", "checkpoint_every", "errors", "fuse", "metrics_host", "name", "ordered")


def may_be_small(source: object) -> TypeGuard[Source]:
    """It imports nothing, so a job that is not can give the supervisor its head start."""
    return hasattr(type(source), "local_bytes")


def items_if_small(net: Net, source: object, sink: Sinks | None, options: Mapping[str, object]) -> int | None:
    """About how many items its source has, if the job is to be tried."""
    if not may_be_small(source):
        return None
    from lpel.errors import InputError

    asked = {name: value for name, value in options.items() if not (value is None or value is False)}
    if asked.keys() - {"chip", *_NEUTRAL} or asked.get("chip", "host") != "host":
        return None
    sinks = [*(sink.values() if isinstance(sink, Mapping) else [sink])]
    sinks += [] if (errors := asked.get("errors", "raise")) == "raise" else [errors]
    if not all(getattr(each, "can_start_over", False) for each in sinks):
        return None
    with contextlib.suppress(InputError):  # The job itself will report what is wrong.
        if source.local_bytes() <= _MAX_BYTES:
            from snet.planner.purity import is_pure

            if is_pure(net, *source.functions) and (items := source.extent().items) <= _MAX_ITEMS:
                return items
    return None


@contextlib.contextmanager
def collecting_seldom() -> Iterator[None]:
    """As on a core. Imports and batches make many objects, and few cycles."""
    usual = gc.get_threshold()[0]
    if not 0 < usual < _OBJECTS_BETWEEN_COLLECTIONS:
        yield
        return
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    try:
        yield
    finally:
        gc.set_threshold(usual)
