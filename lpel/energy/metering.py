"""The meter's side of the protocol: integrates energy, and completes each job's report with it."""

from __future__ import annotations

from collections import Counter
from itertools import zip_longest
from operator import mul

from msgspec import Struct, field

from governor import Observation
from hwmodel import Chip
from hwmodel.meter import Meter
from hwmodel.power import describe_model, draw
from lpel.energy.measuring import MEASURED_WATTS, Tally
from lpel.energy.timeline import ROW_SECONDS, Row, Timeline
from lpel.metrics.series import Samples
from lpel.metrics.totals import Totals
from lpel.report import Report
from lpel.wire.messages import Accounted, Decided, Governed, Grown, Message, Reported, Sensed, Spent, Started
from lpel.wire.pickled import Pickled

# A user's policy may make up a new reason each time.
_MAX_REASONS = 100


class _Account(Struct):
    """The meter's readings when a job started, and what has been decided since."""

    started: float
    joules: list[float]
    cycles: float
    governor: str
    # Since then: what cores drew while they worked for this job, and for any job.
    own_joules: float = 0.0
    work_joules: float = 0.0
    # The longest since the timeline's last row.
    latency: float = 0.0
    decisions: Counter[str] = field(default_factory=Counter)
    warnings: dict[str, None] = field(default_factory=dict)
    timeline: Timeline = field(default_factory=Timeline)
    measured: Tally = field(default_factory=Tally)


class Metering:
    def __init__(self, chip: Chip, governor: str, slowdown: float) -> None:
        self._chip = chip
        self._governor = governor
        self._slowdown = slowdown
        self._meter = Meter(chip)
        self._seconds = self._cycles = 0.0
        self._accounts: dict[int, _Account] = {}
        self._last_row: Row | None = None
        self._totals: Totals | None = None
        self._row_joules: float | None
        self._begin_row()

    def keep_totals(self) -> None:
        """From now on, keep what `samples` needs."""
        self._totals = self._totals or Totals(self._chip, self._governor, self._meter)

    def samples(self) -> Samples:
        return self._totals.samples(is_running=bool(self._accounts)) if self._totals else {}

    def handle(self, message: Message) -> Message | None:
        if self._totals:
            self._totals.note(message, is_running=bool(self._accounts))
        if type(message) is Governed:
            self._note(message.decided)
        elif type(message) is Spent:
            setting = message.setting.open()
            self._meter.add(message.seconds, setting, message.worked, message.asleep)
            self._apportion(sum(map(mul, draw(setting).occupied, message.worked)), message.jobs)
            for job, account in self._accounts.items():
                account.latency = max(account.latency, message.latencies.get(job, 0.0))
            self._seconds += message.seconds
            self._cycles += message.seconds * setting.mean_mhz
        elif type(message) is Sensed:
            self._note_sensed(message)
        elif type(message) is Started:
            if not self._accounts:
                self._begin_row()
            self._accounts[message.job] = self._open_account(message.at)
        elif type(message) is Grown:
            self._chip = message.chip.open()
            self._meter.grow(self._chip)
        elif type(message) is Accounted:
            return self._report(message)
        return None

    def _apportion(self, joules: float, seconds: dict[int, float]) -> None:
        """Share what the cores drew at work among the jobs, by the seconds that each had of them."""
        if total := sum(seconds.values()):
            for job, account in self._accounts.items():
                account.own_joules += joules * seconds.get(job, 0.0) / total
                account.work_joules += joules

    def _note_sensed(self, sensed: Sensed) -> None:
        if sensed.measurement:
            self._row_joules = (self._row_joules or 0.0) + sum(sensed.measurement.joules.values())
        for account in self._accounts.values():
            account.warnings |= dict.fromkeys(sensed.warnings)
            if sensed.measurement:
                account.measured.add(sensed.measurement)

    def _open_account(self, at: float) -> _Account:
        return _Account(at, self._meter.joules.copy(), self._cycles, self._governor)

    def _begin_row(self) -> None:
        self._reading = (self._seconds, sum(self._meter.joules), self._cycles)
        # What sensors saw since, if there are any.
        self._row_joules = None
        # Sums over the time observed since.
        self._observed = self._offered = self._finished = self._waiting = 0.0

    def _note(self, decided: Decided) -> None:
        for account in self._accounts.values():
            is_known = decided.reason in account.decisions or len(account.decisions) < _MAX_REASONS
            account.decisions[decided.reason if is_known else "other"] += 1
            account.governor = decided.governor
            if decided.warning and len(account.warnings) < _MAX_REASONS:
                account.warnings[decided.warning] = None
        observation: Observation = decided.observation.open()
        self._observed += observation.seconds
        self._offered += observation.offered * observation.seconds
        self._finished += observation.finished * observation.seconds
        self._waiting += observation.waiting_cores * observation.seconds
        was_seconds, was_joules, was_cycles = self._reading
        if (seconds := self._seconds - was_seconds) < ROW_SECONDS:
            return
        self._last_row = row = {
            **decided.signals,
            "t": observation.at,
            "offered": self._offered / self._observed,
            "finished": self._finished / self._observed,
            "backlog": observation.backlog,
            "waiting_cores": self._waiting / self._observed,
            "watts": (sum(self._meter.joules) - was_joules) / seconds,
        }
        if self._row_joules is not None:
            row[MEASURED_WATTS] = self._row_joules / seconds
        if self._chip.is_governed:
            row["mhz"] = (self._cycles - was_cycles) / seconds
        self._begin_row()
        for account in self._accounts.values():
            account.timeline.add(row | {"latency": account.latency} if account.latency else row, seconds)
            account.latency = 0.0

    def _report(self, accounted: Accounted) -> Reported:
        report: Report = accounted.report.open()
        try:
            self._complete(report, accounted)
        except Exception as error:
            # The job's results stand, and so do other jobs.
            report.warnings.append(f"this report is not complete, because the meter raised {error!r}")
        return Reported(accounted.job, Pickled(report), report.status != "running", accounted.error)

    def _complete(self, report: Report, accounted: Accounted) -> None:
        account = self._accounts.get(accounted.job) or self._open_account(0.0)
        if report.status != "running":
            self._accounts.pop(accounted.job, None)
        report.chip, report.cores, report.slowdown = self._chip.name, self._chip.cores, self._slowdown
        report.governor, report.decisions = account.governor, dict(account.decisions.most_common())
        report.island_joules = [
            now - was for now, was in zip_longest(self._meter.joules, account.joules, fillvalue=0.0)
        ]
        report.joules = sum(report.island_joules)
        report.job_joules = account.own_joules
        report.other_jobs_joules = max(account.work_joules - account.own_joules, 0.0)
        report.idle_joules = report.joules - account.work_joules
        if report.seconds:
            report.mean_watts = report.joules / report.seconds
            report.mean_mhz = (
                (self._cycles - account.cycles) / report.seconds if self._chip.is_governed else None
            )
        if accounted.with_timeline:
            report.timeline = account.timeline.rows(account.started)
        elif self._last_row and self._last_row["t"] > account.started:
            report.timeline = [self._last_row | {"t": self._last_row["t"] - account.started}]
        report.warnings = [*report.find_warnings(), *report.warnings, *account.warnings]
        report.energy_source = describe_model(self._chip)
        account.measured.correct(report)
        if accounted.with_timeline and report.seconds and not report.timeline:
            report.timeline = [_whole_as_row(report)]


def _whole_as_row(report: Report) -> Row:
    """For a job that was over before the governor's first period."""
    row = {
        "t": report.seconds,
        "offered": report.records_in / report.seconds,
        "finished": report.records_finished / report.seconds,
        "backlog": report.records_in_flight,
        "waiting_cores": max(report.cores - report.cpu_seconds * report.slowdown / report.seconds, 0.0),
        "watts": report.mean_watts,
        "latency": report.latency_max,
    }
    return row | {"mhz": report.mean_mhz} if report.mean_mhz else row
