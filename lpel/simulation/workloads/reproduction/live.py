"""A program's runs for real, with a process for each of the chip's cores."""

from __future__ import annotations

import contextlib
import math
import os
from collections.abc import Callable, Iterator

from lpel.api.launch import launch
from lpel.client.options import EngineName
from lpel.client.session import Session
from lpel.cluster.private_ray import ray_running
from lpel.report import Report
from lpel.simulation.workloads.reproduction.design import CHIP, Program, policies, step_load
from lpel.simulation.workloads.reproduction.outcome import Outcome
from snet import Net, Record

# Wall times differ by the last message's latency, however long the stream. This many make that under 1%.
_LEAST_MESSAGES = 20_000
_SAMPLE_MESSAGES = 1000
_HOST_CPUS = 2


def laps_for(program: Program) -> int:
    return math.ceil(_LEAST_MESSAGES / program.count)


@contextlib.contextmanager
def host(engine: EngineName | None) -> Iterator[None]:
    """Keeps to two CPUs where the system allows, and to one Ray for all runs.

    An emulated chip runs as fast as half its host. On a large one, a lap would be over in a moment.
    """
    with contextlib.ExitStack() as cleanup:
        if hasattr(os, "sched_setaffinity"):
            cpus = os.sched_getaffinity(0)
            cleanup.callback(os.sched_setaffinity, 0, cpus)
            os.sched_setaffinity(0, sorted(cpus)[:_HOST_CPUS])
        if engine != "processes":
            cleanup.enter_context(ray_running(actors=CHIP.cores + 3))
        yield


def run_live(
    program: Program, laps: int, sweep: bool, tell: Callable[[str], None], engine: EngineName | None = None
) -> Outcome:
    messages = program.messages(program.count)

    def play(name: str, session: Session) -> Report:
        load = step_load(program.count, service)
        tell(f"{name}, for {load.end * laps:.0f} s")
        return session.submit(
            program.net, messages * laps, _discard, name=program.title, trace=load, fuse=False
        ).wait()

    tell(f"starting {CHIP.cores} cores, and measuring what a message costs")
    with launch(chip=CHIP, governor="max", engine=engine) as session:
        service = _measure_service(session, program.net, messages[:_SAMPLE_MESSAGES])
        reports = {"MVF": play("MVF", session)}
    for name, policy in policies(service, sweep).items():
        with launch(chip=CHIP, governor=policy, engine=engine) as session:
            reports[name] = play(name, session)
    return Outcome(program, service, laps, reports)


def _measure_service(session: Session, net: Net, messages: list[Record]) -> float:
    """The mean seconds for which a message holds a core at top speed."""
    # The first job pays for imports and cold caches.
    for _ in range(2):
        report = session.submit(net, messages, _discard, fuse=False).wait()
    return report.cpu_seconds * report.slowdown / len(messages)


def _discard(record: Record) -> None:
    pass
