import functools

import pytest

import lpel
import snet


def run(net, *records, **options):
    return list(lpel.stream(net, records, inline=True, **options))


def test_a_result_is_added_to_the_record_and_wins_a_clash():
    net = snet.box(lambda a, b=10: {"a": a + b})

    assert run(net, {"a": 1, "c": 0}, {"a": 1, "b": 2}) == [{"a": 11, "c": 0}, {"a": 3, "b": 2}]


def test_none_drops_and_a_generator_or_list_multiplies():
    def generator(n):
        yield from ({"i": i} for i in range(n))

    listing = snet.box(lambda n: [{"i": i} for i in range(n)] or None)

    for net in (snet.box(generator), listing):
        assert run(net, {"n": 0}, {"n": 2}) == [{"n": 2, "i": 0}, {"n": 2, "i": 1}]


def test_drop_removes_labels_unless_the_box_gives_them_again():
    net = snet.box(lambda a, b: {"b": a + b}, drop=["a", "b"])

    assert run(net, {"a": 1, "b": 2, "c": 3}) == [{"b": 3, "c": 3}]


def test_declared_outputs_are_checked():
    net = snet.box(lambda x: {x: 1}, outputs=[["a"], ["b"]], name="pick")

    assert run(net, {"x": "b"}) == [{"x": "b", "b": 1}]
    with pytest.raises(snet.BoxError, match=r"box 'pick' returned \{c\}, but declares .* \{a\} or \{b\}"):
        run(net, {"x": "c"})


def test_labels_that_are_no_identifiers_come_through_inputs_or_the_rest():
    named = snet.box(lambda n, name: {"out": name * n}, inputs=["<n>", "first name"])
    rest = snet.box(lambda out, **rest: {"rest": sorted(rest)})

    [record] = run(named >> rest, {"<n>": 2, "first name": "ab"})

    assert (record["out"], record["rest"]) == ("abab", ["<n>", "first name"])


def test_a_partial_is_a_box_and_a_box_is_still_a_function():
    def scale(x, *, factor):
        return {"x": x * factor}

    net = snet.box(functools.partial(scale, factor=3))

    assert run(net, {"x": 2}) == [{"x": 6}] == [net(2)]


def test_the_callers_records_are_never_changed():
    record = {"x": [1]}

    run(snet.map(lambda r: r["x"].append(2)), record)

    assert record == {"x": [1]}


def test_each_branch_of_a_tee_has_its_own_copy():
    appending = snet.map(lambda r: r["x"].append(2) or r)

    assert run(snet.tee(appending, snet.map(dict)), {"x": [1]}) == [{"x": [1, 2]}, {"x": [1]}]


def test_the_best_match_wins_and_no_match_is_an_error():
    net = (
        snet.box(lambda a: {"by": "a"})
        | snet.box(lambda a, b: {"by": "ab"})
        | snet.box(lambda c: {"by": "c"})
    )

    results = run(net, {"a": 0}, {"a": 0, "b": 0}, {"a": 0, "c": 0}, {"c": 0})

    assert [record["by"] for record in results] == ["a", "ab", "a", "c"]
    with pytest.raises(snet.MissingLabel, match=r"a record with \{b\} matches no branch"):
        run(net, {"b": 0})


def test_a_star_tests_before_the_first_round_and_feedback_after_it():
    halve = snet.box(lambda n: {"n": n // 2})

    assert run(halve.star(lambda r: r["n"] < 5), {"n": 3}, {"n": 40}) == [{"n": 3}, {"n": 2}]
    assert run(halve.feedback(lambda r: r["n"] >= 5), {"n": 3}, {"n": 40}) == [{"n": 1}, {"n": 2}]


def test_fusion_makes_one_stage_and_fuse_false_one_for_each_box():
    net = snet.map(dict, name="a") >> snet.map(dict, name="b")

    def stages(fuse):
        return [stage.name for stage in lpel.run(net, [{}], inline=True, fuse=fuse).stages]

    assert (stages(True), stages(False)) == (["a >> b"], ["a", "b"])


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: snet.map(dict) | snet.map(dict), "can never be chosen"),
        (lambda: snet.map(dict) >> print, "'print' is not a net"),
        (lambda: snet.box(lambda *labels: None), r"takes \*args"),
        (lambda: snet.box(type("Model", (), {})), "needs a __call__ method"),
        (lambda: snet.map(dict).star(), "needs a label"),
        (lambda: snet.map(dict).split(3), "a key is a label"),
    ],
)
def test_a_wrong_program_is_refused_as_it_is_built(build, message):
    with pytest.raises(snet.ProgramError, match=message):
        build()
