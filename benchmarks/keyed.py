"""Keyed windows and joins beside Bytewax's: JSON Lines in, JSON Lines out, results checked equal.

Bytewax runs as one process, and as one per core with the input already sharded by key. It has msgspec for
JSON, unordered windows, and the frozen clock that suits a replay. The ratios are against its faster set-up.

`--stateful` instead compares the CPU time of `snet.stateful` with that of its function in a plain loop.
"""

from __future__ import annotations

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path
from typing import Any

import msgspec

from benchmarks import tree
from benchmarks.engines import loopback_addresses

Record = dict[str, Any]

WORKS = ("tumbling", "sliding", "session", "join")
USERS = 1000
START = 1_700_000_040  # On a minute.
MINUTE = 60
SLIDE = 20
GAP = 10
PAYS_WITHIN = 10
PEER_BATCH = 1000
# Bytewax's processes can drift apart, and it then drops records as late. It is slower the more lateness it
# allows, so it is timed with the first of these, in seconds, that gives the right results.
PEER_LATENESS = (0, 120, 600, 3600)


def clicks(count: int) -> Iterator[Record]:
    """Each user clicks every two seconds for 40 seconds, and then rests for 20."""
    for n in range(count):
        turn, user = divmod(n, USERS)
        second = turn // 20 * MINUTE + turn % 20 * 2 + user / 512
        yield {"user": f"user{user}", "time": START + second, "bytes": n * 7919 % 1000}


def orders_and_payments(count: int) -> tuple[list[Record], list[Record]]:
    """Each user orders once a minute. One payment in ten comes from a stranger, so that it matches nothing.

    Bytewax joins by window, not by span. No pair straddles a minute, so here the two give the same result.
    """
    orders, payments = [], []
    for n in range(count // 2):
        minute, user = divmod(n, USERS)
        orders.append({"user": f"user{user}", "time": START + minute * MINUTE + user / 32, "id": n})
        payer = user if (minute + user) % 10 else user + USERS
        payments.append({"user": f"user{payer}", "time": orders[-1]["time"] + 5, "id": n})
    return orders, payments


def write_inputs(folder: Path, count: int, shard_counts: set[int]) -> None:
    orders, payments = orders_and_payments(count)
    for name, records in {"clicks": list(clicks(count)), "order": orders, "payment": payments}.items():
        for shards in shard_counts:
            directory = folder / f"{name}-{shards}"
            directory.mkdir()
            for shard in range(shards):
                own = [record for record in records if int(record["user"][4:]) % shards == shard]
                (directory / f"{shard}.jsonl").write_bytes(msgspec.json.Encoder().encode_lines(own))


def pair_ids(user: str, order: Record | None, payment: Record | None) -> Record:
    return {"user": user, "order": order and order["id"], "payment": payment and payment["id"]}


def run_ours(session: Any, work: str, folder: Path, output: Path) -> None:
    import lpel
    import snet

    def read(name: str) -> Any:
        return lpel.read(folder / f"{name}-1" / "0.jsonl")

    if work == "join":
        source = lpel.merge(order=read("order"), payment=read("payment"))
        net = snet.join(
            "order", "payment", key="user", time="time", within=PAYS_WITHIN, how="outer"
        ) >> snet.map(lambda pair: pair_ids(**pair))
    else:
        source = read("clicks")
        shapes = {
            "tumbling": snet.tumbling(MINUTE),
            "sliding": snet.sliding(MINUTE, SLIDE),
            "session": snet.session(GAP),
        }
        net = snet.window(
            shapes[work], "user", time="time", n=snet.count(), total=snet.sum("bytes"), top=snet.max("bytes")
        )
    session.submit(net, source, lpel.write(output / "0.jsonl")).wait()


def peer_flow(work: str, folder: str, shards: int, output: str, lateness: int) -> Any:
    """The same work as a Bytewax dataflow. `python -m bytewax.run` calls this in each process."""
    import bytewax.operators as op
    import bytewax.operators.windowing as win
    from bytewax.connectors.files import DirSink, DirSource
    from bytewax.dataflow import Dataflow

    flow = Dataflow("keyed")
    decode, encode = msgspec.json.Decoder().decode, msgspec.json.Encoder().encode
    epoch, minute = datetime.fromtimestamp(0, UTC), timedelta(seconds=MINUTE)

    def read(name: str) -> Any:
        lines = op.input(name, flow, DirSource(Path(folder, f"{name}-{shards}"), batch_size=PEER_BATCH))
        return op.flat_map_batch(
            f"parse_{name}", lines, lambda batch: [(r["user"], r) for r in map(decode, batch)]
        )

    def add(totals: list[int], record: Record) -> list[int]:
        value = record["bytes"]
        totals[0] += 1
        totals[1] += value
        if value > totals[2]:
            totals[2] = value
        return totals

    def merge(a: list[int], b: list[int]) -> list[int]:
        return [a[0] + b[0], a[1] + b[1], max(a[2], b[2])]

    def line(item: Any) -> tuple[str, str]:
        user, (_, value) = item
        if work == "join":
            return user, encode(pair_ids(user, *value)).decode()
        return user, encode({"user": user, "n": value[0], "total": value[1], "top": value[2]}).decode()

    clock = win.EventClock(
        lambda record: datetime.fromtimestamp(record["time"], UTC),
        timedelta(seconds=lateness),
        now_getter=lambda: epoch,
        to_system_utc=lambda _: None,
    )
    windower = {
        "sliding": win.SlidingWindower(minute, timedelta(seconds=SLIDE), epoch),
        "session": win.SessionWindower(timedelta(seconds=GAP)),
    }.get(work, win.TumblingWindower(minute, epoch))
    if work == "join":
        windows = win.join_window("join", clock, windower, read("order"), read("payment"), ordered=False)
    else:
        windows = win.fold_window(
            "fold", read("clicks"), clock, windower, lambda: [0, 0, 0], add, merge, False
        )
    op.output("output", op.map("encode", windows.down, line), DirSink(Path(output), shards))
    return flow


def run_peer(work: str, folder: Path, output: Path, processes: int, lateness: int = 0) -> None:
    flow = f"benchmarks.keyed:peer_flow({work!r}, {str(folder)!r}, {processes}, {str(output)!r}, {lateness})"
    addresses = ";".join(loopback_addresses(processes))
    running = [
        subprocess.Popen(
            [sys.executable, "-m", "bytewax.run", flow, *(["-i", str(n), "-a", addresses] * (processes > 1))],
            cwd=Path(__file__).parents[1],
            stdout=subprocess.DEVNULL,
        )
        for n in range(processes)
    ]
    try:
        if any(process.wait() for process in running):
            raise SystemExit(f"Bytewax failed on {work}")
    finally:
        for process in running:
            process.kill()


def results(output: Path) -> list[str]:
    """The results in a fixed order, without the windows' bounds, which Bytewax gives in another stream."""
    records = (json.loads(line) for file in output.iterdir() for line in file.read_text().splitlines())
    return sorted(
        repr([item for item in record.items() if item[0] not in ("start", "end")]) for record in records
    )


def measure(session: Any, work: str, folder: Path, cores: int, repeats: int) -> dict[str, float]:
    """The least seconds that each engine takes."""

    def timed(run: Callable[[Path], None]) -> tuple[float, list[str]]:
        output = Path(tempfile.mkdtemp(dir=folder))
        began = time.perf_counter()
        run(output)
        return time.perf_counter() - began, results(output)

    def peer(processes: int, expected: list[str]) -> float:
        for lateness in PEER_LATENESS:
            seconds, found = timed(partial(run_peer, work, folder, processes=processes, lateness=lateness))
            if found and found == expected:
                return seconds
        raise SystemExit(f"Bytewax in {processes} processes gave other results than ours on {work}")

    rounds = []
    for _ in range(repeats):
        ours, expected = timed(partial(run_ours, session, work, folder))
        rounds.append(
            {"ralpel": ours, "bytewax_one": peer(1, expected), "bytewax_per_core": peer(cores, expected)}
        )
    return {engine: min(taken[engine] for taken in rounds) for engine in rounds[0]}


def add_bytes(total: int, click: Record) -> tuple[int, Record]:
    total += click["bytes"]
    return total, {"user": click["user"], "total": total}


def number_click(count: int, click: Record) -> tuple[int, Record]:
    return count + 1, click | {"number": count + 1}


# The function and its key. No two clicks have the same id, and all are of one site.
STATEFUL = {
    "1,000 text keys": (add_bytes, "user"),
    "1,000 whole-number keys": (add_bytes, "bytes"),
    "a key for each record": (add_bytes, "id"),
    "one key": (add_bytes, "site"),
    "whole records kept": (number_click, "user"),
}


def plain_loop(
    function: Callable[[int, Record], tuple[int, Record]], key: str, source: Path, sink: Path
) -> None:
    decode, encode = msgspec.json.Decoder(dict).decode, msgspec.json.Encoder().encode_lines
    states: dict[Any, int] = {}
    with source.open("rb") as lines, sink.open("wb") as file:
        while some := lines.readlines(1 << 16):
            outputs = []
            for record in map(decode, some):
                states[record[key]], output = function(states.get(record[key], 0), record)
                outputs.append(output)
            file.write(encode(outputs))


def stateful_seconds(session: Any, function: Any, key: str, source: Path) -> tuple[float, float, float]:
    """Of CPU time: in all our processes, in those that are no cores, and in the plain loop."""
    import lpel
    import snet

    ours, plain = source.with_name("ours.jsonl"), source.with_name("plain.jsonl")
    ours.unlink(missing_ok=True)
    plain.unlink(missing_ok=True)
    before = tree.cpu_seconds(processes := tree.family())
    session.submit(snet.stateful(function, key, 0), lpel.read(source), lpel.write(ours)).wait()
    after, began = tree.cpu_seconds(processes), time.process_time()
    plain_loop(function, key, source, plain)
    in_loop = time.process_time() - began
    if ours.read_bytes() != plain.read_bytes():
        raise SystemExit(f"the plain loop gave other results than ours by {key!r}")
    cores = [process.pid for process in processes if process.name() == "lpel-core"]
    in_all = tree.cpu_since(before, after)
    return in_all, in_all - sum(after[pid] - before[pid] for pid in cores), in_loop


def stateful_costs(session: Any, folder: Path, count: int, repeats: int) -> Iterator[dict[str, Any]]:
    """CPU microseconds for each further record: the least of some runs, less that of a tenth of the input."""
    page = {"site": "shop", "url": "https://example.com/catalogue/garden/tools/item.htm?query=1&page=2"}
    sources = {size: folder / f"{size}.jsonl" for size in (count // 10, count)}
    for size, source in sources.items():
        records = (click | {"id": f"click{n}"} | page for n, click in enumerate(clicks(size)))
        source.write_bytes(msgspec.json.Encoder().encode_lines(records))
    for name, (function, key) in STATEFUL.items():
        least = []
        for source in sources.values():
            runs = [stateful_seconds(session, function, key, source) for _ in range(repeats)]
            least.append(list(map(min, zip(*runs, strict=True))))
        ours, outside, plain = ((b - a) / (count - count // 10) * 1e6 for a, b in zip(*least, strict=True))
        costs = {"ralpel": ours, "plain loop": plain, "added": ours - plain}
        yield {"case": name, **costs, "% outside cores": 100 * outside / ours}


def main() -> None:
    from tabulate import tabulate

    import lpel

    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--records", type=int, nargs="+", default=[250_000, 1_000_000])
    parser.add_argument("--works", nargs="+", choices=WORKS, default=WORKS)
    parser.add_argument("--cores", type=int, default=os.cpu_count())
    parser.add_argument("--repeats", type=int, default=1)
    parser.add_argument("--stateful", action="store_true")
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()

    if options.stateful:
        with lpel.launch(cores=options.cores) as session, tempfile.TemporaryDirectory() as folder:
            rows = list(stateful_costs(session, Path(folder), options.records[-1], options.repeats))
        print(json.dumps(rows) if options.json else tabulate(rows, headers="keys", floatfmt=".2f"))
        return
    rows = []
    began = time.perf_counter()
    with lpel.launch(cores=options.cores) as session:
        launch = time.perf_counter() - began
        for count in options.records:
            with tempfile.TemporaryDirectory() as folder:
                write_inputs(Path(folder), count, {1, options.cores})
                for work in options.works:
                    taken = measure(session, work, Path(folder), options.cores, options.repeats)
                    ours, peer = taken["ralpel"], min(taken["bytewax_one"], taken["bytewax_per_core"])
                    ratios = {"ratio": peer / ours, "ratio_with_launch": peer / (ours + launch)}
                    rows.append({"work": work, "records": count, **taken, **ratios})
    if options.json:
        print(json.dumps({"launch_seconds": launch, "rows": rows}))
    else:
        print(tabulate(rows, headers="keys", floatfmt=".2f", intfmt=","))
        print(f"Times are seconds, on {options.cores} cores. Launching took {launch:.1f} s, once.")


if __name__ == "__main__":
    main()
