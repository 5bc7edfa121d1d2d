"""Keys, aggregates, stateful steps, the shape of results, memory, and what is refused."""

import math
import subprocess
import sys
import uuid
from datetime import datetime
from decimal import Decimal
from pathlib import PurePath

import numpy as np
import pytest

import snet
from tests.snet.state.driver import Driver, whole


def values(*given):
    return [{"v": value} for value in given]


def keep_count(state, record):
    return state + 1, {"seen": state + 1}


@pytest.mark.parametrize("lanes", [1, 2, 7])
def test_keys_are_equal_as_in_a_dict(lanes):
    keys = [1, "1", 1.0, True, Decimal(1), np.int8(1), None, (1, "a"), (1.0, "a")]
    outputs = Driver(snet.fold("v", n=snet.count()), lanes).end(values(*keys))
    assert [(repr(o["v"]), o["n"]) for o in outputs] == [("1", 5), ("'1'", 1), ("None", 1), ("(1, 'a')", 2)]


@pytest.mark.parametrize(
    ("key", "reason"),
    [([1], "not hashable"), (math.nan, "NaN"), ((1, math.nan), "NaN"), (object(), "would not equal it")],
)
def test_a_key_that_could_not_be_found_again_is_refused(key, reason):
    with pytest.raises(snet.BoxError, match=f"fold 'n by v' cannot use .*{reason}"):
        whole(snet.fold("v", n=snet.count()), values(1, key))


@pytest.mark.parametrize("key", [int, len, values, Ellipsis, uuid.SafeUUID.safe, PurePath("a")])
def test_what_is_equal_to_its_copy_is_a_key(key):
    driver = Driver(snet.fold("v", n=snet.count()))
    assert driver.feed(values(key)) + driver.end(values(key)) == [{"v": key, "n": 2}]


@pytest.mark.parametrize(
    ("key", "shown"),
    [(None, {}), ("a", {"a": 1}), (["a", "b"], {"a": 1, "b": 2}), (lambda record: -record["a"], {"key": -1})],
)
def test_a_result_shows_its_key(key, shown):
    assert whole(snet.fold(key, count=snet.count()), [{"a": 1, "b": 2}]) == [shown | {"count": 1}]


@pytest.mark.parametrize("aggregate", [snet.sum, snet.mean, snet.min, snet.max])
@pytest.mark.parametrize("text", ["10", b"10", np.str_("10")])
def test_a_numeric_aggregate_refuses_text(aggregate, text):
    with pytest.raises(snet.BoxError, match="fold 'x' needs a number for 'x', but got the text") as raised:
        whole(snet.fold(x=aggregate("v")), values(9, text))
    assert raised.value.record == {"v": text}


@pytest.mark.parametrize("given", [(math.nan, 1, 2), (1, math.nan, 2), (1, 2, math.nan)])
def test_nan_spreads_wherever_it_stands(given):
    [output] = whole(snet.fold(a=snet.min("v"), b=snet.max("v"), c=snet.mean("v")), values(*given))
    assert all(map(math.isnan, output.values()))


def test_numeric_aggregates_take_arrays_decimals_and_dates():
    def total(aggregate, *given):
        return whole(snet.fold(x=aggregate("v")), values(*given))[0]["x"]

    assert total(snet.sum, np.uint8(200), np.uint8(200)) == 400
    assert total(snet.sum, Decimal("0.1"), Decimal("0.2")) == Decimal("0.3")
    assert total(snet.mean, np.array([1, 2]), np.array([2.0, 4.0])).tolist() == [1.5, 3]
    assert total(snet.max, datetime(2024, 1, 1), datetime(2023, 1, 1)) == datetime(2024, 1, 1)


def test_times_in_nanoseconds_stay_times():
    late, short = np.datetime64(10**18 + 1, "ns"), np.timedelta64(5, "ns")
    records = [{"at": at, "took": short} for at in (late - short, np.datetime64("NaT", "ns"), late)]

    [result] = whole(snet.fold(last=snet.max("at"), total=snet.sum("took")), records)

    assert repr(result) == repr({"last": late, "total": 3 * short})


def test_a_users_aggregate_starts_afresh_for_each_key():
    def add(seen, value):
        seen.add(value)
        return seen

    net = snet.fold("k", distinct=snet.aggregate(add, set(), of="v", finish=len))
    records = [{"k": k, "v": v} for k, v in ["ax", "ay", "bz", "ax"]]
    assert whole(net, records) == [{"k": "a", "distinct": 2}, {"k": "b", "distinct": 1}]


@pytest.mark.parametrize("make", [snet.fold, lambda **named: snet.window(10, time=lambda _: 0, **named)])
@pytest.mark.parametrize(
    ("aggregate", "record"),
    [(snet.aggregate(lambda total, value: 1 / value, 0, of="v"), {"v": 0}), (snet.max("v"), {"v": (1,)})],
)
def test_a_failing_aggregate_names_the_step_and_the_record(make, aggregate, record):
    with pytest.raises(snet.BoxError, match=r"'mine' (raised \w+Error|cannot compare)") as raised:
        whole(make(x=aggregate, name="mine"), [{"v": 1}, record])
    assert raised.value.record == record


@pytest.mark.parametrize("label", ["k", "t", "v"])
def test_a_missing_label_is_named(label):
    record = {name: 1 for name in "ktv" if name != label}
    with pytest.raises(snet.MissingLabel, match=f"window 'tumbling 1s by k' needs '{label}'"):
        whole(snet.window("1s", "k", time="t", total=snet.sum("v")), [record])


def test_a_window_without_aggregates_lists_its_records():
    assert whole(snet.window(snet.counted(2)), values(1, 2, 3)) == [
        {"records": values(1, 2)},
        {"records": values(3)},
    ]


def test_a_stateful_step_gives_none_one_or_several_records():
    def repeat(state, record):
        return state, [None, record, (record for _ in range(2))][record["v"]]

    assert whole(snet.stateful(repeat), values(0, 1, 2)) == values(1, 2, 2)


def test_an_output_does_not_change_with_the_state_that_it_shows():
    def remember(seen, record):
        seen.append(record["v"])
        return seen, {"seen": seen}

    outputs = whole(snet.stateful(remember, lambda record: record["v"] % 2, []), values(1, 2, 3))
    assert [output["seen"] for output in outputs] == [[1], [2], [1, 3]]


def test_an_output_does_not_change_with_a_state_that_began_as_its_value():
    def running_total(total, record):
        if total is None:
            return record["v"], {"v": record["v"]}
        total += record["v"]
        return total, {"v": total}

    assert whole(snet.stateful(running_total), values([1], [2])) == values([1], [1, 2])


def test_a_state_of_none_forgets_the_key():
    driver = Driver(snet.stateful(lambda state, record: (None if state else 1, {"was": state}), "v", 0))
    assert driver.feed(values(*"aaaa")) == [{"was": 0}, {"was": 1}] * 2
    assert not any(map(len, driver.stores))


@pytest.mark.parametrize("ttl", [{}, {"ttl": 1, "time": "v"}])
def test_a_stateful_function_must_return_a_pair(ttl):
    with pytest.raises(snet.BoxError, match=r"(?s)stateful 'mine' must return a pair.*record: \{'v': 1\}"):
        whole(snet.stateful(lambda state, record: record, name="mine", **ttl), values(1))


def test_state_can_stand_inside_a_loop():
    net = snet.stateful(keep_count, initial=0).feedback(lambda record: record["seen"] % 3)
    assert whole(net, values(1, 2)) == [{"seen": 3}, {"seen": 6}]


def test_a_join_reads_each_side_by_its_own_labels():
    keys, times = {"order": "id", "payment": "order_id"}, {"order": "placed", "payment": "paid"}
    net = snet.join("order", "payment", key=keys, time=times, within=(0, 5))
    order = {"source": "order", "id": 1, "placed": 10}
    early, prompt, slow = ({"source": "payment", "order_id": 1, "paid": paid} for paid in (9, 15, 16))
    assert whole(net, [early, order, prompt, slow]) == [{"id": 1, "order": order, "payment": prompt}]
    with pytest.raises(snet.MissingLabel, match="needs 'paid'"):
        whole(net, [{"source": "payment", "order_id": 1}])
    with pytest.raises(snet.MissingLabel, match="needs 'source'"):
        whole(net, [{"id": 1}])
    with pytest.raises(snet.BoxError, match="source is 'order' or 'payment', not 'refund'"):
        whole(net, [{"source": "refund"}])


@pytest.mark.parametrize(
    "net",
    [
        snet.window(10, "k", time="t"),
        snet.window(snet.sliding(10, 5), "k", time="t"),
        snet.window(snet.session(10), "k", time="t"),
        snet.window(snet.counted(2), "k"),
        snet.join("a", "b", key="k", time="t", within=10),
        snet.join("a", "b", key=lambda record: "hot", time="t", within=10),
        snet.stateful(keep_count, "k", 0, ttl=10, time="t"),
    ],
    ids=repr,
)
def test_state_does_not_grow_with_the_keys_that_have_come_and_gone(net):
    driver, sizes = Driver(net, 1, live=True), []
    for first in range(0, 5000, 100):
        driver.feed([{"k": t // 2, "t": t, "source": "ab"[t % 2]} for t in range(first, first + 100)])
        sizes.append(len(driver.snapshot()[0][0].state))
    assert max(sizes[-10:]) < 1.2 * max(sizes[:10])


def test_a_join_frees_a_burst_without_waiting_for_another():
    driver = Driver(snet.join("a", "b", key="k", time="t", within=10, late="count"), 1)
    driver.feed([{"k": k, "t": 0, "source": "ab"[k % 2]} for k in range(1000)])
    driver.feed([{"k": "next", "t": 31, "source": source} for source in "abab"])
    assert [list(store) for store in driver.stores] == [["next"]]


@pytest.mark.parametrize(
    "net",
    [
        snet.fold("k", all=snet.collect()),
        snet.window(10**6, "k", time="t"),
        snet.window(snet.session(10), "k", time="t"),
        snet.window(snet.counted(10**6), "k"),
        snet.join("a", "b", key="k", time="t", within=10),
        snet.stateful(lambda seen, record: ([*seen, record], None), "k", [], ttl=10, time="t"),
    ],
    ids=repr,
)
@pytest.mark.parametrize("keys", [1, 500])
def test_the_size_of_state_is_estimated_within_a_factor_of_two(net, keys):
    driver = Driver(net, 1)
    driver.feed([{"k": n % keys, "t": 0, "source": "a", "load": f"{n:10000}"} for n in range(500)])
    [(_, context)] = driver.lanes
    context.storage.measure()
    assert 2.5e6 < context.storage.memory + context.storage.disk < 10e6


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: snet.window("1s"), "needs time="),
        (lambda: snet.window("soon", time="t"), "positive duration"),
        (lambda: snet.window("1s", time="t", late="drop"), "late must be"),
        (lambda: snet.window("1s", time="t", latenes=1), "no option 'latenes'"),
        (lambda: snet.window("1s", time=snet.max("t")), "'time' is an option"),
        (lambda: snet.window("1s", time="t", start=snet.min("t")), "'start' twice"),
        (lambda: snet.window("1s", time="t", time_unit="days"), "time_unit must be"),
        (lambda: snet.window(snet.tumbling("1d", origin="dawn"), time="t"), "cannot read 'dawn'"),
        (lambda: snet.window(snet.session(1), time="t", x=snet.aggregate(max, 0)), "needs merge="),
        (lambda: snet.window(snet.counted(2), time="t"), "takes no time="),
        (lambda: snet.sliding("1s", "2s"), "would skip records"),
        (lambda: snet.sliding("1d", "1ms"), "over 10,000 windows"),
        (lambda: snet.counted(0), "positive whole numbers"),
        (lambda: snet.fold("k", k=snet.count()), "'k' twice"),
        (lambda: snet.fold("k", n=snet.count), "not an aggregate"),
        (lambda: snet.fold(3), "a key is a label"),
        (lambda: snet.join(key="k", time="t", within=1, how="cross"), "how must be"),
        (lambda: snet.join("a", "a", key="k", time="t", within=1), "different names"),
        (lambda: snet.join(key={"left": "k"}, time="t", within=1), "a key for each"),
        (lambda: snet.join(key={"left": "k", "right": ("a", "b")}, time="t", within=1), "never be equal"),
        (lambda: snet.stateful(keep_count, ttl="1s"), "needs time="),
        (lambda: snet.stateful(keep_count, time="t"), "no ttl="),
        (lambda: whole(snet.fold("k").star("done"), []), "cannot stand inside"),
    ],
)
def test_a_wrong_program_is_refused_before_it_runs(make, message):
    with pytest.raises(snet.ProgramError, match=message):
        make()


def test_importing_snet_loads_neither_numpy_nor_the_parser():
    code = "import sys, snet; print({'numpy', 'lark'} & set(sys.modules), callable(snet.load))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set() True\n"
