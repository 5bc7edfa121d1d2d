"""What real runs cost this process and all its descendants, as the operating system counts it."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Sequence
from statistics import fmean, stdev
from typing import Any, Generic, NamedTuple, TypeVar

import psutil
from msgspec import Struct, field
from tabulate import tabulate

from hwmodel.linux import tasks
from lpel.report import Report, show_amount, show_seconds

T = TypeVar("T")


class Measured(NamedTuple, Generic[T]):
    result: T
    cpu_seconds: float
    wakeups: int


class Side(Struct):
    """One way to run a job, with one figure for each round. Energy is there only if it was measured."""

    name: str
    governor: str = ""
    joules: list[float] = field(default_factory=list)
    gpu_joules: list[float] = field(default_factory=list)
    cpu_seconds: list[float] = field(default_factory=list)
    wakeups: list[float] = field(default_factory=list)
    latency_p99: list[float] = field(default_factory=list)
    seconds: list[float] = field(default_factory=list)

    def add(self, measured: Measured[Any], latency_p99: float, seconds: float) -> None:
        self.cpu_seconds.append(measured.cpu_seconds)
        self.wakeups.append(measured.wakeups)
        self.latency_p99.append(latency_p99)
        self.seconds.append(seconds)

    def add_job(self, measured: Measured[Report]) -> None:
        report = measured.result
        self.add(measured, report.latency_p99, report.seconds)
        self.joules += [report.joules] * (report.energy == "measured")
        self.gpu_joules += [sum(report.gpu_joules.values())] * bool(report.gpu_joules)

    def figures(self, measure: str) -> list[float]:
        """None at all, unless every round has one."""
        figures: list[float] = getattr(self, measure)
        return figures if len(figures) == len(self.seconds) else []


class Measure(NamedTuple):
    title: str
    show: Callable[[float], str]


def _show_joules(joules: float) -> str:
    return f"{show_amount(joules)} J"


COSTS = {
    "joules": Measure("measured energy", _show_joules),
    "gpu_joules": Measure("measured GPU energy", _show_joules),
    "cpu_seconds": Measure("CPU time", show_seconds),
    "wakeups": Measure("wake-ups", "{:,.0f}".format),
}
MEASURES = COSTS | {"latency_p99": Measure("p99", show_seconds), "seconds": Measure("time", show_seconds)}


def measure(run: Callable[[], T]) -> Measured[T]:
    """Processes that were there before count too, so start the instance first, and stop it afterwards."""
    wakeups, cpu = _wakeups(), _cpu_seconds()
    result = run()
    cpu = _cpu_seconds() - cpu
    return Measured(result, cpu, sum(count - wakeups.get(task, 0) for task, count in _wakeups().items()))


def table_of(sides: Sequence[Side]) -> tuple[list[str], list[list[str]]]:
    """Its headers and rows. A figure from several rounds is their mean and standard deviation."""

    def cell(figures: list[float], show: Callable[[float], str]) -> str:
        spread = f" ± {show(stdev(figures))}" if len(figures) > 1 else ""
        return show(fmean(figures)) + spread if figures else "–"

    shown = {name: each for name, each in MEASURES.items() if any(side.figures(name) for side in sides)}
    rows = [[side.name, *(cell(side.figures(name), shown[name].show) for name in shown)] for side in sides]
    return ["run", *(each.title for each in shown.values())], rows


def show_table(sides: Sequence[Side]) -> str:
    headers, rows = table_of(sides)
    return tabulate(rows, headers, colalign=["left"] + ["right"] * len(headers[1:]), disable_numparse=True)


def _family() -> list[psutil.Process]:
    return [psutil.Process(), *psutil.Process().children(recursive=True)]


def _cpu_seconds() -> float:
    if tasks.HAS_CLOCKS:
        # To the nanosecond, where psutil would give each process's in hundredths of a second.
        return tasks.tree_seconds(os.getpid())
    seconds = 0.0
    for process in _family():
        with contextlib.suppress(psutil.Error):
            seconds += sum(process.cpu_times()[:4])
    return seconds


def _wakeups() -> dict[int, int]:
    """By thread or process: how often it has gone to sleep."""
    counts, family = {}, _family()
    if tasks.HAS_CLOCKS:
        import resource

        # Only this covers threads that have ended, as a job's do.
        counts[family.pop(0).pid] = resource.getrusage(resource.RUSAGE_SELF).ru_nvcsw
    for task in [task for process in family for task in tasks.threads(process.pid) or [process.pid]]:
        with contextlib.suppress(psutil.Error):
            counts[task] = psutil.Process(task).num_ctx_switches().voluntary
    return counts
