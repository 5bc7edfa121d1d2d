"""Folds and windows give the very same in columns as record by record. `LPEL_SEEDS=20` runs more seeds."""

import itertools
import math
import os
import random
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import pytest

import snet
from snet.columns.rows import rows_of
from snet.columns.table import Table, as_arrow
from snet.engine.storage import pages
from snet.model.keys import GROUPS, lanes_of
from snet.state import column_gate, piled_lane
from snet.state.columnar import batch, groups, partials, pile, ranked, results, windows
from snet.state.columnar.comparisons import passing
from snet.state.columnar.key_groups import key_groups
from snet.state.columnar.times import _plain_times, times_of
from snet.state.columnar.vectors import Unfit, vector_of
from snet.state.times import Scale
from tests.snet.state.driver import Driver, whole

SEEDS = int(os.environ.get("LPEL_SEEDS", "1"))


def is_even(record):
    return record["n"] % 2 == 0


ORDERLESS = {
    "records": snet.count(),
    "known": snet.count("v"),
    "even": snet.count(where=is_even),
    "total": snet.sum("v"),
    "even_total": snet.sum("v", where=is_even),
    "mean": snet.mean(lambda record: record["v"]),
    "low": snet.min("v"),
    "high": snet.max("v", where=is_even),
    "values": snet.distinct("v"),
    "words": snet.distinct("w", where=is_even),
    "about": snet.distinct("w", approximate=True),
    "median": snet.quantile("v", 0.5),
    "spread": snet.std("v"),
}
RANKING = {
    "first": snet.first("w"),
    "last": snet.last("n", where=is_even),
    "last_by": snet.last(by="w"),
    "lowest": snet.first("n", by="v"),
    "best": snet.top(1, by="v"),
    "few": snet.top(3, by="v", of="n"),
    "tied": snet.top(1, by="v", of="n", ties=True),
    "few_tied": snet.top(2, by=lambda record: record["n"] % 5, of="w", ties=True),
    "pairs": snet.top(2, by=("w", "n"), of="n"),
}
LISTS = {
    "all": snet.collect("v"),
    "changes": snet.collect("w", repeats=False),
    "some": snet.collect(where=is_even),
}
VALUES = [
    lambda rng: rng.randrange(-9, 9),
    lambda rng: rng.choice([None, rng.randrange(2**62), -(2**63)]),
    lambda rng: rng.uniform(-1, 1) * 10 ** rng.randrange(-20, 20),
    lambda rng: rng.choice([None, rng.randrange(4), rng.randrange(4) + 0.25]),
]
KEYS = [
    lambda number: number,
    lambda number: number * 2**58 // 7 % 2**63 - 2**62,
    lambda number: f"é{number}",
    lambda number: [None, "a", 1, (2, "b"), 2.5][number % 5],
    lambda number: [number // 3, float(number // 3), True][number % 3],
]
EPOCH = datetime(2024, 3, 30, 23, 55)
TIMES = [
    lambda time: time,
    lambda time: time + 0.5,
    lambda time: (EPOCH + timedelta(seconds=time + time % 2 / 4)).isoformat(),
    lambda time: EPOCH.replace(tzinfo=UTC) + timedelta(seconds=time),
]


def events(rng, disorder, count=400, stretch=1):
    value, key, written = rng.choice(VALUES), rng.choice(KEYS), rng.choice(TIMES)
    keys = rng.choice([1, 4, 60])
    clock = itertools.accumulate(rng.choice([0, 0, 0, 1, 1, 3]) for _ in range(count))
    return [
        {
            "n": n,
            "k": key(rng.randrange(keys)),
            "w": rng.choice("abc"),
            "t": written(stretch * (now - 50 - (rng.randint(0, disorder) if rng.random() < 0.2 else 0))),
            "v": value(rng),
            "source": rng.choice("ab"),
        }
        for n, now in enumerate(clock)
    ]


def some_of(rng, aggregates):
    return dict(rng.sample(sorted(aggregates.items()), rng.randint(1, 5)))


class Columns:
    """Runs a net with each batch in records, lists or Arrow's arrays, and counts those that were unfit."""

    def __init__(self, monkeypatch):
        self._patch, self.unfit = monkeypatch.setattr, []
        attempt = column_gate.ColumnGate.attempt

        def watched(gate, count, total, **options):
            def noted():
                try:
                    return total()
                except Exception as error:
                    self.unfit.append(error)
                    raise

            return attempt(gate, count, noted, **options)

        self._patch(column_gate.ColumnGate, "attempt", watched)

    def by_record(self, net, records, **context):
        self._patch(column_gate, "_FEWEST_RECORDS", math.inf)
        driver = Driver(net, 1, **context)
        return driver.end(records), driver.late

    def run(self, net, records, rng, **context):
        self._shrink(rng)
        driver = Driver(net, rng.choice([1, 2, 3]), hurried=rng.random() < 0.3, **context)
        driver.operator.sets_aside = context.get("rejected") is not None
        outputs, done, most, share = [], 0, rng.choice([30, 100, 300]), rng.choice([0.6, 1])
        while done < len(records):
            some = records[done : (done := done + rng.randint(1, most))]
            self._patch(column_gate, "_FEWEST_RECORDS", 1 if rng.random() < share else math.inf)
            outputs += driver.feed(some, table=self._table(driver.operator, some, rng))
            if rng.random() < 0.2:
                driver.resume(rng.choice([1, 2, 3]))
        return outputs + driver.end(), driver.late

    def _shrink(self, rng):
        """So that little state is merged, goes to disk, and leaves in pieces."""
        for module in (batch, partials, ranked):
            self._patch(module, "MANY", rng.choice([3, 1000]))
        self._patch(piled_lane, "_ROWS_PER_CLOSING", rng.choice([0, 0, 8]))
        if rng.random() < 0.5:
            sizes = {"_MERGED_BYTES": 6000, "_TAKEN_BYTES": 2500, "_SLACK_BYTES": 600, "_BLOCK_BYTES": 1500}
            for name, size in {
                **sizes,
                "_SPARE_DISK_BYTES": 5000,
                "SMALL_BYTES": 4000,
                "PAGE_BYTES": pages.PAGE_BYTES // 1000,
            }.items():
                self._patch(pile, name, size)
            self._patch(results, "_MOST_ROWS", 7)
            self._patch(windows, "_COPIED_BYTES", 4000)

    @staticmethod
    def _table(step, records, rng):
        if rng.random() < 0.3 or len({tuple(record) for record in records}) > 1:
            return None
        columns = {label: [record[label] for record in records] for label in records[0]}
        if rng.random() < 0.3:
            return step.gate.table_of(rows_of(Table(columns, len(records))))
        if rng.random() < 0.5:
            columns = {label: as_arrow(column) or column for label, column in columns.items()}
        return Table(columns, len(records))


@pytest.fixture
def columns(monkeypatch):
    return Columns(monkeypatch)


def assert_same(found, expected):
    """Also in the types of numbers and the order of labels."""
    assert list(map(repr, found[0])) == list(map(repr, expected[0]))
    assert found[1] == expected[1]


def some_key(rng):
    return rng.choice([None, "k", "k", ("w", "k"), lambda record: record["k"]])


def some_timing(rng):
    options = rng.choice(
        [
            {},
            {},
            {"lateness": math.inf},
            {"lateness": 30},
            {"lateness": 3, "late": "emit"},
            {"late": "count"},
            {"lateness": 2},
        ]
    )
    context = rng.choice([{}, {}, {"live": True}, {"paced": True}, {"sources": ("a", "b")}])
    # A paced job reads ahead, and so allows for all the disorder that there is.
    return options, context, 0 if "paced" in context and not options else rng.choice([0, 5, 90])


def compare(columns, net, records, rng, **context):
    """With bad records set aside, if there are any."""
    errors, expected_errors = [], []
    expected = columns.by_record(net, records, rejected=expected_errors, **context)
    assert_same(
        columns.run(net, records, rng, rejected=errors if expected_errors else None, **context), expected
    )
    assert sorted(repr(error.record) for error in errors) == sorted(repr(e.record) for e in expected_errors)


@pytest.mark.parametrize("seed", range(16 * SEEDS))
def test_a_fold(columns, seed):
    rng = random.Random(seed)
    net = snet.fold(some_key(rng), **some_of(rng, ORDERLESS | RANKING | LISTS))
    compare(columns, net, events(rng, 0), rng)
    assert not columns.unfit


@pytest.mark.parametrize("seed", range(40 * SEEDS))
def test_tumbling_and_sliding_windows(columns, seed):
    rng = random.Random(seed)
    size, (options, context, disorder) = rng.randint(2, 60), some_timing(rng)
    shape = snet.sliding(
        size, rng.choice([size, rng.randint(size // 6 + 1, size)]), origin=rng.randint(-9, 9)
    )
    net = snet.window(shape, some_key(rng), time="t", **options, **some_of(rng, ORDERLESS | RANKING))
    compare(columns, net, events(rng, disorder), rng, **context)
    assert not columns.unfit


@pytest.mark.parametrize("seed", range(12 * SEEDS))
def test_paced_windows_with_late_records(columns, seed):
    rng = random.Random(seed)
    net = snet.window(snet.sliding(30, rng.choice([5, 20, 30])), "k", time="t", n=snet.count())
    compare(columns, net, events(rng, 20), rng, paced=True)


def test_a_sliding_window_spells_its_key_as_its_first_record_does():
    records = [{"k": key, "t": time} for key, time in ((1, 0), (1.0, 10), (True, 20))]
    outputs = whole(snet.window(snet.sliding(20, 10), "k", time="t", n=snet.count()), records)
    assert [repr(output["k"]) for output in outputs] == ["1", "1", "1.0", "True"]


@pytest.mark.parametrize("seed", range(24 * SEEDS))
def test_sessions(columns, seed):
    rng = random.Random(seed)
    options, context, disorder = some_timing(rng)
    net = snet.window(
        snet.session(rng.randint(1, 30)), some_key(rng), time="t", **options, **some_of(rng, ORDERLESS)
    )
    compare(columns, net, events(rng, disorder), rng, **context)
    assert not columns.unfit


@pytest.mark.parametrize("seed", range(8 * SEEDS))
def test_windows_by_the_calendar(columns, seed):
    rng = random.Random(seed)
    size, every = rng.choice([("1d", "1d"), ("3d", "1d"), ("3h", "1h"), ("2mo", "1mo")])
    options, context, disorder = some_timing(rng)
    shape = snet.sliding(size, every, zone="Europe/Berlin")
    net = snet.window(shape, "k", time="t", **options, **some_of(rng, ORDERLESS))
    compare(columns, net, events(rng, disorder, stretch=36_000 if "mo" in size else 1800), rng, **context)
    assert not columns.unfit


@pytest.mark.parametrize("seed", range(6 * SEEDS))
def test_windows_that_late_records_update(columns, seed):
    rng = random.Random(seed)
    net = snet.window(snet.sliding(20, 10), "k", time="t", late="count", update_for=15, n=snet.sum("v"))
    compare(columns, net, events(rng, 60), rng)


AWKWARD = [
    {"v": Decimal("0.5")},
    {"v": 2**70},
    {"v": math.nan},
    {"v": 1e300},
    {"v": "text"},
    {"k": [1]},
    {"t": "soon"},
]


@pytest.mark.parametrize("seed", range(14 * SEEDS))
def test_an_awkward_value_takes_only_its_own_batch_out_of_columns(columns, seed):
    rng = random.Random(seed)
    aggregates = {name: ORDERLESS[name] for name in ("records", "total", "low", "values")}
    shape = rng.choice([None, snet.tumbling(40), snet.session(9)])
    net = snet.window(shape, "k", time="t", **aggregates) if shape else snet.fold("k", **aggregates)
    records = events(rng, 5)
    rng.choice(records).update(AWKWARD[seed % len(AWKWARD)])
    compare(columns, net, records, rng)
    # As a table, as records, and once more without the bad record.
    assert len(columns.unfit) <= 3


def test_a_stop_marks_the_windows_that_it_brings_out():
    records = [{"k": n % 7, "t": n} for n in range(1000)]
    net = snet.window(snet.sliding(400, 200), "k", time="t", lateness=0, n=snet.count())
    driver = Driver(net)
    outputs = driver.feed(records) + driver.feed([], ends=True, stopped=True)
    assert [output["end"] for output in outputs if output.get("partial")] == [1000] * 7 + [1200] * 7


def test_windows_by_arrival():
    driver = Driver(snet.window(snet.sliding(10, 5), "k", time=snet.ARRIVAL, n=snet.count()), live=True)
    outputs = driver.feed([{"k": n % 2} for n in range(600)]) + driver.wait(6)
    outputs += driver.feed([{"k": 1}] * 300) + driver.wait(20)
    found = [(output["k"], output["end"], output["n"]) for output in outputs]
    assert found == [(0, 1005, 300), (1, 1005, 300), (0, 1010, 300), (1, 1010, 600), (1, 1015, 300)]


def test_top_lists_all_that_tie_with_the_last():
    records = [{"v": v, "n": n} for n, v in enumerate([3, 5, 1, 3, 5, 3, 2])]
    tops = {f"top{n}": snet.top(n, by="v", of="n", ties=True) for n in (1, 3)}
    assert whole(snet.fold(**tops), records) == [{"top1": [1, 4], "top3": [1, 4, 0, 3, 5]}]


def test_keys_have_the_same_key_groups_in_columns():
    numbers = [0, 1, -1, -2, 2**61 - 1, 2**61, -(2**61), 2**63 - 1, -(2**63), *range(5, 10**12, 10**10)]
    texts, others = list(map(str, numbers)), [[None, 2.5, (1, "a"), True][n % 4] for n in numbers]
    for keys in (numbers, texts, others):
        assert key_groups([vector_of(keys)], len(keys), is_tuple=False).tolist() == lanes_of(keys, GROUPS)
        pairs = key_groups([vector_of(numbers), vector_of(keys)], len(keys), is_tuple=True)
        assert pairs.tolist() == lanes_of(list(zip(numbers, keys, strict=True)), GROUPS)


@pytest.mark.parametrize("odd", ["é", "\0"])
def test_equal_texts_and_no_others_share_a_group(monkeypatch, odd):
    monkeypatch.setattr(groups, "_MOST_HASH_BITS", 6)
    rng = random.Random(0)
    texts = [
        "".join(rng.choices("aaaaaaa" + odd, k=rng.choice([0, 1, 2, 3, 4, 7, 8, 9]))) for _ in range(6000)
    ]
    vector = vector_of(as_arrow(texts))[100:]
    found = groups.Groups.of([vector], len(vector))
    assert (
        len(set(zip(found.codes.tolist(), texts[100:], strict=True))) == found.size == len(set(texts[100:]))
    )
    assert (groups._codes_of_short(vector) is None) == (odd == "\0")
    assert key_groups([vector], len(vector), is_tuple=False).tolist() == lanes_of(texts[100:], GROUPS)


@pytest.mark.parametrize("form", ["%FT%T", "%F %T.%f", "%FT%T.%f789Z", "%FT%T.5+05:30", "%FT%T-11:45"])
def test_iso_times_are_read_as_python_reads_them(form):
    rng, scale = random.Random(0), Scale(None)
    moments = [datetime(1000, 1, 1) + timedelta(rng.uniform(0, 3e6)) for _ in range(300)]
    texts = [moment.strftime(form) for moment in (*moments, datetime(2024, 2, 29, 23, 59, 59))]
    for column in (texts, as_arrow(texts)):
        assert _plain_times(scale, column).tolist() == list(map(scale.read, texts))


@pytest.mark.parametrize(
    "text",
    ["2023-02-29T00:00:00", "2024-13-01T00:00:00", "2024-01-00T00:00:00", "2024-01-01T24:00:01",
     "0000-01-01T00:00:00", "2024-01-01T00:00:60", "2024-01-01T00:0a:00", "2024/01/01T00:00:00", "", None],
)  # fmt: skip
def test_a_wrong_iso_time_is_refused_in_a_column_too(text):
    with pytest.raises(Exception, match="as a time"):
        times_of(Scale(None), ["2024-01-01T00:00:00", text])


LIMIT = 3
NUMBERS = {"n": [0, 1, 2, 3, -7, 2**53 + 1], "x": [0.0, 2.5, math.nan, 3.0, -1.0, 2.0**53]}


@pytest.mark.parametrize(
    ("test", "is_plain"),
    [
        (lambda r: 0 < r["n"] <= LIMIT, True),
        (lambda r: r["n"] % 2 and not r["x"] >= 2.5, True),
        (lambda r: r["x"] if r["n"] in (0, 2) else r["n"] // 2 != -4, True),
        (lambda r: r["n"] > r["x"], False),
        (lambda r: r["n"] == 2.0**53, False),
        (lambda r: r["n"] * 2**11 > 0, False),
        (lambda r: abs(r["n"]) > 1, False),
        (lambda r: r["n"] in NUMBERS["x"], False),
        (lambda r: "n" in r, False),
        (lambda r: r["n"] == "1", False),
    ],
)
def test_a_test_runs_on_columns_only_if_that_is_exact(test, is_plain):
    table = Table(NUMBERS, 6)
    try:
        found = passing(test, lambda label: vector_of(NUMBERS[label]), len(table)).tolist()
    except Unfit:
        found = None
    assert found == ([bool(test(record)) for record in table.records()] if is_plain else None)
