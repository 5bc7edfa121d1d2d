"""CPU time of the client and the conductor for each batch, when batches are so small that both are kept busy.

python -m benchmarks.batches BIDS.jsonl
"""

import sys
import tempfile
from unittest import mock

import lpel
import snet
from benchmarks import tree

RECORDS = 100


def main() -> None:
    source = lpel.read(sys.argv[1])
    source.largest_batch = RECORDS
    with (
        lpel.launch(cores=2) as session,
        tempfile.TemporaryDirectory() as folder,
        mock.patch("lpel.client.submission._MAX_COLUMN_BATCH", RECORDS),
    ):
        processes = tree.family()
        before = tree.cpu_seconds(processes)
        sink = lpel.write(f"{folder}/parts", parts=True, format="jsonl")
        batches = session.submit(snet.select("price"), source, sink).wait().stages[0].firings
        after = tree.cpu_seconds(processes)
        [conductor] = [process for process in processes if process.name() == "lpel-conductor"]
    for name, pid in ("client", processes[0].pid), ("conductor", conductor.pid):
        print(f"{name}: {(after[pid] - before[pid]) / batches * 1e6:.0f} µs for each of {batches:,} batches")


if __name__ == "__main__":
    main()
