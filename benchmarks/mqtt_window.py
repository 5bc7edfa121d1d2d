"""How fast a job with checkpoints reads from a broker that lets few messages be in flight."""

import argparse
import multiprocessing
import tempfile
import time
from multiprocessing.connection import Connection

from tabulate import tabulate

import lpel
import snet
from tests.lpel.connectors.strict_mqtt import StrictMqtt

TRIALS = [(32, 500), (32, 5000), (32, 10_000), (1, 500), (1, 2000)]


def serve(window: int, rate: int, count: int, job: Connection) -> None:
    broker = StrictMqtt(window)
    job.send(broker.url)
    job.recv()
    broker.publish((b'{"n":%d}' % n for n in range(count)), rate)
    while not broker.is_drained:
        time.sleep(0.05)
    job.send(broker.dropped)
    job.recv()


def trial(window: int, rate: int, seconds: int) -> list[int]:
    broker, other_end = multiprocessing.Pipe()
    arguments = (window, rate, rate * seconds, other_end)
    multiprocessing.get_context("spawn").Process(target=serve, args=arguments, daemon=True).start()
    with tempfile.TemporaryDirectory() as folder, lpel.launch() as session:
        ends = lpel.read(broker.recv()), lpel.write(f"{folder}/out.jsonl")
        job = session.submit(snet.map(dict), *ends, checkpoint=f"{folder}/saved")
        broker.send("begin")
        dropped = broker.recv()
        while job.report().records_out + dropped < rate * seconds:
            time.sleep(0.05)
        job.stop()
        read = job.wait().records_out
    broker.send("end")
    return [window, rate, read, dropped]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, default=3)
    seconds = parser.parse_args().seconds
    rows = [trial(window, rate, seconds) for window, rate in TRIALS]
    print(tabulate(rows, ["in flight", "a second", "read", "dropped by the broker"]))


if __name__ == "__main__":
    main()
