"""Every series that an instance exposes. docs/monitoring.md is tested against this table."""

from __future__ import annotations

from math import inf
from typing import Literal, NamedTuple

PREFIX = "lpel_"
# The upper bounds of the latency histogram, in seconds.
LATENCY_BOUNDS = (
    0.0005, 0.001, 0.002, 0.005, 0.01, 0.02, 0.035, 0.05, 0.075, 0.1, 0.15, 0.2, 0.35, 0.5, 0.75, 1.0, 2.0,
    5.0, 10.0, 30.0, 60.0, 300.0, inf,
)  # fmt: skip

# A series' name without the prefix, and then the values of its labels. A histogram `h` is held as
# (`h_sum`, *labels) and, for each bucket apart, (`h_bucket`, *labels, str(bound)).
Key = tuple[str, ...]
Samples = dict[Key, float]


class Series(NamedTuple):
    kind: Literal["counter", "gauge", "histogram"]
    labels: tuple[str, ...]
    help: str


# Prometheus keeps the label `job` for the name of its own scrape configuration.
_JOB = ("job_name",)
_STAGE = (*_JOB, "index", "stage")
_TILE = ("island", "tile")
_ENERGY = ("island", "energy")
_DECISION = ("governor", "reason")

SERIES = {
    "instance_info": Series("gauge", ("chip", "governor"), "The chip, and the governor now in charge."),
    "uptime_seconds": Series("gauge", (), "Time since the instance was ready."),
    "jobs_ended_total": Series("counter", ("status",), "Jobs that have ended."),
    "cores": Series("gauge", (), "Cores that are alive."),
    "waiting_cores": Series("gauge", (), "Cores that are alive and have no firing at this instant."),
    "cores_lost_total": Series("counter", (), "Cores that have died."),
    "restarts_total": Series("counter", ("role",), "Processes that came back after dying."),
    "jobs_running": Series("gauge", _JOB, "Running jobs of this name."),
    "records_offered_total": Series("counter", _JOB, "Input records that were due, admitted or not."),
    "records_in_total": Series("counter", _JOB, "Input records taken from the source."),
    "records_finished_total": Series("counter", _JOB, "Input records whose every descendant is done."),
    "records_dropped_total": Series("counter", _JOB, "Input records dropped by the overflow policy."),
    "records_cancelled_total": Series("counter", _JOB, "Input records in flight when their job ended."),
    "records_in_flight": Series("gauge", _JOB, "Input records admitted and not yet finished."),
    "records_dead_lettered_total": Series(
        "counter", _JOB, "Finished records that failed and were set aside."
    ),
    "records_late_total": Series("counter", _JOB, "Records too late for their window or join."),
    "records_held_total": Series("counter", _JOB, "Records still in a cell when the input ended."),
    "records_out_total": Series("counter", _JOB, "Results released to the sink or reader."),
    "backlog_records": Series("gauge", _JOB, "Input records that are due and not yet finished."),
    "source_backlog_records": Series("gauge", _JOB, "Input records that still wait at the source."),
    "state_bytes": Series("gauge", _JOB, "Estimated size of keyed state."),
    "sink_behind": Series("gauge", _JOB, "1 if results wait for the sink or reader to take earlier ones."),
    "latency_seconds": Series("histogram", _JOB, "From when a record was due until its results left."),
    "latency_target_seconds": Series("gauge", _JOB, "The target for p99 latency."),
    "records_over_target_total": Series("counter", _JOB, "Input records whose latency was over the target."),
    "checkpoint_age_seconds": Series("gauge", _JOB, "Since the last complete checkpoint began."),
    "checkpoint_interval_seconds": Series(
        "gauge", _JOB, "The time that is meant to lie between checkpoints."
    ),
    "records_since_checkpoint": Series("gauge", _JOB, "Input records that a restart would read again."),
    "deadline_remaining_seconds": Series("gauge", _JOB, "Time until the deadline."),
    "deadline_slack_seconds": Series(
        "gauge", _JOB, "How long before its deadline the job is expected to end."
    ),
    "deadlines_missed_total": Series("counter", _JOB, "Jobs that still ran at their deadline."),
    "job_restarts_total": Series("counter", _JOB, "Times that the server has started a detached job again."),
    "jobs_given_up_total": Series("counter", _JOB, "Detached jobs that have failed for good."),
    "gpu_energy_joules_total": Series("counter", (*_JOB, "gpu"), "Measured on a GPU while the job used it."),
    "stage_state_bytes": Series("gauge", _STAGE, "Estimated size of the step's state."),
    "stage_watermark_lag_seconds": Series("gauge", _STAGE, "How far the step's watermark trails the clock."),
    "stage_watermark_allowance_seconds": Series(
        "gauge", _STAGE, "The lag that lateness and windows explain, if the input is live."
    ),
    "stage_queue_records": Series("gauge", _STAGE, "Records that wait for a core to run the stage."),
    "stage_busy_seconds_total": Series("counter", _STAGE, "Time for which the stage has held cores."),
    "stage_cpu_seconds_total": Series("counter", _STAGE, "CPU time of the stage's firings on the host."),
    "stage_firings_total": Series("counter", _STAGE, "Firings of the stage."),
    "tile_cores": Series("gauge", _TILE, "Cores that the tile has."),
    "tile_busy_seconds_total": Series("counter", _TILE, "Time for which the tile's cores had a firing."),
    "tile_frequency_hertz": Series("gauge", _TILE, "The frequency of an emulated or controlled tile."),
    "island_voltage_volts": Series("gauge", ("island",), "The voltage of an island, by its profile."),
    "island_power_watts": Series("gauge", _ENERGY, "Mean power over the last second or two of running."),
    "island_energy_joules_total": Series("counter", _ENERGY, "Energy used while jobs ran."),
    "energy_joules_total": Series(
        "counter", ("energy",), "Energy used while jobs ran: measured whenever all of it was, else modelled."
    ),
    "sensor_energy_joules_total": Series(
        "counter", ("sensor", "energy"), "Energy that a sensor measured while jobs ran."
    ),
    "top_speed_energy_joules_total": Series(
        "counter", ("energy",), "Modelled energy of the same work, in the same time, at top speed."
    ),
    "governor_signal": Series("gauge", ("signal",), "The governor's own figures: predictors and thresholds."),
    "governor_decisions_total": Series("counter", _DECISION, "Decisions, by the reason given."),
    "governor_last_decision_info": Series("gauge", _DECISION, "The reason for the latest decision."),
}
