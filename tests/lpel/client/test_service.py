import asyncio
import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import lpel
import snet


def gate_at(path):
    def gate(waits=False):
        if waits:
            path.with_name("reached").touch()
        while waits and not path.exists():
            time.sleep(0.005)
        return {}

    return snet.box(gate)


def call_all(service, records):
    async def all_of_them():
        return await asyncio.gather(*map(service.acall, records), return_exceptions=True)

    return asyncio.run(all_of_them())


def test_threads_get_their_own_results_and_errors_through_every_kind_of_step(anywhere):
    @snet.box(batch=8)
    def invert(n):
        return {"inverse": [1 / (each % 7) for each in n]}

    async def wait(**rest):
        await asyncio.sleep(0)
        return {"seen": sorted(rest)}

    net = (
        invert
        >> snet.where(lambda r: len(r) == 2 and r["n"] % 5)
        >> snet.flat_map(lambda r: [r] * (r["n"] % 3))
        >> snet.map(lambda r: {"n": r["n"], "labels": len(r)})
        >> snet.box(wait)
        >> snet.branch(lambda r: len(r) == 3, snet.select("n", "labels", "seen"), snet.where(lambda r: False))
        >> snet.stateful(lambda count, r: (count + 1, r | {"count": count}), lambda r: r["n"] * len(r), 0)
    )

    with anywhere.service(net) as service, ThreadPoolExecutor(16) as threads:
        answers = [threads.submit(service.call, {"n": n}) for n in range(100)]

    for n, answer in enumerate(answers):
        if n % 7 == 0:
            error = answer.exception()
            assert (type(error), error.box, error.record) == (snet.BoxError, "invert", {"n": n})
            assert "ZeroDivisionError" in str(error)
        else:
            expected = {"n": n, "labels": 2, "seen": ["labels", "n"]}
            assert answer.result() == [expected | {"count": count} for count in range(n % 5 and n % 3)]


def test_calls_share_groups(anywhere):
    @snet.box(batch=16)
    def size(n):
        time.sleep(0.01)
        return {"size": [len(n)] * len(n)}

    with anywhere.service(size) as service:
        answers = call_all(service, [{"n": n} for n in range(200)])

    assert [result["n"] for [result] in answers] == list(range(200))
    assert max(result["size"] for [result] in answers) > 1


def test_bad_input_fails_only_its_own_call(session):
    def fragile(n):
        if n == "crash":
            os._exit(1)
        return {"twice": 2 * n}

    with session.service(snet.box(fragile)) as service:
        given = [{"n": 1}, {"m": 1}, {"n": threading.Lock()}, "text", {"n": "crash"}, {"n": [2]}]
        good, missing, locked, text, crash, also_good = call_all(service, given)

    assert (good, also_good) == ([{"n": 1, "twice": 2}], [{"n": [2], "twice": [2, 2]}])
    assert "needs 'n', but the record has only ['m']." in str(missing)
    assert (type(locked), type(text)) == (lpel.PicklingError, lpel.InputError)
    assert ("kills its core" in str(crash), crash.record) == (True, {"n": "crash"})


def test_a_slow_call_holds_up_no_other_and_leaves_nothing_when_it_times_out(tmp_path, eventually):
    with lpel.launch(cores=2) as session, ThreadPoolExecutor(1) as thread:
        service = session.service(gate_at(tmp_path / "open"))
        slow = thread.submit(service.call, {"waits": True})
        try:
            eventually((tmp_path / "reached").exists)
            assert service.call({"n": 1}, timeout=60) == [{"n": 1}]
            with pytest.raises(TimeoutError, match="no answer within"):
                service.call({"waits": True}, timeout="50ms")
        finally:
            (tmp_path / "open").touch()

    assert slow.result() == [{"waits": True}]
    assert repr(service) == "<Service 'gate', finished, 0 calls in progress>"
    with pytest.raises(lpel.InstanceError, match="closed"):
        service.call({})


def test_overload_is_refused_and_cancelled_tasks_make_room_again(session, tmp_path):
    async def flood(service):
        tasks = [asyncio.create_task(service.acall({"waits": True})) for _ in range(4)]
        await asyncio.sleep(0)
        with pytest.raises(lpel.Overloaded):
            await service.acall({})
        for task in tasks[:3]:
            task.cancel()
        (tmp_path / "open").touch()
        return await tasks[3]

    with session.service(gate_at(tmp_path / "open"), max_calls=4) as service:
        assert asyncio.run(flood(service)) == [{"waits": True}]

    assert "0 calls" in repr(service)


def test_callers_are_told_when_the_instance_goes(tmp_path):
    session = lpel.launch(cores=1)
    service = session.service(gate_at(tmp_path / "never"))
    with ThreadPoolExecutor(1) as thread:
        answer = thread.submit(service.call, {"waits": True})
        while not service.report().records_in:
            time.sleep(0.01)
        session.close()

    assert type(answer.exception()) is lpel.InstanceError


def test_a_box_that_cannot_be_built_fails_the_start(anywhere):
    class Model:
        def __init__(self):
            raise FileNotFoundError("no weights")

        def __call__(self, text): ...

    with pytest.raises(snet.BoxError, match="no weights"):
        anywhere.service(snet.box(Model))


@pytest.mark.parametrize(
    ("net", "options", "message"),
    [
        (snet.fold("k", n=snet.count()), {}, "belong to no one call"),
        (snet.window("1s", time=snet.ARRIVAL, n=snet.count()), {}, "belong to no one call"),
        (snet.to("out"), {}, "cannot use snet.to"),
        (snet.map(dict), {"checkpoint": "saved"}, "but not checkpoint"),
        (snet.map(dict), {"max_calls": 0}, "max_calls must be"),
    ],
)
def test_what_cannot_be_served_is_refused(session, net, options, message):
    with pytest.raises((snet.ProgramError, lpel.OptionError), match=message):
        session.service(net, **options)


def test_a_lone_caller_soon_stops_waiting_for_a_group(session, monkeypatch):
    with session.service(snet.box(batch=32)(lambda x: {"y": x})) as service:
        for x in range(8):
            service.call({"x": x})
        monkeypatch.setattr("lpel.client.pacer.Pacer.send_by", lambda *_: float("inf"))

        assert [service.call({"x": x}, timeout=60)[0]["y"] for x in range(3)] == [0, 1, 2]
