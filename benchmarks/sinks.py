"""What it costs to send records to several sinks: CPU time of the whole process tree, for each record."""

from __future__ import annotations

import argparse
import tempfile
from pathlib import Path

from tabulate import tabulate

import lpel
import snet
from benchmarks import tree
from benchmarks.event_time import write_clicks


def is_first(record: snet.Record) -> bool:
    return bool(record["source"] == "a")


def nanoseconds(session: lpel.Session, net: snet.Net, names: str, path: Path) -> float:
    sinks = {name: lpel.write(path.with_name(f"{name}.jsonl"), overwrite=True) for name in names or "a"}
    before = tree.cpu_seconds(tree.family())
    report = session.submit(net, lpel.read(path), sinks if names else sinks["a"]).wait()
    return tree.cpu_since(before, tree.cpu_seconds(tree.family())) / report.records_in * 1e9


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--records", type=int, default=500_000)
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    step = snet.map(dict)
    cases = [
        ("a branch, to one file", snet.branch(is_first, step, step), ""),
        ("a branch, to two files", snet.branch(is_first, step >> snet.to("a"), step >> snet.to("b")), "ab"),
        ("a tee, to one file", snet.tee(step, step), ""),
        ("a tee, to two files", snet.tee(step >> snet.to("a"), step >> snet.to("b")), "ab"),
    ]
    with tempfile.TemporaryDirectory() as folder, lpel.launch() as session:
        path = write_clicks(Path(folder, "clicks.jsonl"), arguments.records)
        rows = [
            (title, min(nanoseconds(session, net, names, path) for _ in range(arguments.repeats)))
            for title, net, names in cases
        ]
    print(tabulate(rows, ["JSON Lines through", "ns of CPU a record"], "github", floatfmt=",.0f"))


if __name__ == "__main__":
    main()
