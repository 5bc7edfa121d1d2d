"""Adds what the ends of tunnels in this process use to the results that pass them, as the runtime's."""

from __future__ import annotations

import threading

from hwmodel.linux.tasks import ProcessClocks
from lpel.wire import messages as m

# A relay adds the other processes that serve its node.
clocks = ProcessClocks()
_lock = threading.Lock()
_counted = 0.0


def count_cpu(message: m.Message | None) -> None:
    """What was used before a job's program came is nobody's."""
    global _counted
    if type(message) is m.Result or (type(message) is m.Load and message.program):
        with _lock:
            before, _counted = _counted, clocks.read()
            if type(message) is m.Result:
                message.runtime += _counted - before
