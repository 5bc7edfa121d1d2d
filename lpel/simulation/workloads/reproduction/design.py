"""What is run: the paper's programs, modes and thresholds, and the load that it leaves to us."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from itertools import accumulate, pairwise, product

from governor import Policy
from governor.paper import Paper, PaperDfs
from hwmodel import load_chip
from lpel.io.trace import Trace
from lpel.simulation.workloads import des, faces, fft
from snet import Net, Record

CHIP = load_chip("scc")
# Shares of what the chip can finish at top frequency, each offered for the same time.
STEPS = (0.2, 0.4, 0.6, 0.8, 1.0, 0.8, 0.6, 0.4, 0.2)
# The governor's clock is tied to the work, so that a run has the same shape at any speed of the cores.
PERIODS_PER_MESSAGE = 2
# Thresholds for overload and for waiting cores.
CORNERS = tuple(product((0.16, 0.24), (2.4, 3.6)))


@dataclass(frozen=True)
class Program:
    """`work` is what a box has to do for a record, in any unit. `count` and `saving` are the paper's."""

    title: str
    net: Net
    messages: Callable[[int], list[Record]]
    work: Callable[[str, Record], float]
    count: int
    saving: str


PROGRAMS = {
    "fft": Program("FFT", fft.net, fft.messages, fft.work, 7000, "about 1/2"),
    "faces": Program("Face detection", faces.net, faces.messages, faces.work, 7000, "about 1/3"),
    "des": Program("DES", des.net, des.messages, des.work, 2300, "about 30%"),
}


def corner_name(overload: float, waiting: float) -> str:
    return f"overload {overload}, waiting {waiting}"


def policies(service: float, sweep: bool) -> dict[str, Policy]:
    """DVFS, DFS, and DVFS at each corner. `service` is a message's mean seconds on a core at top speed."""
    period = service / PERIODS_PER_MESSAGE
    modes = {"DVFS": Paper(period=period), "DFS": PaperDfs(period=period)}
    return modes | {
        corner_name(overload, waiting): Paper(
            overload_threshold=overload, waiting_threshold=waiting, period=period
        )
        for overload, waiting in (CORNERS if sweep else ())
    }


def step_load(count: int, service: float) -> Trace:
    """One lap: this many messages, evenly spaced within each of the steps."""
    step_seconds = count * service / CHIP.cores / sum(STEPS)
    totals = [round(count * share / sum(STEPS)) for share in accumulate(STEPS, initial=0.0)]
    return Trace(
        times=[step * step_seconds for step in range(len(STEPS))],
        counts=[after - before for before, after in pairwise(totals)],
        end=len(STEPS) * step_seconds,
    )
