import asyncio
import itertools
import sqlite3
import threading

import pytest

import lpel
import snet

double = snet.box(lambda x: {"y": 2 * x})


def numbers(count):
    return [{"x": x} for x in range(count)]


async def from_queue(queue):
    while (x := await queue.get()) is not None:
        yield {"x": x}


def run(coroutine):
    return asyncio.run(asyncio.wait_for(coroutine, 60))


def test_a_stream_runs_its_source_on_the_callers_loop_and_leaves_that_loop_free():
    async def main():
        queue, seen = asyncio.Queue(), []
        # Each input needs the loop, and comes only after the result before it.
        asyncio.get_running_loop().call_later(0.01, queue.put_nowait, 1)
        async for record in lpel.stream(double, from_queue(queue), cores=1):
            seen.append(record["y"])
            asyncio.get_running_loop().call_later(0.01, queue.put_nowait, seen[-1] if seen[-1] < 16 else None)
        return seen

    assert run(main()) == [2, 4, 8, 16]


@pytest.mark.parametrize("how", ["break", "aclose", "cancel", "cancel at once"])
def test_leaving_a_stream_stops_its_instance_and_its_source(how, eventually):
    before, left = set(threading.enumerate()), []

    async def stalling():
        try:
            yield {"x": 1}
            await asyncio.Event().wait()
        finally:
            left.append(True)

    async def main():
        got = asyncio.Event()

        async def loop():
            results = lpel.stream(double, stalling(), inline=True)
            async for _ in results:
                got.set()
                if how == "aclose":
                    await results.aclose()
                if how == "break":
                    break

        task = asyncio.create_task(loop())
        await (asyncio.sleep(0) if how == "cancel at once" else got.wait())
        if how.startswith("cancel"):
            task.cancel()
        await asyncio.wait([task])

    run(main())

    eventually(lambda: set(threading.enumerate()) <= before)
    assert left or how == "cancel at once"


def test_errors_reach_the_async_loop_and_the_await(session):
    async def main():
        with pytest.raises(snet.MissingLabel):
            [_ async for _ in lpel.stream(double, [{}], inline=True)]
        with pytest.raises(lpel.InputError):
            [_ async for _ in lpel.stream(double, 7, inline=True)]
        with pytest.raises(snet.MissingLabel):
            await session.submit(double, [{}], len)
        job = session.submit(double, ({"x": x} for x in itertools.count()))
        with pytest.raises(lpel.Error, match="nothing takes the results"):
            await job
        job.cancel()
        with pytest.raises(lpel.Cancelled):
            [_ async for _ in job]

    run(main())


def test_timeouts_lose_no_result_and_tasks_may_share_a_job(session):
    async def take(job, seen):
        while True:
            try:
                async with asyncio.timeout(0.0005):
                    seen.append((await anext(job))["y"])
            except TimeoutError:
                pass
            except StopAsyncIteration:
                return

    async def main():
        job, seen = session.submit(double, numbers(3000), rate=20_000), []
        *_, report = await asyncio.gather(take(job, seen), take(job, seen), job)
        return seen, report.status

    assert run(main()) == (list(range(0, 6000, 2)), "finished")


def test_a_job_whose_source_needs_the_loop_refuses_to_block_it(session):
    async def main():
        queue, seen = asyncio.Queue(), []
        job = await session.asubmit(double, from_queue(queue), seen.append)
        with pytest.raises(lpel.Error, match="await job"):
            job.wait()
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(job, 0.01)
        queue.put_nowait(4)
        while not seen:
            await asyncio.sleep(0.001)
        job.stop()
        return (await job).status, seen

    assert run(main()) == ("stopped", [{"x": 4, "y": 8}])


def test_a_source_and_sink_that_are_tied_to_the_loops_thread_are_served(session):
    database = sqlite3.connect(":memory:")
    database.execute("create table t (y)")

    async def main():
        await session.submit(double, numbers(3), lambda r: database.execute("insert into t values (:y)", r))
        rows = ({"x": y} for (y,) in database.execute("select y from t"))
        return [record["y"] async for record in session.submit(double, rows)]

    assert run(main()) == [0, 4, 8]


def test_a_stream_is_still_a_generator_and_is_used_once():
    results = lpel.stream(double, numbers(3), inline=True)

    assert (next(results)["y"], next(iter(results))["y"]) == (0, 2)
    with pytest.raises(lpel.Error, match="has not been used"):
        aiter(results)
    results.close()
    assert list(results) == []


def test_merged_sources_run_on_the_callers_loop_and_leave_no_task_behind():
    async def main():
        left, right, seen = asyncio.Queue(), asyncio.Queue(), []
        before = asyncio.all_tasks()
        left.put_nowait(0)
        results = lpel.stream(double, lpel.merge(left=from_queue(left), right=from_queue(right)), inline=True)
        async for record in results:
            seen.append(record["source"])
            if len(seen) == 4:
                break
            await asyncio.sleep(0.02)
            (right if len(seen) % 2 else left).put_nowait(1)
        await results.aclose()
        while asyncio.all_tasks() - before:
            await asyncio.sleep(0.01)
        return seen

    assert run(main()) == ["left", "right", "left", "right"]
