import time

import pytest

import lpel
import snet

DOWN = "[{<n>} -> {<n=n-1>}]"


def marked(*branches, operator="|"):
    """A parallel whose branches each add their own number as the tag <way>."""
    return operator.join(f"({branch} .. mark{way})" for way, branch in enumerate(branches))


MARKS = "".join(f"net mark{way} connect [{{}} -> {{<way={way}>}}];" for way in range(3))


@pytest.mark.parametrize("operator", ["|", "||"])
@pytest.mark.parametrize(
    ("branches", "record", "way"),
    [
        (["[]", "[{a} -> {}]", "[{a, b} -> {}]"], {"a": 1, "b": 1}, 2),
        (["[]", "[{a} -> {}]", "[{a, b} -> {}]"], {"a": 1, "c": 1}, 1),
        (["[{a} -> {}]", "[{b} -> {}]"], {"b": 1, "a": 1}, 0),
        (["[{a} -> {}]", "[{a} -> {}]"], {"a": 1}, 0),
        (["[{a, b} -> {}]", "[{<#t>} -> {}]"], {"a": 1, "b": 1, "<#t>": 1}, 1),
        (["[]", "[| {a}, {<n>} if <n> |]"], {"<n>": 0}, 1),
        (["[]", "[{a} -> {z=a}] * {z}"], {"z": 1}, 1),
        (["[{a} -> {}]", "[{a} -> {}] ! <k>"], {"a": 1, "<k>": 1}, 1),
        (["[]", "[{a} -> {}] ! <k>"], {"a": 1}, 0),
        (["[]", r"[{a} -> {}] \ {z}"], {"z": 1}, 0),
        (["[]", "[{a} -> {}] @ 2"], {"a": 1}, 1),
        (["[{x} -> {}]", "[{x} -> {y=x}] .. [{y, z} -> {}]"], {"x": 1, "z": 1}, 1),
        (["[]", "[{x} -> {y=x}] .. [{y, z} -> {}]"], {"x": 1}, 0),
        (["[]", "[{x} -> {y=x}] .. [{x} -> {}]"], {"x": 1}, 0),
        (["[]", "[{x} -> {<#t>}] .. [{} -> {}]"], {"x": 1}, 0),
        (["[]", "[| {a}, {b} |] .. [{a, b} -> {}]"], {"a": 1}, 0),
    ],
)
def test_the_best_match_wins_and_the_leftmost_wins_a_tie(run, branches, record, way, operator):
    [output] = run(marked(*branches, operator=operator), [record], MARKS)

    assert output["<way>"] == way


def test_a_signature_takes_the_place_of_the_inferred_variants(run):
    declarations = MARKS + (
        "type Pair = {a, =b}; type Either = Pair | {<#t>}; typesig Passes = Either -> ..., {c} -> {c} | Pair;"
        "net declared (Passes, -> ) connect [];"
    )
    records = [{"a": 1}, {"a": 1, "b": 1}, {"c": 1}]

    outputs = run(marked("[{a} -> {}]", "declared"), records, declarations)

    assert [output["<way>"] for output in outputs] == [0, 1, 1]


def test_a_record_that_matches_no_branch_is_an_error(run):
    with pytest.raises(snet.MissingLabel, match=r"\{c\} matches no branch.* takes \{a\} or \{b\}"):
        run("[{a} -> {}] | [{b} -> {}]", [{"c": 1}])


@pytest.mark.parametrize("star", ["*", "**"])
def test_a_star_tests_a_record_before_its_first_replica(run, star):
    records = [{"<n>": 3}, {"<n>": -5}, {"<n>": 3, "stop": 1}]

    outputs = run(f"{DOWN} {star} {{<n>}} if <n <= 0>, {{stop}}", records)

    assert outputs == [{"<n>": 0}, *records[1:]]


def test_a_record_leaving_a_star_precedes_what_records_behind_it_cause(run):
    outputs = run("[{<n>} -> if <n> then {<out=n>}; {<n=n-1>} else] * {<out>}", [{"<n>": 3}, {"<n>": 1}])

    assert [output["<out>"] for output in outputs] == [3, 2, 1, 1]


@pytest.mark.parametrize("split", ["!", "!!", "!@", "!!@"])
def test_a_split_has_a_replica_for_each_value_and_keeps_the_tag(run, split):
    records = [{"a": 1, "<k>": 1}, {"a": 2, "<k>": 2}, {"b": 3, "<k>": 2}, {"b": 4, "<k>": 1}]

    outputs = run(f"[| {{a}}, {{b}} |] {split} <k>", records)

    assert outputs == [{"a": 2, "b": 3, "<k>": 2}, {"a": 1, "b": 4, "<k>": 1}]


def test_a_split_needs_its_tag(run):
    with pytest.raises(snet.MissingLabel, match="needs '<k>'"):
        run("[] ! <k>", [{"k": 1}])


def test_all_input_enters_a_feedback(run):
    assert run(rf"{DOWN} \ {{<n>}} if <n > 0>", [{"<n>": -5}, {"<n>": 3}]) == [{"<n>": -6}, {"<n>": 0}]


def test_records_come_back_first_in_first_out(run):
    tree = "[{<n>} -> if <n < 4> then {<n=2*n>}; {<n=2*n+1>}; {<out=n>} else {<out=n>}]"

    assert [output["<out>"] for output in run(rf"{tree} \ {{<n>}}", [{"<n>": 1}])] == [1, 2, 3, 4, 5, 6, 7]


def test_feedback_has_one_instance(run):
    outputs = run(
        r"([| {a}, {b} |] .. ([{c} -> {b=c}] | [])) \ {b, <back>}", [{"a": 1}, {"c": 2, "<back>": 0}]
    )

    assert outputs == [{"a": 1, "b": 2}]


def test_postfix_binds_tighter_than_serial_and_serial_than_parallel(load):
    boxes = dict.fromkeys("abc", lambda: None)
    declarations = "".join(f"box {name}(() -> ());" for name in boxes)

    net = load("a .. b!<k>*{z}@1 | c", declarations, **boxes)

    assert repr(net) == "main(parallel(serial(a, star(split(b))), c))"


@pytest.mark.parametrize("loop", ["* {never}", r"\ {<n>}"])
@pytest.mark.parametrize("cell", ["", "[| {a}, {b} |] .."])
def test_a_loop_that_never_ends_can_be_cancelled(session, load, tmp_path, cell, loop):
    def announce():
        (tmp_path / "looping").touch()
        return {}

    net = load(f"({cell} {DOWN} .. announce) {loop}", "box announce(() -> ());", announce=announce)
    job = session.submit(net, [{"<n>": 0}])
    while not (tmp_path / "looping").exists():
        time.sleep(0.01)

    job.cancel()

    with pytest.raises(lpel.Cancelled):
        list(job)
    assert list(session.submit(load("[]"), [{"a": 1}])) == [{"a": 1}]
