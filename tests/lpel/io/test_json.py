import json
import random

import numpy as np
import pytest

import lpel
import snet
from lpel.io import lines

same = snet.map(dict)


@pytest.fixture
def read(tmp_path):
    def records(text, net=same, **options):
        (tmp_path / "in.json").write_text(text, newline="")
        return list(lpel.stream(net, lpel.read(tmp_path / "in.json"), inline=True, **options))

    return records


def any_value(rng, depth=0):
    shape = rng.randrange(4 if depth < 3 else 2)
    if shape == 0:
        return "".join(rng.choices('\\\\""[]{},\né\U0001f600 ', k=rng.randrange(6)))
    if shape == 1:
        return rng.choice([None, True, -1, 2.5, 10**30])
    items = [any_value(rng, depth + 1) for _ in range(rng.randrange(3))]
    return items if shape == 2 else {f'"{n}\\': item for n, item in enumerate(items)}


@pytest.mark.parametrize("seed", range(12))
def test_an_array_or_indented_objects_are_read_wherever_the_bytes_are_cut(seed, read, monkeypatch):
    rng = random.Random(seed)
    monkeypatch.setattr(lines, "_READ_BYTES", rng.choice([1, 7, 1 << 20]))
    records = [{"v": any_value(rng)} for _ in range(rng.choice([0, 1, 40]))]
    options = {"indent": rng.choice([0, 2, "\t"]), "ensure_ascii": rng.random() < 0.5}
    forms = [
        json.dumps(records),
        json.dumps(records, **options),
        "\n".join(json.dumps(r, **options) for r in records),
    ]

    for text in forms:
        assert (
            read(rng.choice(["", "\ufeff", "\n "]) + text.replace("\n", rng.choice(["\n", "\r\n"])))
            == records
        )


def test_an_array_is_read_as_it_streams_and_as_columns(read, tmp_path, monkeypatch):
    monkeypatch.setattr(lines, "_READ_BYTES", 1000)
    monkeypatch.setattr(lines, "MAX_LINE_BYTES", 10_000)
    records = [{"n": n, "text": "a, b"} for n in range(5000)]
    even = snet.box(lambda n: n % 2 == 0, columns=True)

    assert read(json.dumps(records)) == records
    assert read(json.dumps(records, indent=2), even) == records[::2]
    assert next(lpel.read(tmp_path / "in.json").open().chunks()).table().records() == records[:1024]


def test_a_bad_item_is_set_aside_and_the_others_are_read(read):
    errors = []

    assert read('[{"n": 1}, 7, {"n": }, {"n": 2},]', errors=errors.append) == [{"n": 1}, {"n": 2}]
    assert read('[INFO] started\n{"n": 1}\n', errors=errors.append) == [{"n": 1}]
    assert read('{"n": \n{"n": 1}\n', errors=errors.append) == [{"n": 1}]
    assert len(errors) == 4


@pytest.mark.parametrize(
    "text",
    [r'{"a": "\ud83d"}', '{"a": 1e999}', '{"a": [NaN, -Infinity]}', '{"a": 1, "a": 2}', '\t{"a": -0.0} '],
)
def test_what_pythons_json_accepts_is_accepted(read, text):
    expected = repr([json.loads(text)] * 100)
    keep = snet.box(lambda a: np.full(len(a), True), columns=True)

    assert repr(read(f"{text}\n" * 100)) == repr(read(f"{text}\n" * 100, keep)) == expected
    assert repr(read(f"[{','.join([text] * 100)}]")) == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"a": NaN, "b": }\n', "line 1: .*Expecting value at '}'"),
        ("{'a': 1}\n", "line 1: .*double quotes"),
        ('{"a": 1}\n"text"\n', "line 2: this is text, but a record is a JSON object"),
        ('[{"a": 1}, [2]]', "item 2: this is an array"),
        ('[{"a": 1} {"a": 2}]', "item 1: .*Extra data"),
        ('[{"a": "x\ny"}]', "item 1: .*control character"),
        ('[{"a": 1}, {"a": 2}', "item 2: the file ends before a bracket is closed"),
        ('[{"a": 1}, {"a": "x}]', "item 2: the file ends before a quote is closed"),
        ('[{"a": 1}]]', "item 2: a ']' stands outside"),
        ('[{"a": 1}]\n{"a": 2}', "item 2: a '{' stands outside"),
    ],
)
def test_an_error_names_its_place_and_its_true_cause(read, text, message):
    with pytest.raises(lpel.InputError, match=f"in.json, {message}"):
        read(text)


@pytest.mark.parametrize("net", [same, snet.box(lambda n: n >= 0, columns=True)], ids=["records", "columns"])
def test_numbers_that_become_null_are_counted(net, tmp_path):
    (tmp_path / "in.csv").write_text("n,x,y\n" + "1,0.5,\n" * 200 + "2,nan,\n3,-inf,\n4,,\n")
    odd = [{"n": 1, "v": [np.float32("nan"), {"w": np.array([np.inf, 1])}], "big": 2**70, "text": "\ud83d"}]

    report = lpel.run(net, lpel.read(tmp_path / "in.csv"), lpel.write(tmp_path / "a.jsonl.gz"), inline=True)
    other = lpel.run(net, odd, lpel.write(tmp_path / "b.jsonl"), inline=True)

    for warnings in (report.warnings, other.warnings):
        assert [warning for warning in warnings if "2 NaN or infinite values became null" in warning]
    assert list(lpel.read(tmp_path / "b.jsonl")) == [odd[0] | {"v": [None, {"w": [None, 1]}]}]


@pytest.mark.parametrize("name", ["out.sqlite", "out.xlsx", "out.html.gz"])
def test_a_name_that_promises_another_format_is_refused(name, tmp_path):
    with pytest.raises(lpel.OptionError, match=r"not supported.*format="):
        lpel.write(tmp_path / name)
    lpel.run(same, [{"a": 1}], lpel.write(tmp_path / name, format="json"), inline=True)

    assert list(lpel.read(tmp_path / name, format="json")) == [{"a": 1}]
