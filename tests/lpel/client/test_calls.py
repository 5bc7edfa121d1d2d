"""A service's bookkeeping, without a job."""

import random
from math import inf

import pytest

import lpel
import snet
from lpel.client.calls import Calls


def letter(record):
    return {"box": "b", "error": "it failed", "record": record, "traceback": ""}


def test_a_call_is_refused_once_the_oldest_has_queued_for_longer_than_the_target():
    now = [0.0]
    calls = Calls(100, 1.0, lambda: now[0])
    calls.add({})
    now[0] = 0.9
    calls.add({})
    now[0] = 1.5

    with pytest.raises(lpel.Overloaded, match=r"1\.500 s behind"):
        calls.add({})
    calls.draw()
    calls.add({})

    assert len(calls) == 3


def test_a_cancelled_call_gives_its_place_up_and_never_runs():
    calls = Calls(1, inf)
    first = calls.add({"n": 1})
    with pytest.raises(lpel.Overloaded, match="max_calls"):
        calls.add({"n": 2})

    first.cancel()
    calls.add({"n": 3})

    assert calls.draw()["n"] == 3


def test_a_failure_that_names_no_call_fails_its_whole_batch_and_no_other():
    calls = Calls(10, inf)
    answers = [calls.add({}) for _ in range(3)]
    records = [calls.draw() for _ in answers]

    calls.note_failure(letter(None))
    calls.finish(records[:2])
    calls.finish(records[2:])

    assert [type(answer.exception()) for answer in answers] == [snet.BoxError, snet.BoxError, type(None)]


@pytest.mark.parametrize("seed", range(20))
def test_in_any_order_each_call_gets_its_own_answer_and_none_is_kept(seed):
    chance, calls = random.Random(seed), Calls(1000, inf)
    answers = [calls.add({"n": n}) for n in range(60)]
    for answer in chance.sample(answers, 10):
        answer.cancel()
    calls.close()
    records = list(iter(calls.draw, None))
    batches = [records[n : n + 7] for n in range(0, len(records), 7)]

    for batch in chance.sample(batches, len(batches)):
        chance.choice(answers).cancel()
        for record in batch:
            for _ in range(record["n"] % 3):
                calls.note_result(record.copy())
            if record["n"] % 5 == 0:
                calls.note_failure(letter(record))
        calls.finish(batch)

    assert len(calls) == 0
    for n, answer in enumerate(answers):
        if answer.cancelled():
            continue
        if n % 5 == 0:
            assert answer.exception(0).record == {"n": n}
        else:
            assert answer.result(0) == [{"n": n}] * (n % 3)


def test_calls_come_singly_until_two_overlap():
    calls = Calls(100, inf)
    for _ in range(8):
        assert not calls.come_singly
        calls.add({})
        calls.finish([calls.draw()])
    calls.add({})
    assert calls.come_singly

    calls.draw()
    calls.add({})
    assert not calls.come_singly
