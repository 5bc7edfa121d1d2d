"""Folding in place gives what shuffling every record gives, and sends less."""

import dataclasses
import datetime
import json
import operator
import random

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest

import lpel
import snet
from lpel.worker import output_partitioner as onward
from snet.state import combiner as combiner
from snet.state.columnar import pile
from snet.state.fold import Fold


@pytest.fixture(params=["in a dict", "listed for columns"])
def either_way(request, monkeypatch):
    if request.param != "in a dict":
        monkeypatch.setattr(combiner, "_MANY_KEYS", 0)


def run(net, source, **options):
    return list(lpel.stream(net, source, inline=True, cores=2, **options))


def shuffling(fold):
    unmerged = {name: dataclasses.replace(a, merge=None) for name, a in fold.aggregates.named.items()}
    return Fold(fold.key, unmerged, None)


def every_aggregate(key):
    return snet.fold(
        key,
        n=snet.count(),
        known=snet.count("v"),
        total=snet.sum("v"),
        mean=snet.mean("v"),
        low=snet.min("v"),
        high=snet.max("v"),
        ids=snet.collect("id"),
        changes=snet.collect("b", repeats=False),
    )


def words_in(text):
    return text.split()


def each_word(text):
    word = {}
    for word["word"] in text.split():  # One dict, changed between yields.
        yield word
    yield None


@snet.box(columns="arrow")
def split_columns(text):
    return {"word": pc.split_pattern(text, " ")}


SPLITTERS = {
    "generator": snet.box(each_word),
    "dropping generator": snet.box(each_word, drop=["text"]),
    "checked generator": snet.box(each_word, outputs=["word"]),
    "list": snet.box(lambda text: [{"word": word} for word in words_in(text)]),
    "flat_map": snet.flat_map(lambda r: (r | {"word": word} for word in words_in(r["text"]))),
    "explode": snet.box(lambda text: {"word": words_in(text)}) >> snet.explode("word"),
    "filtered": snet.box(each_word) >> snet.where(lambda r: r["word"]),
    "columns": split_columns >> snet.explode("word"),
}


@pytest.fixture(scope="module")
def documents(tmp_path_factory):
    rng, path = random.Random(1), tmp_path_factory.mktemp("documents") / "in.jsonl"
    records = [
        {
            "id": n,
            "b": rng.randrange(2),
            "v": rng.choice([None, rng.random() * 1e9, rng.random()]),
            "text": " ".join(rng.choices("abcdefgé", k=rng.randrange(1, 5))),
        }
        for n in range(600)
    ]
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


@pytest.mark.parametrize("key", ["word", ("b", "word"), None, lambda record: record["word"] < "c"])
@pytest.mark.parametrize("splitter", SPLITTERS)
def test_every_way_into_a_fold_gives_what_shuffling_gives(splitter, key, documents, either_way):
    fold = every_aggregate(key)
    expected = run(SPLITTERS["generator"] >> shuffling(fold), lpel.read(documents))

    assert repr(run(SPLITTERS[splitter] >> fold, lpel.read(documents))) == repr(expected)


@pytest.mark.parametrize("fuse", [True, False])
@pytest.mark.parametrize(
    "around",
    [
        lambda fold: fold.split("b"),
        lambda fold: snet.branch(lambda r: r["id"] % 50, fold),
        lambda fold: snet.tee(fold, snet.map(dict) >> fold, snet.where(lambda r: r["id"] < 3)),
        lambda fold: snet.branch(lambda r: r["b"], snet.map(dict) >> snet.map(dict)) >> fold,
        lambda fold: snet.branch(lambda r: r["b"], snet.box(lambda b: {"b": b}, columns=True)) >> fold,
        lambda fold: fold >> snet.fold(most=snet.max("n")),
    ],
)
def test_a_fold_combines_wherever_it_stands(around, fuse, documents, session):
    fold, split = every_aggregate("word"), SPLITTERS["generator"]
    expected = run(split >> around(shuffling(fold)), lpel.read(documents))

    assert list(session.submit(split >> around(fold), lpel.read(documents), fuse=fuse)) == expected


def test_tables_of_changing_types_and_records_between_them_keep_their_order(tmp_path, monkeypatch):
    monkeypatch.setattr(pile, "_SLACK_BYTES", 0)
    rng, fold = random.Random(1), every_aggregate("word")
    for n, value in enumerate([rng.random, rng.random, lambda: 2**62, lambda: 7, lambda: 7, rng.random] * 3):
        rows = [
            f"{n},{rng.randrange(2)},{value()},{rng.randrange(n + 2)}" for _ in range(rng.choice([9, 300]))
        ]
        (tmp_path / f"{n:02}.csv").write_text("\n".join(["id,b,v,word", *rows]))

    assert repr(run(fold, lpel.read(tmp_path))) == repr(run(shuffling(fold), list(lpel.read(tmp_path))))


def test_only_totals_travel_even_if_one_key_has_all_the_records(monkeypatch):
    sent, pack = [], onward.pack
    monkeypatch.setattr(onward, "pack", lambda *given: sent.append(payload := pack(*given)) or payload)
    spread = snet.box(lambda n: {"v": [0.1] * n}) >> snet.explode("v")
    own = snet.aggregate(lambda total, v: total + 1, 0, of="v", merge=operator.add)

    [result] = run(spread >> snet.fold("n", total=snet.sum("v"), own=own), [{"n": 50_000}] * 4)

    assert result == {"n": 50_000, "total": 20_000.0, "own": 200_000}
    assert sum(map(len, sent)) < 5_000


def test_a_generator_that_outlasts_its_firing_loses_nothing(either_way):
    def many(n):
        for number in range(n):
            yield {"key": number % 3, "number": number}

    fold = snet.fold("key", numbers=snet.collect("number"))

    results = run(snet.box(many) >> fold, [{"n": 60_000}], latency="10ms")

    assert [result["numbers"] for result in results] == [list(range(key, 60_000, 3)) for key in range(3)]


@pytest.mark.parametrize("splitter", ["plain", "generator", "explode"])
@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        ({"k": [], "v": 1}, "not hashable"),
        ({"k": float("nan"), "v": 1}, "NaN as a key"),
        ({"k": "b", "v": "1"}, "needs a number"),
        ({"k": "b"}, "needs 'v'"),
        ({"k": "a", "v": 0}, "ZeroDivisionError"),
    ],
)
def test_a_bad_record_is_named_and_left_out_of_every_total(splitter, bad, cause):
    def once(**labels):
        yield {"x": 1}

    before = {
        "plain": snet.box(lambda: {"x": 1}),
        "generator": snet.box(once),
        "explode": snet.box(lambda: {"x": [1]}) >> snet.explode("x"),
    }[splitter]
    inverses = snet.aggregate(lambda total, v: total + 4 // v, 0, of="v", merge=operator.add)
    net = before >> snet.fold("k", n=snet.count(), total=snet.sum("v"), inverses=inverses)
    records, letters = [{"k": "a", "v": 1}, bad, {"k": "a", "v": 2}], []

    assert run(net, records, errors=letters.append) == [{"k": "a", "n": 2, "total": 3, "inverses": 6}]
    assert repr([letter["record"] for letter in letters]) == repr([bad | {"x": 1}])
    with pytest.raises(snet.BoxError, match=f"^fold .*{cause}"):
        run(net, records)


@pytest.mark.parametrize("splitter", ["generator", "explode", "filtered"])
@pytest.mark.parametrize("odd", [{"v": "text"}, {"v": 2**70}, {"b": 0.5}, {"id": (1,)}, {"b": []}, {"v": 1}])
def test_an_odd_record_among_listed_ones_changes_nothing_else(splitter, odd, documents, either_way):
    records, fold = list(lpel.read(documents)), every_aggregate(("word", "b"))
    records[300] |= odd
    del records[500]["v"]
    outcomes = []

    for each in (fold, shuffling(fold)):
        letters = []
        results = run(SPLITTERS[splitter] >> each, records, errors=letters.append)
        outcomes.append((repr(results), [letter["record"] for letter in letters]))

    assert outcomes[0] == outcomes[1]


def test_a_generator_that_fails_is_blamed_and_keeps_what_it_gave():
    def failing(n):
        yield {"k": n}
        raise ValueError("halfway")

    letters = []

    assert run(snet.box(failing) >> snet.fold("k"), [{"n": 1}], errors=letters.append) == [{"k": 1}]
    assert [letter["box"] for letter in letters] == ["failing"]


@pytest.mark.parametrize("options", [{}, {"emit_every": "1h"}])
@pytest.mark.parametrize("place", [1, 700])
def test_a_value_that_max_cannot_compare_is_set_aside(either_way, place, options):
    records = [{"k": n % 2, "v": n} for n in range(1500)]
    records.insert(place, {"k": 0, "v": datetime.date(2024, 1, 1)})
    fold = snet.fold("k", n=snet.count(), most=snet.max("v"), **options)
    outcomes = []

    for each in (fold, shuffling(fold)):
        letters = []
        results = [(r["k"], r["n"], r["most"]) for r in run(each, records, errors=letters.append)]
        outcomes.append((results, [letter["record"] for letter in letters]))

    assert outcomes[0] == outcomes[1]
    assert len(outcomes[0][1]) == 1


def test_records_that_stay_whole_at_the_end_of_the_input_each_reach_their_own_lane():
    records = [{"k": n % 6, "j": n, "v": datetime.date(2024, 1, 1 + n)} for n in range(12)]
    net = snet.fold(("k", "j"), v=snet.max("v")) >> snet.fold("k", n=snet.count(), v=snet.min("v"))
    expected = [{"k": k, "n": 2, "v": records[k]["v"]} for k in range(6)]
    assert run(net, records, errors=pytest.fail) == expected


def test_totals_that_cannot_be_merged_end_the_job_even_with_a_sink_for_errors():
    own = snet.aggregate(operator.add, 0, of="v", merge=lambda a, b: 1 / 0)

    with pytest.raises(snet.BoxError, match=r"merging its totals for \{'k': 'a'\}, raised ZeroDivisionError"):
        run(snet.fold("k", own=own), [{"k": "a", "v": 1}] * 50, errors=lambda letter: None)


def test_a_total_that_cannot_be_pickled_is_put_down_to_its_fold():
    own = snet.aggregate(lambda total, record: (n for n in ()), None, merge=max)

    with pytest.raises(lpel.PicklingError, match="what fold 'own' gave cannot be pickled"):
        run(snet.fold(own=own), [{}])


@pytest.mark.parametrize(
    ("value", "items"),
    [
        ([1, [2]], [1, [2]]),
        (None, []),
        ({"b", "a"}, ["a", "b"]),
        (np.arange(2), [0, 1]),
        (range(1), [0]),
        ({"b": 1, "a": 2}.keys(), ["b", "a"]),
        (pa.array([1, None]), [1, None]),
        (np.array([1], "M8[ns]"), [np.datetime64(1, "ns")]),
    ],
)
def test_explode_gives_a_record_for_each_item(value, items):
    results = run(snet.box(lambda: {"v": value}) >> snet.explode("v"), [{"v": 0, "z": 0}])

    assert repr(results) == repr([{"v": item, "z": 0} for item in items])


@pytest.mark.parametrize(
    ("record", "cause"),
    [
        ({"v": "ab"}, "needs a list, but got the str"),
        ({"v": 1}, "int"),
        ({"v": bytearray(1)}, "bytearray"),
        ({"v": np.array(1)}, "needs a list"),
        ({"v": {"a", None}}, "cannot sort the set"),
        ({}, "needs 'v'"),
    ],
)
def test_explode_refuses_what_is_no_list(record, cause):
    with pytest.raises(snet.BoxError, match=cause):
        run(snet.explode("v"), [record])


@pytest.mark.parametrize(
    "then", [snet.explode("word"), snet.explode("word") >> snet.map(dict), snet.map(dict)]
)
def test_lists_in_columns_reach_a_file_as_they_do_in_records(then, documents, tmp_path):
    lpel.run(split_columns >> then, lpel.read(documents), lpel.write(tmp_path / "out.jsonl"), inline=True)

    assert list(lpel.read(tmp_path / "out.jsonl")) == run(split_columns >> then, list(lpel.read(documents)))
