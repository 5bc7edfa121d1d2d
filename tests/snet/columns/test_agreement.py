"""Columns and records give the same results, down to types and the order of labels."""

import json
import random

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import lpel
import snet
from snet.columns.table import Table, as_arrow, records_of
from snet.engine.keyed import Emitted, Moment, Partition, gather
from snet.engine.machine import Context
from snet.lang.column_filters import filtered
from snet.state.columnar import folds

STEPS = {
    "grow": lambda n: {"n": n + 3},
    "scale": lambda n, x: {"y": x * 2 + n},
    "halve": lambda x: {"x": x / 2, "whole": x // 2},
    "tag": lambda key: {"key": key + "!", "is_a": key == "a"},
}


def random_net(rng, columns, depth=0):
    def part():
        return random_net(rng, columns, depth + 1)

    def box(function):
        options = rng.choice([{}, {"columns": True}, {"columns": True}, {"columns": True, "batch": 7}])
        return snet.box(function, **options if columns else {})

    match rng.randrange(4 if depth > 2 else 12):
        case 0:
            keep = snet.box(lambda n: n % 5 != 0, columns=True)
            return keep if columns else snet.where(lambda record: record["n"] % 5)
        case 4 | 5:
            return part() >> part()
        case 6:
            return snet.branch(lambda record: record["n"] % 3, part(), part())
        case 7:
            return snet.tee(part(), part())
        case 8:
            return (box(STEPS["grow"]) >> box(STEPS["scale"])).star(lambda record: record["n"] > 12)
        case 9:
            return (box(STEPS["grow"]) >> box(STEPS["halve"])).feedback(lambda record: record["n"] < 9)
        case 10:
            held = snet.sync({"n"}, {"x"}) >> box(STEPS["grow"])
            return (part() >> held.star(lambda record: record["n"] > 6)).split("key")
        case 11:
            return snet.flat_map(lambda record: [record] * (record["n"] % 3)) >> part()
    return box(STEPS[rng.choice(list(STEPS))])


def random_records(rng, count):
    xs = rng.choice([[1, 2, 7], [0.1, 2.5, -0.0], [1, 0.1, 2**70, 2**53 + 1]])
    return [{"n": rng.randrange(20), "x": rng.choice(xs), "key": rng.choice("abc")} for _ in range(count)]


def saved(rng, records, folder):
    if len({type(record["x"]) for record in records}) > 1:
        path = folder / "in.jsonl"
    else:
        path = folder / f"in.{rng.choice(['csv', 'jsonl', 'parquet'])}"
    lpel.run(snet.map(dict), records, lpel.write(path), inline=True)
    return path


@pytest.mark.parametrize("seed", range(40))
def test_a_net_of_column_boxes_equals_its_twin_of_plain_boxes(seed, tmp_path):
    rng = random.Random(seed)
    records = random_records(rng, 500)
    nets = [random_net(random.Random(seed), columns) for columns in (False, True)]
    if seed % 3 == 0:
        nets = [net >> snet.fold("key", n=snet.count(), x=snet.sum("x"), top=snet.max("x")) for net in nets]
    source = lpel.read(saved(rng, records, tmp_path))

    expected = list(lpel.stream(nets[0], records, inline=True))

    assert repr(
        list(
            lpel.stream(
                nets[1],
                source,
                inline=True,
                chip="scc-island" if seed % 6 == 0 else "host",
                fuse=seed % 4 > 0,
            )
        )
    ) == repr(expected)


@pytest.mark.parametrize("ending", ["csv", "jsonl.gz", "parquet", "fold"])
def test_data_stays_in_columns_from_file_to_file_or_fold(ending, tmp_path, monkeypatch):
    (tmp_path / "net.snet").write_text("net keep connect [{<n>} -> if <n % 2> then {<n>, <m = n / 2>} else];")
    pq.write_table(
        pa.table({"n": pa.array(range(3000), pa.int16()), "key": ["a"] * 3000}), tmp_path / "in.parquet"
    )
    net = snet.box(lambda n: {"<n>": n}, columns=True) >> snet.load(tmp_path / "net.snet")
    as_records, made = Table.records, []
    monkeypatch.setattr(Table, "records", lambda table: made.append(len(table)) or as_records(table))

    if ending == "fold":
        monkeypatch.setattr("snet.state.column_gate._FEWEST_RECORDS", 1)
        out = list(
            lpel.stream(
                net >> snet.fold("key", m=snet.sum("<m>")), lpel.read(tmp_path / "in.parquet"), inline=True
            )
        )
        assert out == [{"key": "a", "m": sum(range(1500))}]
        assert max(made, default=0) < 4
    else:
        lpel.run(net, lpel.read(tmp_path / "in.parquet"), lpel.write(tmp_path / f"out.{ending}"), inline=True)
        assert not made
        assert list(lpel.read(tmp_path / f"out.{ending}"))[-1] == {
            "n": 2999,
            "key": "a",
            "<n>": 2999,
            "<m>": 1499,
        }


def random_expression(rng, depth=0):
    def inner():
        return random_expression(rng, depth + 1)

    match rng.randrange(2 if depth > 2 else 7):
        case 0:
            return rng.choice("ab")
        case 1:
            return rng.choice(["1", "3", "-7", "0x10", "4611686018427387904"])
        case 2:
            return f"({rng.choice(['!', '!!', 'abs '])}({inner()}))"
        case 3:
            return f"({inner()} ? {inner()} : {inner()})"
    symbol = rng.choice([*"+-*/%<>", "<=", ">=", "==", "!=", "&&", "||", "min", "max"])
    return f"({inner()} {symbol} {inner()})"


def test_filters_on_tables_equal_filters_on_records(tmp_path):
    rng, vectorised = random.Random(1), 0

    def action():
        outputs = ["{<c = %s>, g = f}", "{<a>, <b = %s>, <z>}", "{f, <a = %s>}"]
        return "; ".join(rng.choice(outputs) % random_expression(rng) for _ in range(rng.randrange(3)))

    for _ in range(150):
        text = f"[{{<a>, <b>, f}} -> if <{random_expression(rng)}> then {action()} else {action()}]"
        (tmp_path / "net.snet").write_text(f"net one connect {text};")
        step = snet.load(tmp_path / "net.snet").body
        values = rng.choice([[-9, -2, 1, 5], [-9, -2, 1, 5], [0, 3, -(2**63)], [1, True, None]])
        columns = {
            "<z>": list(range(20)),
            "f": list("abcd" * 5),
            **{t: rng.choices(values, k=20) for t in ("<a>", "<b>")},
        }
        table = Table(columns, 20)

        if (batch := filtered(step, table)) is not None:
            results = map(step.build(), table.records())
            expected = [r for out in results for r in ([out] if isinstance(out, dict) else out or [])]
            assert repr(records_of(batch)) == repr(expected), text
            vectorised += 1

    assert vectorised > 50


def folded(fold, tables, lanes, by_table):
    context, emitted = Context(), [Emitted() for _ in range(lanes)]
    states = [fold.lane(Context()) for _ in range(lanes)]
    for turn, table in enumerate([*tables, Table({}, 0)]):
        size = len(table)
        if by_table and size:
            parts = folds.scatter(fold, table, lanes)
        else:
            batch = Partition(size, list(range(size)), [()] * size, records=table.records())
            parts = fold.scatter(batch, lanes, context, to_all=not size)
        for lane, part in parts.items():
            list(states[lane].consume(part, Moment(turn, ends=not size), emitted[lane]))
    return gather(emitted)[1]


@pytest.mark.parametrize("seed", range(24))
def test_a_fold_of_tables_equals_that_of_records_to_the_last_bit(seed):
    rng = random.Random(seed)
    kinds = [
        lambda: rng.random() * 10 ** rng.randrange(12),
        lambda: rng.choice([None, 2**62, -5, 2**53 + 1]),
        lambda: rng.choice([0.0, -0.0, None, *[float("nan"), float("inf")] * (seed % 4 == 0)]),
    ]
    tables = []
    for value in rng.choices(kinds, k=5):
        size = rng.choice([5, 100, 2000])
        columns = {
            "a": rng.choices(["x", "y", None], k=size),
            "b": rng.choices([1, 2], k=size),
            "v": [value() for _ in range(size)],
        }
        tables.append(Table({label: as_arrow(c) if seed % 2 else c for label, c in columns.items()}, size))
    aggregates = {
        kind.__name__: kind("v")
        for kind in (snet.count, snet.sum, snet.mean, snet.min, snet.max, snet.collect)
    }
    fold = snet.fold([None, "a", ("b", "a")][seed % 3], n=snet.count(), **aggregates)

    assert repr(folded(fold, tables, 3, by_table=True)) == repr(folded(fold, tables, 1, by_table=False))


@pytest.mark.parametrize(
    ("line", "is_table"),
    [
        ('{"n":-0,"x":1.5E-3,"é":""}', True),
        ('{ "n" : null , "x" : 1 , "é" : "\\u00e9\\n\\\\" }', True),
        ('{"n": 9223372036854775808, "x": true, "é": ": 1, }"}', True),
        ('{"n": 1e2, "x": 0.1234567890123456789012, "é": "ü"}', True),
        ('{"x": 0.5, "n": 1, "é": "a"}', False),
        ('{"n": 1, "x": 0.5}', False),
        ('{"n": 1, "x": 0.5, "é": "a", "more": 1}', False),
        ('{"n": [1], "x": 0.5, "é": "a"}', False),
        ('{"n": 1, "x": 0.5, "é": "\\""}', False),
        ('{"n": 1, "x": 0.5, "é": null}', False),
        ('{"n": 01, "x": 0.5, "é": "a"}', False),
        ('{"n": 1, "x": 1.0e999, "é": "a"}', False),
        ('{"n": 1, "x": 0.5, "é": "\\q"}', False),
    ],
)
def test_json_lines_are_a_table_only_if_that_loses_nothing(line, is_table, tmp_path):
    usual = [json.dumps({"n": n, "x": n / 7, "é": "a"}, ensure_ascii=False) for n in range(100)]
    (tmp_path / "in.jsonl").write_text("\n".join([*usual, line]), encoding="utf-8")
    [chunk] = lpel.read(tmp_path / "in.jsonl").open().chunks()

    table = chunk.table()

    assert (table is not None) == is_table
    assert not is_table or repr(table.records()) == repr(list(map(json.loads, [*usual, line])))
