import math
import types

import numpy as np
import pytest

import lpel
import snet


def test_a_box_gets_its_inputs_in_declared_order_and_consumes_them(run):
    record = {"a": 1, "b": 2, "<w>": 3, "c": "old", "<k>": 4}

    outputs = run("f", [record], "box f((b, <w>, a) -> (c));", f=lambda *values: {"c": values})

    assert outputs == [{"c": (2, 3, 1), "<k>": 4}]


def test_every_output_inherits(run):
    def f(a):
        yield {"b": a}
        yield {"<bad>": 1}
        yield {}

    outputs = run("f", [{"a": 1, "x": 2}], "box f((a) -> (b) | (<bad>) | ());", f=f)

    assert outputs == [{"b": 1, "x": 2}, {"<bad>": 1, "x": 2}, {"x": 2}]


@pytest.mark.parametrize(("result", "count"), [(None, 0), ([], 0), ({"b": 1}, 1), ([{"b": 1}] * 3, 3)])
def test_a_box_returns_nothing_a_dict_or_a_list(run, result, count):
    assert run("f", [{"a": 1}], "box f((a) -> (b));", f=lambda a: result) == [{"b": 1}] * count


@pytest.mark.parametrize("inputs", ["a=, <w>=, c", "a =, <w> =, c"])
def test_a_marked_input_is_also_inherited(run, inputs):
    outputs = run("f", [{"a": 1, "<w>": 2, "c": 3}], f"box f(({inputs}) -> ());", f=lambda a, w, c: {})

    assert outputs == [{"a": 1, "<w>": 2}]


def test_a_binding_tag_is_not_inherited(run):
    assert run("f", [{"<#t>": 3}], "box f((<#t>) -> (a));", f=lambda t: {"a": t}) == [{"a": 3}]


def test_the_empty_input_takes_any_record(run):
    assert run("f", [{"x": 1}], "box f(() -> (a));", f=lambda: {"a": 2}) == [{"x": 1, "a": 2}]


def test_a_class_is_built_with_its_arguments_and_closed(run, tmp_path):
    @snet.box
    class Scale:
        def __init__(self, factor):
            self.factor = factor

        def __call__(self, value):
            return {"b": value * self.factor}

        def close(self):
            (tmp_path / "closed").touch()

    assert run("f", [{"a": 2}], "box f((a) -> (b));", f=Scale(10)) == [{"b": 20}]
    assert (tmp_path / "closed").exists()


def test_the_declaration_overrules_a_python_box(run):
    assert run("f", [{"a": 1}], "box f((a) -> (b));", f=snet.box(lambda other: {"b": other})) == [{"b": 1}]


def test_boxes_come_from_a_module_and_unused_ones_need_none(write):
    path = write("box unused((a) -> ()); box f((a) -> (b)) { <<< C | x /* >> ; >>> } net main connect f;")
    module = types.ModuleType("boxes")
    module.f = lambda a: {"b": a}

    assert list(lpel.stream(snet.load(path, boxes=module), [{"a": 1}], inline=True)) == [{"b": 1}]


def test_a_numpy_tag_becomes_an_int(run):
    [output] = run("f", [{}], "box f(() -> (<t>));", f=lambda: {"<t>": np.int64(3)})

    assert type(output["<t>"]) is int


@pytest.mark.parametrize("generator", [False, True])
@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda a: {"t": 1}, r"gave \{t\}, but declares \{b\} or \{<t>\}"),
        (lambda a: {"b": 1, "c": 2}, r"gave \{b, c\}"),
        (lambda a: {"<t>": 1.5}, "needs an integer for the tag <t>"),
        (lambda a: 7, "a record is a dict"),
        (lambda a: math.sqrt(-a), "raised ValueError"),
    ],
)
def test_a_bad_result_names_the_box_and_its_place(run, function, message, generator):
    def yielding(a):
        yield function(a)

    with pytest.raises(snet.BoxError, match=rf"box 'f' at .*main.snet:1:5 .*{message}"):
        run("f", [{"a": 1}], "box f((a) -> (b) | (<t>));", f=yielding if generator else function)


def test_a_record_that_does_not_match_is_an_error(run):
    with pytest.raises(snet.MissingLabel, match=r"box 'f'.* lacks \{a\}"):
        run("f", [{"b": 1}], "box f((a) -> (b));", f=lambda a: None)


@pytest.mark.parametrize(
    ("boxes", "message"),
    [
        ({}, "has no Python function"),
        ({"f": 3}, "needs a function or class"),
        ({"f": lambda a, b: None}, r"is given \(a\), but its function takes \(a, b\)"),
        ({"f": snet.where(bool)}, "is bound to a net"),
        ({"f": object}, "needs a __call__ method"),
    ],
)
def test_a_box_that_cannot_be_bound_is_pointed_at(load, boxes, message):
    with pytest.raises(snet.ProgramError, match=rf"main.snet:1:5: box 'f' .*{message}"):
        load("f", "box f((a) -> (b));", **boxes)


SEED = {"declarations": "box seed(-> (s));", "seed": lambda: {"s": 0}}


def test_an_initialiser_runs_without_any_input(run):
    assert run("seed", [], **SEED) == [{"s": 0}]


def test_an_initialiser_runs_once_before_the_input(run):
    assert run("[] | seed", [{"a": 1}, {"a": 2}], **SEED) == [{"s": 0}, {"a": 1}, {"a": 2}]


def test_an_initialiser_runs_once_in_each_replica_of_a_split(run):
    records = [{"<k>": 1}, {"<k>": 2}, {"<k>": 1}]

    assert run("(seed | []) ! <k>", records, **SEED) == [{"s": 0}, records[0], {"s": 0}, *records[1:]]


def test_an_initialiser_runs_once_in_each_replica_of_a_star(run):
    outputs = run("(seed | [{<n>} -> {<n=n-1>}]) * {s}, {<n>} if <n == 0>", [{"<n>": 2}] * 2, **SEED)

    assert outputs == [{"s": 0}, {"s": 0}, {"<n>": 0}, {"<n>": 0}]


def test_an_initialiser_inside_feedback_can_hold_state(run):
    expression = r"((seed | []) .. [| {s}, {x} |] * {s, x} .. [{s, x} -> {s=x}; {previous=s}]) \ {s}"

    assert run(expression, [{"x": 1}, {"x": 2}], **SEED) == [{"previous": 0}, {"previous": 1}]


def test_an_initialiser_takes_no_records(run):
    with pytest.raises(snet.BoxError, match="is an initialiser and takes no records"):
        run("seed", [{}], **SEED)
