import cloudpickle
import numpy as np
import pytest

import lpel
import snet


@pytest.mark.parametrize(
    ("expression", "record", "outputs"),
    [
        ("[{p} -> {q=p}]", {"p": "u", "q": "v", "<k>": 1}, [{"q": "u", "<k>": 1}]),
        ("[]", {"p": 1, "<#b>": 2}, [{"p": 1, "<#b>": 2}]),
        ("[{p} -> ]", {"p": 1, "q": 2}, []),
        ("[{p} -> {}]", {"p": 1, "q": 2}, [{"q": 2}]),
        ("[{} -> {}]", {}, [{}]),
        ("[{p} -> {p}; {}; {r=p}]", {"p": 1, "q": 2}, [{"p": 1, "q": 2}, {"q": 2}, {"r": 1, "q": 2}]),
        ("[{<t>} -> {<t>, <u>}]", {"<t>": 5, "<u>": 7}, [{"<t>": 5, "<u>": 0}]),
        ("[{<#t>} -> {<#t>, <#u>}; {<v=#t>}]", {"<#t>": 5}, [{"<#t>": 5, "<#u>": 0}, {"<v>": 5}]),
        ("[{a, b} -> {a=b, b=a}]", {"a": 1, "b": 2}, [{"a": 2, "b": 1}]),
        ("[{<a>, <b>} -> {<a=b>, <b=a>}]", {"<a>": 1, "<b>": 2}, [{"<a>": 2, "<b>": 1}]),
        ("[{n, <n>, <#n>} -> {n, <n=n+#n>}]", {"n": "x", "<n>": 1, "<#n>": 2}, [{"n": "x", "<n>": 3}]),
        ("[{<n>} -> if <n> then {<a>} else if <1 / n> then {<b>} else {<c>}]", {"<n>": 1}, [{"<a>": 0}]),
        ("[{<n>} -> if <n < 0> then else if <n == 0> then {<a>} else {<b>}]", {"<n>": -1}, []),
        ("[{<n>} -> if <n < 0> then else if <n == 0> then {<a>} else {<b>}]", {"<n>": 1}, [{"<b>": 0}]),
    ],
)
def test_a_filter_emits_its_action_with_the_inherited_labels(run, expression, record, outputs):
    given = dict(record)

    assert run(expression, [given]) == outputs
    assert given == record


@pytest.mark.parametrize(
    ("expression", "value"),
    [
        ("017 + 0x1f + 0XA + 10 + 0", 66),
        ("1 + 2 * 3", 7),
        ("(1 + 2) * 3", 9),
        ("2 * 3 min 1", 2),
        ("1 min 2 max 5", 5),
        ("abs -3 max 2", 3),
        ("!0 + 1", 2),
        ("!!n", 1),
        ("10 - 3 - 2", 5),
        ("n-1", 6),
        ("n - -1", 8),
        ("100 / 10 / 5", 2),
        ("-7 / 2", -3),
        ("7 / -2", -3),
        ("-7 / -2", 3),
        ("-7 % 2", -1),
        ("7 % -2", 1),
        ("3 > 2 > 1", 0),
        ("1 < 2 == 1", 1),
        ("2 + 2 <= 3", 0),
        ("n >= 7", 1),
        ("n != 7", 0),
        ("(n > 1) + (n > 2)", 2),
        ("5 && 6", 1),
        ("0 || 6", 1),
        ("1 || 0 && 0", 1),
        ("0 && 1 / 0", 0),
        ("1 || 1 / 0", 1),
        ("n ? 4 : 1 / 0", 4),
        ("0 ? 1 : 0 ? 2 : 3", 3),
        ("n > -1", 1),
        ("n > (8)", 0),
        ("n > !n", 1),
        ("n > abs n", 0),
        ("n > /* a /* nested */ comment */ 6", 1),
        ("-2147483648", -(2**31)),
    ],
)
def test_tag_expressions_follow_c(run, expression, value):
    [output] = run(f"[{{<n>}} -> {{<v = {expression}>}}]", [{"<n>": 7}])

    assert output == {"<v>": value}
    assert type(output["<v>"]) is int


@pytest.mark.parametrize("split", ["!<k>", "! <k>", "!!<k>", "!@<k>", "!!@ <k>"])
def test_a_split_after_a_guard_is_not_an_operand(run, split):
    outputs = run(f"[{{<n>}} -> {{<n=n+1>}}] * {{<n>}} if <n> {split}", [{"<n>": 0, "<k>": 3}])

    assert outputs == [{"<n>": 1, "<k>": 3}]


@pytest.mark.parametrize(
    ("expression", "record", "message"),
    [
        ("[{<n>} -> {<n=1/n>}]", {"<n>": 0}, r"main.snet:2:18 divided 1 by zero"),
        ("[{<n>} -> {<n=1%n>}]", {"<n>": 0}, "by zero"),
        ("[] * {<n>} if <1/n>", {"<n>": 0}, "by zero"),
        ("[{<n>} -> {<n=n*2>}]", {"<n>": "3"}, "needs an integer for the tag <n>, not '3'"),
        ("[{<n>} -> {<n=n*n>}] * {done}", {"<n>": 2}, "does not fit in 64 bits"),
        ("[{a, b} -> {a}]", {"a": 1}, r"lacks \{b\}"),
        ("[{a} -> {a}]", {"a": 1, "<#t>": 1}, "other binding tags"),
        ("[{a, <#t>} -> {a}]", {"a": 1}, r"lacks \{<#t>\}"),
    ],
)
def test_a_record_that_cannot_be_filtered_is_named(run, expression, record, message):
    with pytest.raises(snet.BoxError, match=message) as failure:
        run(expression, [record])

    assert failure.value.record.keys() == record.keys()


def test_a_numpy_integer_is_a_tag(run):
    assert run("[{<n>} -> {<n=n*2>}]", [{"<n>": np.uint8(200)}]) == [{"<n>": 400}]


def test_labels_that_mean_something_in_python_are_only_labels(run):
    expression = "[{r, kept, <import>, <divide>} -> {exec=r, value=kept, <lambda=import/divide>}]"

    outputs = run(expression, [{"r": 1, "kept": 2, "<import>": 9, "<divide>": 3}])

    assert outputs == [{"exec": 1, "value": 2, "<lambda>": 3}]


def test_a_net_survives_pickling(load):
    net = load(
        "([{<n>} -> {<n=n/2>}] .. f) * {<n>} if <n < 2>", "box f((x) -> (x));", f=lambda x: {"x": x + 1}
    )

    copy = cloudpickle.loads(cloudpickle.dumps(net))

    assert list(lpel.stream(copy, [{"<n>": 8, "x": 0}], inline=True)) == [{"<n>": 1, "x": 3}]
