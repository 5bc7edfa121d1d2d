import threading
import time

import pytest

import lpel
import snet
from tests.lpel.scheduler.simulation import assert_balanced


def run(net, records, **options):
    letters = []
    results = list(lpel.stream(net, records, inline=True, errors=letters.append, **options))
    return results, letters


def test_a_dead_letter_holds_the_record_the_box_and_the_traceback(anywhere, tmp_path):
    @snet.box
    def invert(x):
        return {"y": 1 / x}

    locked = snet.box(lambda x: {"lock": threading.Lock()} if x == 0 else {})
    (tmp_path / "in.jsonl").write_text('{"x": 1}\n{"x": 0}\n\n{"x": \n{"z": 1}\n{"x": 2}\n')
    source, errors = lpel.read(tmp_path / "in.jsonl"), lpel.write(tmp_path / "errors.jsonl")

    job = anywhere.submit(locked >> invert, source, errors=errors)

    assert list(job) == [{"x": 1, "y": 1.0}, {"x": 2, "y": 0.5}]
    letters = sorted(lpel.read(tmp_path / "errors.jsonl"), key=lambda letter: letter["box"])
    assert [letter["box"][:6] for letter in letters] == ["invert", "lambda", "read"]
    assert 'return {"y": 1 / x}' in letters[0]["traceback"]
    assert letters[0]["record"]["x"] == 0
    assert "in.jsonl, line 4" in letters[2]["error"]
    report = job.wait()
    assert (report.records_in, report.records_finished, report.records_dead_lettered) == (5, 2, 3)
    assert_balanced(report)


def refusing_five(record):
    assert record["x"] != 5
    return record["x"] % 2


@pytest.mark.parametrize(
    "net",
    [
        snet.flat_map(lambda record: [record] * (refusing_five(record) + 1)),
        snet.branch(refusing_five, snet.map(dict)),
        snet.map(dict).feedback(lambda record: refusing_five(record) > 1),
        snet.fold(refusing_five, n=snet.count()),
        snet.fold(None, total=snet.sum(lambda record: "five" if record["x"] == 5 else record["x"])),
        snet.stateful(lambda n, record: (n + refusing_five(record), {"n": n}), None, 0),
        snet.window(
            snet.tumbling(4), time=lambda record: None if record["x"] == 5 else record["x"], n=snet.count()
        ),
    ],
    ids=["flat_map", "branch", "feedback", "key", "aggregate", "stateful", "time"],
)
def test_every_kind_of_step_goes_on_as_if_the_bad_record_had_not_come(net):
    records = [{"x": x} for x in range(40)]

    results, letters = run(net, records, cores=2)

    assert [letter["record"] for letter in letters] == [{"x": 5}]
    assert results == run(net, records[:5] + records[6:])[0]


def test_retries_are_bounded_and_repeat_no_output():
    calls = []

    @snet.box(retries=2)
    def flaky(x):
        calls.append(x)
        yield {"first": True}
        if calls.count(x) <= x:
            raise ConnectionError("try again")

    results, letters = run(flaky, [{"x": x} for x in range(4)])

    assert [record["x"] for record in results] == [0, 1, 2]
    assert (calls.count(3), letters[0]["record"]) == (3, {"x": 3})
    assert "tenacity" not in letters[0]["traceback"]


def test_a_timeout_is_an_error_by_default(anywhere):
    slow = snet.box(lambda: time.sleep(0.2), timeout="20ms", name="slow")

    with pytest.raises(snet.BoxError, match="box 'slow' raised TimeoutError"):
        list(anywhere.submit(slow, [{}]))
