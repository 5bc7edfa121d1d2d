"""How near the 48 cores of `scc` come to the emulated frequency.

Every core is kept busy with records of 2 ms of CPU time. The delivered frequency is the CPU time of the
firings that ended in an interval, against what the chip would do in that interval at 800 MHz.
"""

from __future__ import annotations

import time

from tabulate import tabulate

import governor
import lpel
import snet
from benchmarks.work import Record

CPU_SECONDS = 0.002
SECONDS = 12
FREQUENCIES = (800, 400, 100)


class ByJob(governor.Policy):
    """Holds the frequency that a job's latency target names, so that one instance serves all three."""

    period, sees_jobs = 0.1, True

    def decide(self, observation: governor.Observation) -> governor.Decision:
        return governor.Decision(observation.jobs[0].target if observation.jobs else None, "held")


def spin(record: Record) -> Record:
    until = time.thread_time() + CPU_SECONDS
    while time.thread_time() < until:
        pass
    return record


def main() -> None:
    rows = []
    with lpel.launch(chip="scc", governor=ByJob) as session:
        for mhz in FREQUENCIES:
            job = session.submit(snet.map(spin), iter(dict, None), lambda record: None, latency=mhz)
            time.sleep(3)
            before = job.report()
            time.sleep(SECONDS)
            after = job.report()
            job.cancel()
            records = after.records_finished - before.records_finished
            work = (after.cpu_seconds - before.cpu_seconds) * after.slowdown / session.chip.cores
            delivered = work / (after.seconds - before.seconds) * FREQUENCIES[0]
            rows.append([mhz, records, f"{delivered:.1f}", f"{delivered / mhz:.1%}"])
    print(tabulate(rows, ["MHz", "records", "delivered MHz", "share"]))


if __name__ == "__main__":
    main()
