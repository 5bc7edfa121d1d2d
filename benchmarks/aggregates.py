"""The CPU time that each aggregate, and `select`, takes for a record of a JSON Lines file."""

from __future__ import annotations

import argparse
import tempfile
import time
from pathlib import Path

from tabulate import tabulate

import lpel
import snet
from benchmarks.event_time import run, write_clicks

AGGREGATES = {
    "count": snet.count(),
    "count with where": snet.count(where=lambda click: click["bytes"] > 500),
    "distinct": snet.distinct("bytes"),
    "distinct, approximate": snet.distinct("bytes", approximate=True),
    "quantile": snet.quantile("bytes", 0.95),
    "quantile, approximate": snet.quantile("bytes", 0.95, approximate=True),
    "std": snet.std("bytes"),
    "first": snet.first("bytes"),
    "last": snet.last("bytes"),
    "top": snet.top(3, by="bytes"),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--records", type=int, default=500_000)
    records = parser.parse_args().records
    nets = {name: snet.window("1min", time="time", x=each) for name, each in AGGREGATES.items()}
    nets["select"] = snet.select("user", size="bytes")
    rows = []
    with tempfile.TemporaryDirectory() as folder, lpel.launch(inline=True) as session:
        few, many = (write_clicks(Path(folder, f"{count}.jsonl"), count) for count in (10_000, records))
        for name, net in nets.items():
            run(session, net, few)
            began = time.process_time()
            run(session, net, many)
            rows.append((name, (time.process_time() - began) / records * 1e6))
    print(tabulate(rows, ["step", "CPU µs a record"], floatfmt=".1f"))


if __name__ == "__main__":
    main()
