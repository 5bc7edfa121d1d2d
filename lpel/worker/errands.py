"""A core's side of the errands of sinks."""

from __future__ import annotations

import contextlib

from lpel.io.errands import Declined, Errand
from lpel.wire.messages import Fire, Result
from lpel.wire.payloads import as_bytes, pack, unpack


def run_errand(fire: Fire) -> Result:
    errand: Errand = unpack(fire.payloads[0])
    payloads = list(map(as_bytes, fire.payloads[1:]))
    answer: object = Declined(payloads)
    # If the fault is not this node's, the client meets it too, and explains it.
    with contextlib.suppress(OSError):
        if errand.can_run_here():
            answer = errand.run(payloads)
    return Result(fire.core, [], answer=pack(answer, (), "an errand"))
