"""Firings a second through the real scheduler alone, as cores and stages grow. Every firing ends at once."""

from __future__ import annotations

import time
from collections import deque

from tabulate import tabulate

from lpel.scheduler import Scheduler
from lpel.wire import messages as m
from lpel.wire.pickled import Pickled

FIRINGS = 150_000


def firings_per_second(cores: int, stages: int) -> float:
    scheduler = Scheduler(cores)
    shapes = [m.StageShape(str(n), successors=(n + 1,)) for n in range(stages)]
    events: deque[m.Message] = deque([m.Submit(1, "bench", Pickled(), shapes)])
    fired = sent = 0
    began = time.process_time()
    while fired < FIRINGS:
        for instruction in scheduler.step(events.popleft(), fired * 1e-5):
            if type(instruction) is m.Fire:
                fired += 1
                events.append(
                    m.Result(instruction.core, [m.Piece(instruction.stage + 1, 1, [b"out"])], 0.005)
                )
            elif type(instruction) is m.Deliver:
                events.append(m.Acknowledge(1))
            elif type(instruction) is m.Credit:
                events += [m.Batch(1, 1, b"in", [0.0])] * (instruction.batches - sent)
                sent = instruction.batches
    return fired / (time.process_time() - began)


def main() -> None:
    all_stages = (3, 30, 1000)
    rows = [[cores, *(firings_per_second(cores, stages) for stages in all_stages)] for cores in (2, 48, 1000)]
    print(tabulate(rows, ["cores", *(f"{stages} stages" for stages in all_stages)], floatfmt=",.0f"))


if __name__ == "__main__":
    main()
