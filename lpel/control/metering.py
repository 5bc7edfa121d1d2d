"""The meter's side of the protocol: integrates energy, and completes each job's report with it."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field

from governor import Observation
from hwmodel import Chip
from hwmodel.meter import Meter
from lpel.control.timeline import Row, Timeline
from lpel.report import Report
from lpel.wire.messages import Accounted, Decided, Governed, Message, Reported, Spent, Started
from lpel.wire.sealed import Sealed

# A user's policy may make up a new reason each time.
_MAX_REASONS = 100


@dataclass
class _Account:
    """The meter's readings when a job started, and what has been decided since."""

    started: float
    joules: list[float]
    cycles: float
    governor: str
    decisions: Counter[str] = field(default_factory=Counter)
    timeline: Timeline = field(default_factory=Timeline)


class Metering:
    def __init__(self, chip: Chip, governor: str, slowdown: float) -> None:
        self._chip = chip
        self._governor = governor
        self._slowdown = slowdown
        self._meter = Meter(chip)
        self._seconds = self._cycles = 0.0
        self._accounts: dict[int, _Account] = {}
        self._last_reading = (0.0, 0.0, 0.0)
        self._last_row: Row | None = None

    def handle(self, message: Message) -> Message | None:
        match message:
            case Spent(seconds=seconds, setting=sealed, worked=worked):
                setting = sealed.open()
                self._meter.add(seconds, setting, worked)
                self._seconds += seconds
                self._cycles += seconds * setting.mean_mhz
            case Governed(decided=decided):
                self._note(decided)
            case Started(job=job, at=at):
                self._accounts[job] = self._open_account(at)
            case Accounted():
                report = self._complete(message)
                return Reported(message.job, Sealed(report), report.status != "running", message.error)
        return None

    def _open_account(self, at: float) -> _Account:
        return _Account(at, self._meter.joules.copy(), self._cycles, self._governor)

    def _note(self, decided: Decided) -> None:
        observation: Observation = decided.observation.open()
        was_seconds, was_joules, was_cycles = self._last_reading
        self._last_reading = seconds, joules, cycles = self._seconds, sum(self._meter.joules), self._cycles
        if seconds == was_seconds:
            return
        self._last_row = row = {
            "t": observation.at,
            "offered": observation.offered,
            "finished": observation.finished,
            "backlog": observation.backlog,
            "waiting_cores": observation.waiting_cores,
            "watts": (joules - was_joules) / (seconds - was_seconds),
            **decided.signals,
        }
        if self._chip.emulated:
            row["mhz"] = (cycles - was_cycles) / (seconds - was_seconds)
        for account in self._accounts.values():
            is_known = decided.reason in account.decisions or len(account.decisions) < _MAX_REASONS
            account.decisions[decided.reason if is_known else "other"] += 1
            account.governor = decided.governor
            account.timeline.add(row)

    def _complete(self, accounted: Accounted) -> Report:
        report: Report = accounted.report.open()
        account = self._accounts.get(accounted.job) or self._open_account(0.0)
        if report.status != "running":
            self._accounts.pop(accounted.job, None)
        report.chip, report.cores, report.slowdown = self._chip.name, self._chip.cores, self._slowdown
        report.governor, report.decisions = account.governor, dict(account.decisions.most_common())
        report.island_joules = [
            now - was for now, was in zip(self._meter.joules, account.joules, strict=True)
        ]
        report.joules = sum(report.island_joules)
        if report.seconds:
            report.mean_watts = report.joules / report.seconds
            report.mean_mhz = (
                (self._cycles - account.cycles) / report.seconds if self._chip.emulated else None
            )
        if accounted.with_timeline:
            report.timeline = account.timeline.rows(account.started)
        elif self._last_row and self._last_row["t"] > account.started:
            report.timeline = [self._last_row | {"t": self._last_row["t"] - account.started}]
        report.warnings = report.find_warnings()
        return report
