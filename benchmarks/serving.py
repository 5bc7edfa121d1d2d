"""`session.service` beside Ray Serve's batching and a plain loop, on the model of the embedding example.

pip install '.[embedding]' 'ray[serve]'
python -m benchmarks.serving [--trace FILE --speedup N]

All get the same short queries at the same times, from one event loop and without HTTP. CPU time is that of
the whole process tree while the calls come. Serve is tried with several waits, since it has no target.
"""

from __future__ import annotations

import argparse
import asyncio
import contextlib
import os
import random
import time
from collections.abc import Awaitable, Callable, Iterator
from itertools import accumulate, count, takewhile
from pathlib import Path

import numpy as np
from tabulate import tabulate

import lpel
import snet
from benchmarks import tree
from benchmarks.enclosure import isolate
from examples.embedding_service import Embed

GROUP = 32
WAITS = (0.7, 0.85)
Call = Callable[[str], Awaitable[list[float]]]


@contextlib.contextmanager
def plain() -> Iterator[Call]:
    model = Embed()

    async def call(text: str) -> list[float]:
        return model([text])["vector"][0]

    yield call


@contextlib.contextmanager
def ours(latency: float) -> Iterator[Call]:
    net = snet.box(Embed, batch=GROUP, instances=1)
    with lpel.launch() as session, session.service(net, latency=latency) as service:

        async def call(text: str) -> list[float]:
            return (await service.acall({"text": text}))[0]["vector"]

        yield call


@contextlib.contextmanager
def ray_serve(wait: float) -> Iterator[Call]:
    from ray import serve

    quiet = {"enable_access_log": False, "log_level": "WARNING"}

    @serve.deployment(max_ongoing_requests=1000, logging_config=quiet)
    class Embedder:
        def __init__(self) -> None:
            self.model = Embed()

        @serve.batch(max_batch_size=GROUP, batch_wait_timeout_s=wait)
        async def __call__(self, texts: list[str]) -> list[list[float]]:
            return self.model(texts)["vector"]

    serve.start(proxy_location="Disabled", logging_config=quiet)
    yield serve.run(Embedder.bind()).remote
    serve.shutdown()


async def load(call: Call, times: list[float], texts: list[str]) -> tuple[float, float, np.ndarray]:
    """CPU seconds, the p99 from when each call was due, and the vectors."""

    async def timed(text: str, due: float) -> tuple[list[float], float]:
        return await call(text), time.monotonic() - due

    await asyncio.gather(*(call(text) for text in texts[:GROUP]))
    cpu, began, calls = tree.cpu_seconds(tree.family()), time.monotonic(), []
    for at, text in zip(times, texts, strict=True):
        await asyncio.sleep(began + at - time.monotonic())
        calls.append(asyncio.create_task(timed(text, began + at)))
    vectors, latencies = zip(*await asyncio.gather(*calls), strict=True)
    return (
        tree.cpu_since(cpu, tree.cpu_seconds(tree.family())),
        np.quantile(latencies, 0.99),
        np.array(vectors),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--trace", help="without one, calls come at random, 40 a second")
    parser.add_argument("--speedup", type=float, default=1)
    parser.add_argument("--seconds", type=float, default=15)
    parser.add_argument("--latency", type=float, default=1, help="in seconds")
    given, chance = parser.parse_args(), random.Random(0)
    Embed()  # Fetches the model while there is a network.
    os.environ["HF_HUB_OFFLINE"] = "1"
    isolate()
    arrivals = accumulate(chance.expovariate(40) for _ in count())
    if given.trace:
        arrivals = map(lpel.read_trace(given.trace).faster(given.speedup).pace().due, count())
    times = list(takewhile(lambda at: at < given.seconds, arrivals))
    words = Path(__file__).parents[1].joinpath("examples/data/voyage.txt").read_text().split()
    texts = [" ".join(chance.sample(words, chance.randint(2, 6))) for _ in times]
    rows, vectors = [], []

    def run(name: str, server: contextlib.AbstractContextManager[Call]) -> None:
        with server as call:
            cpu, p99, found = asyncio.run(load(call, times, texts))
        vectors.append(found)
        assert np.allclose(found, vectors[0], atol=1e-4), f"{name} gives other vectors"
        rows.append([name, cpu, 1000 * p99])

    run("plain loop", plain())
    run("session.service", ours(given.latency))
    from lpel.cluster.private_ray import ray_running

    with ray_running(2, object_store_bytes=200_000_000):
        for share in WAITS:
            run(f"Ray Serve, waiting {share * given.latency:g} s", ray_serve(share * given.latency))
    print(f"{len(times)} calls in {given.seconds:g} s")
    print(tabulate(rows, ["", "CPU seconds", "p99, ms"], "github", floatfmt=".2f"))


if __name__ == "__main__":
    main()
