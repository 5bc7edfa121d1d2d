import pytest

import lpel
import snet
from snet.planner import diagram
from snet.planner.plan import Plan
from snet.steps.to import sink_names

step = snet.map(dict, name="step")


def is_odd(record):
    return record["n"] % 2


def test_a_loop_gets_each_result_under_the_name_of_its_sink():
    net = snet.tee(
        snet.branch(is_odd, snet.to("odd"), snet.to("even")), snet.fold(n=snet.count()) >> snet.to("n")
    )

    results = list(lpel.stream(net, [{"n": 1}, {"n": 4}], inline=True))

    assert results == [{"odd": {"n": 1}}, {"even": {"n": 4}}, {"n": {"n": 2}}]


def test_names_are_found_in_every_kind_of_branch_and_count_once():
    by_labels = (snet.select("a") >> snet.to("a")) | (snet.select("b") >> snet.to("b"))
    net = step.star("done") >> snet.tee(by_labels, (step >> snet.to("c")).split("k"), snet.to("a"))

    assert sink_names(net) == ("a", "b", "c")
    assert sink_names(snet.branch(is_odd, step)) == ()


@pytest.mark.parametrize(
    ("net", "message"),
    [
        (snet.tee(snet.to("a"), step), "records that leave map 'step' have no sink"),
        (snet.branch(is_odd, snet.to("a")), "records that fail the test of the branch to 'a' have no sink"),
        (snet.to("a") >> step, "'step' comes after snet.to\\('a'\\)"),
        (snet.branch(is_odd, snet.to("a")) >> snet.to("b"), "'b' comes after snet.to\\('a'\\)"),
        (snet.to("a").star("done"), "cannot stand inside a star"),
        (snet.to("a").feedback("again"), "cannot stand inside a feedback"),
    ],
)
def test_a_record_without_one_sink_is_an_error_before_the_job_starts(net, message):
    with pytest.raises(snet.ProgramError, match=message):
        lpel.run(net, [], inline=True)


@pytest.mark.parametrize("name", ["", "../up", "a=b", "a\n", "x" * 61, None, print])
def test_a_name_must_do_for_a_folder_and_an_option(name):
    with pytest.raises(snet.ProgramError, match="needs the name of a sink"):
        snet.to(name)


@pytest.mark.parametrize("draw", [diagram.mermaid, diagram.dot])
def test_a_drawing_shows_each_sink_once(draw):
    drawn = draw(Plan(snet.tee(step >> snet.to("daily"), snet.to("alerts"), snet.to("daily"))))

    assert [drawn.count(f'"{label}"') for label in ("daily", "alerts", "output")] == [1, 1, 0]
