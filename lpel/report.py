"""What a job did, and what it cost."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Literal

import msgspec
from msgspec import Struct

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Status = Literal["running", "finished", "stopped", "failed", "cancelled"]

# Below this share of the intended speed, an emulated run no longer shows what the chip would do.
_FAITHFUL_SPEED = 0.95
# The summary tells of other jobs only if they took more than this share of the energy.
_NOTABLE_SHARE = 0.001


class StageReport(Struct):
    name: str
    firings: int
    cpu_seconds: float
    waiting: int


class Report(Struct, kw_only=True):
    """Every field is described in docs/reports.md."""

    format: Literal[1] = 1
    name: str
    status: Status
    waiting_for: str | None = None
    chip: str = ""
    cores: int = 0
    governor: str = ""

    records_in: int
    records_out: int
    records_by_sink: dict[str, int] = {}
    records_finished: int
    records_in_flight: int
    records_dropped: int = 0
    records_dead_lettered: int = 0
    records_cancelled: int
    records_late: int
    records_held: dict[str, int]
    records_skipped: int = 0
    records_sampled: int = 0
    dead_letters: int = 0
    cores_lost: int = 0

    seconds: float
    cpu_seconds: float
    runtime_cpu_seconds: float = 0.0
    latency_p50: float
    latency_p99: float
    latency_max: float
    latency_target: float | None
    deadline: float | None = None
    deadline_met: bool | None = None
    predicted_seconds: float | None = None

    energy: Literal["measured", "modelled"] = "modelled"
    energy_source: str = ""
    joules: float = 0.0
    job_joules: float = 0.0
    other_jobs_joules: float = 0.0
    idle_joules: float = 0.0
    mean_watts: float = 0.0
    island_joules: list[float] = []
    sensor_joules: dict[str, float] = {}
    gpu_joules: dict[str, float] = {}
    mean_mhz: float | None = None
    decisions: dict[str, int] = {}
    slowdown: float = 1.0
    delivered_speed: float | None

    stages: list[StageReport]
    warnings: list[str] = []
    timeline: list[dict[str, float]] = []

    def to_dict(self) -> dict[str, Any]:
        fields: dict[str, Any] = msgspec.to_builtins(self)
        return fields

    def to_json(self) -> str:
        return msgspec.json.encode(self).decode()

    @classmethod
    def from_json(cls, text: str | bytes) -> Report:
        return msgspec.json.decode(text, type=cls)

    def plot(self) -> Figure:
        """The timeline as a matplotlib figure, which a notebook shows and `savefig` writes."""
        from lpel.monitor.charts import run_figure

        return run_figure(self)

    def find_warnings(self) -> list[str]:
        warnings = [
            f"{node} still held {count:,} {'record' if count == 1 else 'records'} when the input ended"
            for node, count in self.records_held.items()
        ]
        if self.records_late:
            warnings.append(f"{self.records_late:,} of the records came too late for their window or join")
        if self.dead_letters:
            warnings.append(f"{self.dead_letters:,} of the records failed, and went to the dead-letter sink")
        if self.cores_lost:
            warnings.append(f"{self.cores_lost:,} of the job's cores died; their work was done again")
        if self.latency_target and self.latency_p99 > self.latency_target:
            warnings.append(f"p99 missed the target of {show_seconds(self.latency_target)}")
        if self.delivered_speed is not None and self.delivered_speed < _FAITHFUL_SPEED:
            warnings.append(
                f"the host could not keep up: cores ran at {self.delivered_speed:.0%} of the emulated speed"
            )
        return warnings

    def describe_deadline(self) -> str:
        """How the job stands against it, or nothing if it has none."""
        if self.deadline is None:
            return ""
        deadline = f"deadline {show_seconds(self.deadline)}"
        if self.predicted_seconds is not None:
            late = ", late" if self.predicted_seconds > self.deadline else ""
            return f"{deadline}, predicted finish {show_seconds(self.predicted_seconds)}{late}"
        if self.deadline_met is None:
            return deadline
        gap = show_seconds(abs(self.deadline - self.seconds))
        if self.deadline_met:
            return f"{deadline} met, with {gap} to spare"
        return f"{deadline} missed by {gap}" if self.status == "finished" else f"{deadline} missed"

    def __str__(self) -> str:
        rate = self.records_finished / self.seconds if self.seconds else 0
        ending = "" if self.status == "finished" else f" ({self.status})"
        if self.records_skipped:
            ending += f", resuming after {self.records_skipped:,}"
        dropped = f", with {self.records_dropped:,} dropped" if self.records_dropped else ""
        speed = f" under {self.governor} at a mean {self.mean_mhz:,.0f} MHz" if self.mean_mhz else ""
        lines = [
            f"{self.records_in:,} records in, {self.records_out:,} out, in {show_seconds(self.seconds)}"
            f" ({rate:,.0f}/s){ending}",
            self.describe_deadline()
            or f"latency p50 {show_seconds(self.latency_p50)}, p99 {show_seconds(self.latency_p99)}{dropped}",
            f"{show_amount(self.joules)} J {self.energy}, {show_amount(self.mean_watts)} W"
            f" on {self.chip}{speed}",
        ]
        if self.runtime_cpu_seconds:
            cpu, runtime = show_seconds(self.cpu_seconds), show_seconds(self.runtime_cpu_seconds)
            lines.insert(2, f"CPU time {cpu} for the program, {runtime} for the runtime")
        if self.records_by_sink:
            lines.insert(1, ", ".join(f"{count:,} to {name}" for name, count in self.records_by_sink.items()))
        if self.other_jobs_joules > _NOTABLE_SHARE * self.joules:
            lines.append(
                f"of that, {show_amount(self.job_joules)} J for this job,"
                f" {show_amount(self.other_jobs_joules)} J for others, {show_amount(self.idle_joules)} J idle"
            )
        lines += [f"and {show_amount(joules)} J measured on {gpu}" for gpu, joules in self.gpu_joules.items()]
        return "\n".join(lines + [f"warning: {warning}" for warning in self.warnings])

    def __repr__(self) -> str:
        return f"<Report of {self.name!r}: {'; '.join(str(self).splitlines())}>"


def show_amount(amount: float) -> str:
    """At least three significant digits, and never an exponent."""
    return f"{amount:,.{0 if amount >= 100 else 1 if amount >= 10 else 2 if amount >= 1 else 3}f}"


def show_seconds(seconds: float) -> str:
    return f"{show_amount(seconds)} s" if seconds >= 1 else f"{show_amount(seconds * 1000)} ms"
