"""1,000 calls of 50 ms through an `async def` box."""

from __future__ import annotations

import asyncio

import lpel
import snet


@snet.box
async def call(n: int) -> dict[str, int]:
    await asyncio.sleep(0.05)
    return {"answer": n}


def main() -> None:
    with lpel.launch() as session:
        job = session.submit(call, ({"n": n} for n in range(1000)))
        assert [record["answer"] for record in job] == list(range(1000))
        print(f"1,000 calls of 50 ms, {call.concurrency} at once: {job.report().seconds:.2f} s")


if __name__ == "__main__":
    main()
