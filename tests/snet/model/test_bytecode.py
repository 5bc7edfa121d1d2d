"""What is read from the bytecode of random functions holds when they are called."""

import copy
import inspect
import os
import random
import re
import warnings

from snet.model.harmless import always_passes, is_harmless, labels_picked
from snet.model.labels import labels_read
from snet.planner.purity import is_pure

SEEDS = range(int(os.environ.get("LPEL_SEEDS", 250)))

# In each form, V is a value, R something that may be a record, L a label and S a statement.
FORMS = {
    "L": ["'a'", "'b'", "'c'", "'left'", "'source'"],
    "R": ["r"] * 6 + ["r['left']", "x"] * 2 + ["(R if V else R)", "(R or R)", "(R and R)", "(x := R)"],
    "V": ["R[L]"] * 14 + [
        "R.get(L)", "R.get(L, 0)", "R.get(L, V)", "(L in R)", "(L not in R)", "((V or L) in R)", "R[V and L]",
        "R", "x", "1", "None", "L", "(not R)", "(not not R)", "(R is None)", "(V is None)", "(V == V)",
        "(V < V < V)", "(V, V)", "(V and V)", "(R and V)", "(V or V)", "(V if V else V)", "(V if R else V)",
        "(V in (1, 's'))", "len(R)", "{**R}", "dict(**R)", "f'{R}'", "second(R.get, L)", "(lambda: V)()",
        "[V for x in (R, R)]", "[V for r in (R,) if V]", "[*(V for _ in 'a')]", "{k: R[k] for k in 'ab'}",
        "SEEN", "SEEN.append(1)", "second.items",
    ],
    "S": [
        "x = R", "x = r['left']", "x = r['left']", "x = V", "x, y = R, V", "r = R", "del x", "R[L] = V", "V",
        "if V:\n S", "if R:\n return V", "if V:\n S\nelse:\n S", "for x in (R, R):\n S", "assert R, V",
        "while R:\n S\n break", "try:\n S\nexcept KeyError:\n S", "try:\n S\nfinally:\n S", "V.append(1)",
        "match R:\n case {'a': 1, **x}:\n  S\n case None:\n  S", "def inner(x=R):\n return V\nx = inner()",
        "match V:\n case 1 | 's':\n  S\n case x:\n  S", "x += (1,)", "y = yield V",
    ],
}  # fmt: skip


def written(form, chance, depth=0):
    """The form, with others in the places of its capitals."""

    def fill(found):
        choices = FORMS[found[0]]
        return written(chance.choice(choices if depth < 3 else choices[:4]), chance, depth + 1)

    lines = []
    for line in form.split("\n"):
        indent = line[: len(line) - len(line.lstrip())]

        lines.append(re.sub(r"\b[LRSV]\b", fill, line).replace("\n", "\n" + indent))
    return "\n".join(lines)


def a_function(seed):
    chance = random.Random(seed)
    text = written("def f(r):\n x = None\n" + " S\n" * chance.randrange(3) + " return V", chance)
    names = {"SEEN": [], "second": lambda get, label: get("c")}
    names["second"].items = []
    try:
        with warnings.catch_warnings(action="ignore"):
            exec(text, names)
    except SyntaxError:
        return a_function(f"{seed}+")
    return names["f"], text, lambda: names["SEEN"] + names["second"].items


def records():
    for a, b in (0, 1), (1, 0), (None, 2), ([], "s"):
        inner = {"source": "t", "a": b, "b": 7, "c": 8}
        yield {"source": "s", "a": a, "b": b, "c": 3, "left": None if a is None else inner}


def outcome(function, record):
    try:
        result = function(copy.deepcopy(record))
        return repr(list(result) if inspect.isgenerator(result) else result)
    except Exception as error:
        return type(error)


def trimmed(record, labels):
    def inside(label, value):
        kept = labels.inside(label)
        return (
            {k: v for k, v in value.items() if k in kept or k == "source"} if type(value) is dict else value
        )

    return {label: inside(label, record[label]) for label in labels.among(record)}


def test_a_function_gives_the_same_without_the_labels_that_it_does_not_read():
    trims = 0
    for seed in SEEDS:
        function, text, _ = a_function(seed)
        labels = labels_read(function)
        trims += labels.is_finite
        for record in records():
            assert outcome(a_function(seed)[0], trimmed(record, labels)) == outcome(
                a_function(seed)[0], record
            ), text
    assert trims > len(SEEDS) / 10


def test_what_is_foreseen_for_a_source_holds_for_its_records():
    for function, text, _ in map(a_function, SEEDS):
        picked, passes = (
            foresee(function, "s", next(records())) for foresee in (labels_picked, always_passes)
        )
        for record in records():
            if picked:
                values = record[picked] if type(picked) is str else tuple(map(record.get, picked))
                assert function(record) == values, text
            assert not passes or function(record) is True, text


def test_a_pure_or_harmless_function_leaves_nothing_behind():
    for function, text, left_behind in map(a_function, SEEDS):
        if is_pure(function) or is_harmless(function):
            for record in records():
                outcome(function, record)
            assert left_behind() == [], text
