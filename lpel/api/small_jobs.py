"""Tries a small job in the caller's process, where it is done before any other process would have started.

Nothing can tell: the net is pure, and the sinks take back what they were given. So a job that proves to be
worth the cores is simply given up, and starts again on them.
"""

from __future__ import annotations

import contextlib
import gc
import time
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

from lpel.errors import InputError
from lpel.io.sink import Sink
from lpel.io.source import Source
from lpel.wire.messages import Cancel

if TYPE_CHECKING:
    from lpel.client.job import Job
    from lpel.io.routing import Sinks
    from snet import Net

_MAX_BYTES = 8_000_000
_MAX_ITEMS = 200_000
# CPU seconds: after which a job's progress is first judged, and which it may be expected to take in all.
_TRIAL_SECONDS, _MAX_SECONDS = 0.12, 0.6
_LOOK_SECONDS = 0.04
_OBJECTS_BETWEEN_COLLECTIONS = 50_000
# Any other option asks for something of the instance, takes time, or leaves something behind.
_NEUTRAL = ("accept_changes", "checkpoint_every", "errors", "fuse", "metrics_host", "name", "ordered")


def items_if_small(net: Net, source: object, sink: Sinks | None, options: Mapping[str, object]) -> int | None:
    """About how many items its source has, if the job is to be tried."""
    asked = {name: value for name, value in options.items() if not (value is None or value is False)}
    if asked.keys() - {"chip", *_NEUTRAL} or asked.get("chip", "host") != "host":
        return None
    sinks = [*(sink.values() if isinstance(sink, Mapping) else [sink])]
    sinks += [] if (errors := asked.get("errors", "raise")) == "raise" else [errors]
    can_start_over = all(isinstance(each, Sink) and each.can_start_over for each in sinks)
    if not (can_start_over and isinstance(source, Source)):
        return None
    with contextlib.suppress(InputError):  # The job itself will report what is wrong.
        if source.local_bytes() <= _MAX_BYTES:
            from snet.planner.purity import is_pure

            if is_pure(net, *source.functions) and (items := source.extent().items) <= _MAX_ITEMS:
                return items
    return None


def ends_soon(job: Job, items: int) -> bool:
    """Waits for the job to end. Once it has shown that it will take long, it is cancelled."""
    began = time.process_time()
    while not job._ended.wait(_LOOK_SECONDS):
        if (spent := time.process_time() - began) > _TRIAL_SECONDS:
            done = min(job.report(timeline=False).records_finished / items, 1.0)
            # What was spent before the first record is done is mostly spent on imports.
            if spent - _TRIAL_SECONDS / 2 > done * _MAX_SECONDS:
                # The conductor decides, since the job may be finishing at this very moment.
                job._send(Cancel(job._id))
                job._ended.wait()
    return job.status() != "cancelled"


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
