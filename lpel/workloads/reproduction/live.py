"""A program's runs on Ray, with an actor for each of the chip's cores."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Iterator

from lpel.cluster.private_ray import ray_running
from lpel.session import Session, launch
from lpel.workloads.reproduction.design import CHIP, Program, policies, step_load
from lpel.workloads.reproduction.outcome import Outcome
from snet import Record

# Wall times differ by the latency of the last message, however long the stream. This many bring that under 1%.
_LEAST_MESSAGES = 20_000
_SAMPLE_MESSAGES = 3000
_HOST_CPUS = 2


def laps_for(program: Program) -> int:
    return -(-_LEAST_MESSAGES // program.count)


@contextlib.contextmanager
def host() -> Iterator[None]:
    """One Ray for all runs, kept to two CPUs where the system allows.

    An emulated chip runs as fast as half its host. On a large one, a lap would be over in a moment.
    """
    with contextlib.ExitStack() as cleanup:
        if hasattr(os, "sched_setaffinity"):
            cpus = os.sched_getaffinity(0)
            cleanup.callback(os.sched_setaffinity, 0, cpus)
            os.sched_setaffinity(0, sorted(cpus)[:_HOST_CPUS])
        cleanup.enter_context(ray_running(actors=CHIP.cores + 3))
        yield


def run_live(program: Program, laps: int, sweep: bool, tell: Callable[[str], None]) -> Outcome:
    messages = program.messages(program.count)
    tell("measuring what the chip can finish")
    with launch(chip=CHIP, governor="max") as session:
        service = measure_service(session, program)
    load, reports = step_load(program.count, service), {}
    for name, policy in policies(service, sweep).items():
        tell(f"{name}, for {load.end * laps:.0f} s")
        with launch(chip=CHIP, governor=policy) as session:
            job = session.submit(
                program.net, messages * laps, _discard, name=program.title, trace=load, fuse=False
            )
            reports[name] = job.wait()
    return Outcome(program, service, laps, reports)


def measure_service(session: Session, program: Program) -> float:
    """The mean seconds for which a message holds a core, when messages come as fast as they are taken."""
    messages = program.messages(min(_SAMPLE_MESSAGES, program.count))
    # The first job pays for imports and cold caches.
    for _ in range(2):
        report = session.submit(program.net, messages, _discard, fuse=False).wait()
    busy = sum(report.cores - row["waiting_cores"] for row in report.timeline)
    return busy / sum(row["finished"] for row in report.timeline)


def _discard(record: Record) -> None:
    pass
