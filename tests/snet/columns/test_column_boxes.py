import subprocess
import sys
import time

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest

import lpel
import snet
from snet.engine.machine import Context
from snet.planner.plan import Plan


def run(net, records, **options):
    return list(lpel.stream(net, records, inline=True, **options))


def one_batch(net, records, context=None):
    """Runs `records` together, which a job does not promise to."""
    plan = Plan(net)
    stack, out = [(plan.graph.entry, (), iter(records))], []
    plan.machine(0, context or Context()).run(stack, out, [])
    assert not stack
    return out


def numbered(count):
    return [{"n": n} for n in range(count)]


@snet.box(columns=True)
def double(n):
    return {"twice": n * 2}


def test_a_box_gets_one_array_for_a_whole_batch():
    seen = []
    net = snet.box(lambda n: seen.append(n) or {"half": n / 2, "unit": "m"}, columns=True)

    assert one_batch(net, numbered(3))[1] == {"n": 1, "half": 0.5, "unit": "m"}
    assert [(array.dtype, array.tolist()) for array in seen] == [(np.int64, [0, 1, 2])]


@pytest.mark.parametrize(
    ("function", "columns", "expected"),
    [
        (lambda n: n % 2 == 1, True, [{"n": 1}, {"n": 3}]),
        (lambda n: (n > 2, {"m": -n}), True, [{"n": 3, "m": -3}]),
        (lambda n: pc.if_else(pc.equal(n, 0), None, pc.less(n, 2)), "arrow", [{"n": 1}]),
        (lambda n: [value == 2 for value in n], True, [{"n": 2}]),
    ],
)
def test_a_boolean_column_says_which_records_to_keep(function, columns, expected):
    assert one_batch(snet.box(function, columns=columns), numbered(4)) == expected


def test_a_value_keeps_its_type_whatever_its_neighbours_are():
    values = [1, 2.5, 2**53 + 1, 2**70, "ab", [1], 3]

    assert repr(one_batch(double, [{"n": n} for n in values])) == repr(
        [{"n": n, "twice": n * 2} for n in values]
    )


@pytest.mark.parametrize(("columns", "expected"), [(True, "[2.0, nan, 5.0]"), ("arrow", "[2.0, None, 5.0]")])
def test_a_declared_type_gives_one_array_for_integers_floats_and_none(columns, expected):
    net = snet.box(lambda n: {"n": pc.multiply(n, 2), "size": len(n)}, columns=columns, types={"n": float})

    out = one_batch(net, [{"n": 1}, {"n": None}, {"n": 2.5}])

    assert (repr([record["n"] for record in out]), out[0]["size"]) == (expected, 3)
    with pytest.raises(snet.BoxError, match="declares 'n' as float, but got '3'"):
        one_batch(net, [{"n": 1}, {"n": "3"}])


def test_optional_labels_other_labels_and_dropped_labels():
    @snet.box(columns=True, drop="n")
    def total(n, *, bonus=10, **rest):
        return {"total": n + bonus + sum(rest.values())}

    out = one_batch(total, [{"n": 1}, {"n": 1, "bonus": 0, "a": 5}, {"b": 2, "n": 1}])

    assert out == [{"total": 11}, {"bonus": 0, "a": 5, "total": 6}, {"b": 2, "total": 13}]


def test_arrays_are_stacked_and_results_do_not_share_the_memory_of_the_box():
    @snet.box(batch=2, columns=True)
    class Model:
        def __init__(self, gain):
            self.gain, self.buffer = gain, np.zeros((2, 3), np.float32)

        def __call__(self, image):
            image *= self.gain
            self.buffer[:] = image
            return {"out": self.buffer, "peak": self.buffer.max(axis=1)}

    out = one_batch(Model(2), [{"image": np.full(3, n)} for n in range(4)])

    assert [(r["image"][0], r["out"][0], repr(r["peak"])) for r in out] == [
        (n, 2 * n, f"{2 * n}.0") for n in range(4)
    ]


def test_an_error_names_the_first_guilty_record_and_its_neighbours_can_go_on():
    records = [*numbered(50), {"n": None}, *numbered(50), {"n": {}}, {"m": 1}]
    context = Context(rejected=[])

    assert len(one_batch(double, records, context)) == 100
    assert sorted(map(repr, (error.record for error in context.rejected))) == [
        "{'m': 1}",
        "{'n': None}",
        "{'n': {}}",
    ]
    with pytest.raises(snet.BoxError, match="box 'double' raised TypeError") as caught:
        one_batch(double, records[:-1])
    assert caught.value.record == {"n": None}
    with pytest.raises(snet.MissingLabel, match="needs 'n'"):
        run(double, [{"m": 1}])


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda n: {"n": n[n > 0]}, "returned 0 values for 'n', but was given 1 record"),
        (lambda n: n, "must return a dict of columns"),
        (lambda n: None, "returned None"),
        (lambda n: {"m": {1}}, "a column is an array or a list"),
        (lambda n: {"other": n}, "declares its outputs as {m}"),
    ],
)
def test_a_wrong_result_is_explained(function, message):
    with pytest.raises(snet.BoxError, match=message):
        one_batch(snet.box(function, columns=True, outputs=["m"]), numbered(4))


@pytest.mark.parametrize(
    "options",
    [
        {"columns": "pandas"},
        {"batch": 0},
        {"wait": "1s"},
        {"batch": 2, "wait": "soon"},
        {"batch": 2, "types": {"n": int}},
        {"columns": True, "types": {"m": int}},
        {"columns": True, "types": {"n": list}},
    ],
)
def test_wrong_options_are_refused_at_once(options):
    with pytest.raises(snet.ProgramError, match="box 'f'"):
        snet.box(lambda n: {}, name="f", **options)


def test_a_grouped_box_gets_lists_no_longer_than_its_batch():
    groups = []

    @snet.box(batch=4, wait="20ms")
    def model(n):
        groups.append(n)
        return [None if value == 5 else {"label": str(value)} for value in n]

    out = one_batch(snet.where(lambda record: record["n"] != 1) >> model, numbered(10))

    assert (model.group, groups) == ((4, 0.02), [[0, 2, 3, 4], [5, 6, 7, 8], [9]])
    assert [record["label"] for record in out] == list("02346789")


@pytest.mark.parametrize(("wait", "expected"), [(100, 8), (2.5, 3)])
def test_a_group_fills_past_the_budget_but_not_past_its_wait(wait, expected):
    now, sizes = [0.0], []

    @snet.box
    def slow(n):
        now[0] += 1
        return {}

    plan = Plan(slow >> snet.box(lambda n: sizes.append(len(n)) or {}, batch=8, wait=wait))
    machine = plan.machine(0, Context(clock=lambda: now[0], deadline=0.5))
    machine.run([(plan.graph.entry, (), iter(numbered(20)))], [], [], until_several=True)

    assert sizes == [expected]


def test_a_class_box_runs_on_ray_with_one_thread_of_arrow(session, tmp_path):
    @snet.box(columns="arrow")
    class Suffix:
        def __init__(self, suffix):
            self.suffix = suffix

        def __call__(self, name):
            return {"name": pc.binary_join_element_wise(name, self.suffix, ""), "threads": pa.cpu_count()}

    (tmp_path / "in.csv").write_text("name\n" + "".join(f"n{n}\n" for n in range(20_000)))

    out = list(session.submit(Suffix("!"), lpel.read(tmp_path / "in.csv")))

    assert out == [{"name": f"n{n}!", "threads": 1} for n in range(20_000)]


def test_a_job_without_columns_imports_neither_numpy_nor_arrow():
    code = "import sys, lpel, lpel.worker.stateless; lpel.read, lpel.write; print(*sys.modules)"

    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout

    assert not {"numpy", "pyarrow"} & set(modules.split())


def test_a_job_fills_its_groups_however_slow_the_model_is(tmp_path):
    @snet.box(batch=8)
    def model(n):
        time.sleep(0.012)
        return {"size": len(n)}

    (tmp_path / "in.csv").write_text("n\n" + "1\n" * 100)

    assert [record["size"] for record in run(model, lpel.read(tmp_path / "in.csv"))] == [8] * 96 + [4] * 4


def test_a_job_sets_aside_malformed_rows_and_the_records_that_a_column_box_fails_on(tmp_path):
    (tmp_path / "in.csv").write_text("n,m\n" + "1,1\n" * 2000 + ",1\n" + "1,1\n" * 2000 + "1\n")
    letters = []

    out = run(double >> snet.fold(n=snet.sum("twice")), lpel.read(tmp_path / "in.csv"), errors=letters.append)

    assert out == [{"n": 8000}]
    assert sorted(letter["box"] for letter in letters) == ["double", "read"]
