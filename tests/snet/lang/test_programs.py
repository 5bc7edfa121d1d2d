import subprocess
import sys

import pytest

import lpel
import snet
from snet.lang.source import MAX_BYTES
from snet.model.net import MAX_DEPTH


def mark(name, value):
    return f"net {name} connect [{{}} -> {{<{name}={value}>}}];"


def outputs_of(path, **options):
    return list(lpel.stream(snet.load(path, **options), [{}], inline=True))


def test_an_inner_name_shadows_an_outer_one_from_the_end_of_its_declaration(write):
    inner = "net a connect a .. [{<a>} -> {<a=a+1>}];"
    connect = "connect a .. [{<a>} -> {<b=a>}] .. early;"
    path = write(f"{mark('a', 1)} net main {{ net early connect a; {inner} }} {connect}")

    assert outputs_of(path) == [{"<b>": 2, "<a>": 1}]


def test_the_entry_is_the_net_named_like_the_file_or_asked_for(write):
    path = write(mark("first", 1) + mark("main", 2) + mark("last", 3))

    assert outputs_of(path) == [{"<main>": 2}]
    assert outputs_of(path, net="last") == [{"<last>": 3}]
    with pytest.raises(
        snet.ProgramError, match=r"no top-level net called 'x'. Choose one of first, main, last"
    ):
        snet.load(path, net="x")


def test_the_only_net_is_the_entry_whatever_its_name(write):
    assert outputs_of(write(mark("only", 1))) == [{"<only>": 1}]


@pytest.mark.parametrize("declaration", ["", "net other;", "net other ({} -> ...);"])
def test_a_separately_compiled_net_comes_from_the_boxes_or_from_a_file(write, declaration):
    write(mark("other", 1), "other")
    path = write(f"{declaration} net main connect other;")

    assert outputs_of(path) == [{"<other>": 1}]
    assert outputs_of(path, boxes={"other": snet.map(lambda record: {"python": 1})}) == [{"python": 1}]


def test_an_error_in_another_file_names_both_places(write):
    write("net other connect ;", "other")

    with pytest.raises(
        snet.ProgramError, match=r"main.snet:1:18: cannot use 'other' .*other.snet:1:19: expected"
    ):
        snet.load(write("net main connect other;"))


def test_comments_metadata_a_bom_and_crlf_are_skipped(write):
    text = (
        '\ufeff<metadata><a href="http://x/*"/><!-- </metadata> --></metadata>\r\n'
        "/* nested /* comment */ <metadata> */ // /* not opened\r\n"
        "net main { <metadata/> net m connect [{} -> {<metadata>}]; <metadata>\r\n</metadata> }"
        "connect m; // end"
    )

    assert outputs_of(write(text.encode() + b" caf\xe9")) == [{"<metadata>": 0}]


@pytest.mark.parametrize(
    ("marked", "message"),
    [
        ("net main connect [] $", "expected .*';'.*but found the end of the file"),
        ("net main connect [] .. $;", r"expected '\(', '\[', '\[\|' or a name, but found ';'"),
        ("net main connect [] ! <k> $b;", "but found 'b'"),
        ("net main connect [| {a} $|];", "expected ','"),
        ("net main connect [{<n>} -> if <n> then {} $];", "'else'"),
        ("net main connect [{$type} -> ];", "the reserved word 'type'"),
        ("net main connect [{<n>} -> {<n = -$n>}];", "expected a number"),
        ("net main connect [{<n>} -> {<n = $089>}];", "not a decimal, octal"),
        (f"net main connect [{{}} -> {{<n = ${'9' * 5000}>}}];", "does not fit in 64 bits"),
        ("net main connect [{} -> {<n = $__import__('os')>}];", "unexpected character '_'"),
        ("net main connect [{a} -> {b = $c}];", r"c is not in the pattern \{a\}"),
        ("net main connect [{<a>} -> {$a}];", "a is not in the pattern"),
        ("net main connect [{<n>} -> {<m = 1 + $#n>}];", "<#n> is not in the pattern"),
        ("net main connect [] * {a} if <$a>;", "<a> is not in the pattern"),
        ("box a(() -> ()); net $a connect [];", "already has a box or net called 'a'"),
        ("type T = {}; type $T = {};", "already has a type called 'T'"),
        ("net main ($T -> {}) connect [];", "no type called 'T'"),
        ("net main ({} -> $T) connect [];", "no type called 'T'"),
        ("type T = {}; net main ($T) connect [];", "no typesig called 'T'"),
        ("net main connect [] .. $nothing;", "'nothing' is not defined"),
        ("net a { net b connect []; } connect b; net main connect $b;", "'b' is not defined"),
        ("net main connect $main;", "cannot contain itself"),
        ("$/* /* */ net main connect [];", "no closing"),
        ("$<metadata> net main connect [];", "has no </metadata>"),
        ("box f(() -> ()) { $<<< C | x }", "inline code"),
    ],
)
def test_an_error_gives_file_line_column_and_a_caret(write, marked, message):
    column = marked.index("$") + 1
    line = marked.replace("$", "").rstrip()
    column = min(column, len(line) + 1)
    path = write(f"// first\r\n\r\n{line}\r\n")

    with pytest.raises(snet.ProgramError, match=message) as error:
        snet.load(path)

    heading, shown, caret = str(error.value).split("\n")
    assert heading.startswith(f"{path}:3:{column}: ")
    assert caret.strip() == "^"
    assert line[column - 1 :].startswith(shown[caret.index("^") :])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f"net main connect {'(' * 100_000}[]{')' * 100_000};", ":1:118: brackets are nested over 100 deep"),
        ("net a {" * 100_000, "brackets are nested over 100 deep"),
        (f"net main connect []{' * {a}' * 5000};", "is nested over 100 deep"),
        (f"net main connect [{{}} -> {{<n={'1+' * 5000}1>}}];", "over 100 operators deep"),
        (f"net main connect [{{}} -> {{<n={'! ' * 5000}1>}}];", "over 100 operators deep"),
        ("".join(f"net n{n + 1} connect n{n} .. n{n};\n" for n in range(40)), ":15:17: .* over 50,000 nodes"),
        (" " * (MAX_BYTES + 1), "at most 1,048,576 bytes"),
    ],
    ids=["brackets", "nets", "stars", "sum", "negations", "doubling", "file"],
)
def test_a_program_past_a_limit_is_refused(write, text, message):
    with pytest.raises(snet.ProgramError, match=rf"main.snet.*{message}"):
        snet.load(write(text))


ADD = "[{<n>} -> {<n=n+1>}]"
LEVELS = MAX_DEPTH - 4


@pytest.mark.parametrize(
    ("expression", "value"),
    [
        (f"{'(' * LEVELS}{ADD}{')' * LEVELS}", 1),
        (f"{f'({ADD} .. ' * LEVELS}[]{')' * LEVELS} | []", LEVELS),
        (ADD + " * {<n>} if <n>" * LEVELS + " | []", 1),
        (ADD + r" \ {a}" * LEVELS, 1),
        (f"[{{<n>}} -> {{<n={'1 == (' * LEVELS}1{')' * LEVELS}>}}]", 1),
        (" .. ".join([ADD] * 2000), 2000),
        ("".join(f"[{{a{n}}} -> ] | " for n in range(3000)) + ADD, 1),
        ("[{<n>} -> " + "if <n> then else " * 3000 + "{<n=1>}]", 1),
    ],
    ids=["brackets", "serials", "stars", "feedbacks", "expression", "long", "wide", "cases"],
)
def test_a_program_within_the_limits_runs(run, expression, value):
    assert run(expression, [{"<n>": 0}]) == [{"<n>": value}]


def test_routing_that_explodes_is_refused(run):
    labels = [f"a{n}" for n in range(20)]
    needs_one_of_two = " .. ".join(f"([{{{label}}} -> {{}}] | [{{{label}x}} -> {{}}])" for label in labels)

    with pytest.raises(snet.ProgramError, match="Give its net a signature"):
        run(f"{needs_one_of_two} | []", [{}])


def test_a_file_that_cannot_be_read_is_named(tmp_path):
    with pytest.raises(snet.ProgramError, match=r"cannot read .*absent.snet"):
        snet.load(tmp_path / "absent.snet")


def test_importing_snet_does_not_import_the_parser():
    script = "import sys, snet, snet.lang.boxes, snet.lang.filters; print('lark' in sys.modules)"

    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "False\n"
