import re

import pytest

import snet
from snet.lang.check import check
from snet.lang.load import outline
from snet.planner import diagram
from snet.planner.plan import Plan

HOSTILE = 'x"] --> evil["<b>`&#35;\\\nclick'


@pytest.mark.parametrize(
    "text",
    [
        "",
        "type T = {a};",
        "box f((a) -> (b)); net one connect f; net two connect f .. [{b, c} -> {}];",
        "net main ({a} | {b} -> ...) connect [| {a}, {b} |] * {a, b} .. [{a, b} -> {}];",
    ],
)
def test_a_sound_program_has_no_warnings(write, text):
    assert check(write(text)) == []


@pytest.mark.parametrize(
    ("text", "warning"),
    [
        ("net main connect elsewhere;", ":1:18: warning: 'elsewhere' is not defined"),
        ("net main ({c} -> ...) connect [{a} -> ] | [{b} -> ];", r":1:31: .*\{c\} .* matches no branch"),
        ("net main connect [{a} -> {b=a}] .. ([{a} -> ] | [{a, c} -> ]);", r"\{b\} .* matches no branch"),
        ("box f((a) -> (b)); net main connect f .. f;", r":1:5: .*\{b\} can reach 'f'"),
        ("net main ({a} -> ...) connect [] ! <k>;", r"\{a\} .* lacks <k>"),
    ],
)
def test_a_doubtful_program_has_a_warning(write, text, warning):
    [found] = check(write(text))

    assert re.search(warning, found)


def test_check_warns_on_stderr_and_succeeds(write, command):
    write("box f((a) -> (b) | (c)); net main ({a} -> ...) connect f .. ([{b} -> ] | [{d} -> ]);")

    result = command("check", "main.snet")

    assert (result.returncode, result.stdout) == (0, "main.snet: ok, with 1 warning\n")
    assert result.stderr.startswith("main.snet:1:62: warning: the record type {c}")


def test_check_fails_on_a_syntax_error(write, command):
    write("net main connect ;")

    result = command("check", "main.snet")

    assert result.returncode == 1
    assert "main.snet:1:18: expected" in result.stderr
    assert "Traceback" not in result.stderr


def edges_of(dot):
    labels = dict(re.findall(r'(n\d+) \[shape=\w+, label="(.*)"\]', dot))
    return {(labels[start], labels[end]) for start, end in re.findall(r"(n\d+) -> (n\d+)", dot)}


def test_a_drawing_shows_the_inside_of_loops_and_the_stages(write):
    path = write(r"box f((a) -> (b)); net main connect f * {b} .. ([| {b}, {c} |] ! <k> .. other) \ {c};")

    dot = diagram.dot(Plan(outline(path)))

    cell, back = "[| {b}, {c} |]", r"\\ {c}"
    assert edges_of(dot) == {
        ("input", "* {b}"),
        ("* {b}", "f"),
        ("f", "* {b}"),
        ("* {b}", "! <k>"),
        ("! <k>", cell),
        (cell, "other"),
        ("other", back),
        (back, "! <k>"),
        (back, "output"),
    }
    assert re.findall(r'label="(stage.*)"', dot) == ["stage 1", "stage 2 (keeps state)"]


def test_a_name_stays_text_in_a_drawing():
    plan = Plan(snet.map(dict, name=HOSTILE))

    [in_mermaid] = [line.strip() for line in diagram.mermaid(plan).splitlines() if "evil" in line]
    [in_dot] = [line.strip() for line in diagram.dot(plan).splitlines() if "evil" in line]

    assert re.fullmatch(r'n\d+\["[^"<>`&\\]*click"\]', in_mermaid)
    assert re.fullmatch(r'n\d+ \[shape=box, label="([^"\\]|\\["\\])*click"\];', in_dot)


def test_graph_draws_an_snet_program_without_its_boxes(write, command):
    write("box f((a) -> (a)); net main connect f .. f;")

    fused, unfused = command("graph", "main.snet"), command("graph", "main.snet", "--no-fuse")

    assert fused.stdout.startswith("flowchart LR\n")
    assert (fused.stdout.count("subgraph"), unfused.stdout.count("subgraph")) == (1, 2)


def test_graph_draws_a_python_program(tmp_path, command):
    program = "import snet\nnet = snet.branch(bool, snet.map(dict)) >> snet.fold('k', n=snet.count())"
    (tmp_path / "program.py").write_text(program)

    result = command("graph", "program.py", "--format", "dot")

    assert {("input", "bool"), ("bool", "dict")} <= edges_of(result.stdout)
    assert "keeps state" in result.stdout
