"""Whether the memory of a window or join grows with its input, and its CPU time with its lanes.

`memory` runs each on a sorted file and on one a tenth its size, in a new instance. `lanes` runs each
inline, where one process does the work of any number of lanes. "calendar", "early" and "updates" are the
tumbling window with `zone=`, `emit_every=` and `update_for=`, and "running" is a fold with `emit_every=`.
"""

from __future__ import annotations

import argparse
import tempfile
import time
from itertools import islice
from pathlib import Path
from typing import Any

import msgspec
from tabulate import tabulate

import lpel
import snet
from benchmarks import tree
from benchmarks.keyed import GAP, MINUTE, PAYS_WITHIN, SLIDE, clicks
from hwmodel.profile import load_chip

WORKS = ("tumbling", "sliding", "session", "join", "calendar", "early", "updates", "running")


def write_clicks(path: Path, count: int) -> Path:
    """For the join, each user's clicks are from two sources in turn."""
    records = (click | {"source": "ab"[n // 1000 % 2]} for n, click in enumerate(clicks(count)))
    with path.open("wb") as file:
        while some := list(islice(records, 10_000)):
            file.write(msgspec.json.Encoder().encode_lines(some))
    return path


def net_of(work: str, lateness: float | None) -> snet.Net:
    if work == "join":
        join = snet.join("a", "b", key="user", time="time", within=(0, PAYS_WITHIN / 4), lateness=lateness)
        return join >> snet.fold(pairs=snet.count())
    totals: dict[str, Any] = {"n": snet.count(), "total": snet.sum("bytes")}
    if work == "running":
        return snet.fold("user", emit_every=1, **totals)
    shapes = {
        "sliding": snet.sliding(MINUTE, SLIDE),
        "session": snet.session(GAP),
        "calendar": snet.tumbling(MINUTE, zone="Europe/Berlin"),
    }
    options = {"early": {"emit_every": 1}, "updates": {"update_for": MINUTE}}.get(work, {})
    return snet.window(shapes.get(work, MINUTE), "user", time="time", lateness=lateness, **(totals | options))


def run(session: lpel.Session, net: snet.Net, path: Path) -> None:
    session.submit(net, lpel.read(path), lpel.write(path.with_name("out.jsonl"), overwrite=True)).wait()


def peak_megabytes(net: snet.Net, path: Path) -> float:
    """Of the instance's processes. The client's peak would count earlier runs."""
    with lpel.launch() as session:
        run(session, net, path)
        return sum(tree.peak_bytes(tree.family()[1:]).values()) / 1e6


def microseconds(net: snet.Net, path: Path, records: int, lanes: int) -> float:
    with lpel.launch(inline=True, chip=load_chip(cluster_cpus=lanes)) as session:
        began = time.process_time()
        run(session, net, path)
        return (time.process_time() - began) / records * 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("measure", choices=("memory", "lanes"))
    parser.add_argument("--records", type=int, default=2_000_000)
    parser.add_argument("--works", nargs="+", choices=WORKS, default=WORKS)
    parser.add_argument("--lateness", type=float)
    options = parser.parse_args()

    nets, records = {work: net_of(work, options.lateness) for work in options.works}, options.records
    with tempfile.TemporaryDirectory() as folder:
        path = write_clicks(Path(folder, "in.jsonl"), records)
        if options.measure == "memory":
            tenth = write_clicks(Path(folder, "tenth.jsonl"), records // 10)
            headers = ["work", f"MB for {records // 10:,}", f"MB for {records:,}"]
            rows = [
                [work, *(peak_megabytes(net, each) for each in (tenth, path))] for work, net in nets.items()
            ]
        else:
            headers = ["work", "µs at 2 lanes", "at 16", "at 64"]
            rows = [
                [work, *(microseconds(net, path, records, lanes) for lanes in (2, 16, 64))]
                for work, net in nets.items()
            ]
    print(tabulate(rows, headers, floatfmt=".1f"))


if __name__ == "__main__":
    main()
