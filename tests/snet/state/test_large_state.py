"""State that lies on disk, is saved in pages and moves to other lanes gives what state in memory gives."""

import dataclasses
import itertools
import math
import os
import random

import pytest

import snet
from lpel.wire.pickling import dumps
from snet.columns.table import Table
from snet.engine.keyed import Emitted, Lane, Moment, Partition, gather
from snet.engine.machine import Context
from snet.engine.storage import change_log, cold, store, timers
from snet.engine.storage.page_file import PageFile
from snet.engine.storage.storage import Storage
from snet.model.keys import groups_of_lane, lanes_of, overlap
from snet.planner.plan import Plan
from snet.state.columnar import folds, pile
from tests.snet.state.driver import whole

SEEDS = range(int(os.environ.get("LPEL_SEEDS", 8)))


@pytest.fixture(autouse=True)
def small_pages(monkeypatch):
    for module in (change_log, cold, store, timers, pile):
        for name, size in {"PAGE_BYTES": 1500, "SMALL_BYTES": 2000, "_SLACK_BYTES": 2000}.items():
            monkeypatch.setattr(module, name, size, raising=False)
    monkeypatch.setattr("snet.engine.storage.storage.SMALL_BYTES", 2000)
    monkeypatch.setattr(timers, "_RUN_BYTES", 6000)
    monkeypatch.setattr(timers, "_BLOCK_BYTES", 800)
    monkeypatch.setattr(pile, "_MERGED_BYTES", 4000)
    monkeypatch.setattr(pile, "_BLOCK_BYTES", 500)


class Lanes:
    """Storages with one store and one queue of timers each."""

    def __init__(self, count, budget):
        self.budget, self.pages = budget, {}
        self.start(count)

    def start(self, count):
        self.all = [
            Storage(groups_of_lane(n, count), budget=self.budget, is_saved=True) for n in range(count)
        ]
        self.lanes = list(map(self.lane, self.all))

    def lane(self, storage):
        storage.store("entries", ""), storage.timers("timers", "")
        return Lane()

    def of(self, key):
        return self.all[lanes_of([key], len(self.all))[0]]

    def fit(self):
        for storage in self.all:
            storage.measure()
            storage.fit()

    def save(self):
        saved = [storage.save(lane.save()) for storage, lane in zip(self.all, self.lanes, strict=True)]
        new = {name: page for storage in self.all for name, page in storage.pages.take_unsent().items()}
        self.pages = {name: (self.pages | new)[name] for lane in saved for name in lane.pages}
        return saved, sum(map(len, new.values())) + sum(len(lane.state) for lane in saved)

    def resume(self, count):
        saved, _ = self.save()
        self.start(count)
        for storage, own in zip(self.all, self.lanes, strict=True):
            inherited = [lane for lane in saved if overlap(lane.groups, storage.groups)]
            for name in storage.missing(inherited):
                storage.pages.file.write(name, self.pages[name])
            storage.restore(inherited, "", own.restore)


@pytest.mark.parametrize("seed", SEEDS)
def test_stores_and_timers_agree_with_a_dict_and_a_sorted_list(seed):
    rng = random.Random(seed)
    lanes, entries, due, numbers = Lanes(2, rng.choice([3000, 20_000, math.inf])), {}, [], itertools.count()
    # The hashes of -1 and -2 are alike, and 1 and 1.0 are one key.
    keys = [-1, -2, 1.0, None, *range(300), *map(str, range(100)), *((n, "x") for n in range(100))]
    for now in range(60):
        batch = rng.choices(keys[: rng.choice([10, 600])], k=rng.randrange(150))
        for storage in lanes.all if rng.random() < 0.5 else ():
            storage.stores["entries"].prefetch(batch)
        for key in batch:
            own = lanes.of(key).stores["entries"]
            value = own[key]
            assert value == entries.get(key)
            if value is None:
                own[key], entries[key] = [now], [now]
            elif rng.random() < 0.3:
                del own[key], entries[key]
            else:
                value.append(now), entries[key].append(now)
            due.append((now + rng.randrange(-2, 40), next(numbers), key))
            lanes.of(key).queues["timers"].push(due[-1])
        assert min(storage.queues["timers"].first for storage in lanes.all) == min(due, default=[math.inf])[0]
        popped = [list(storage.queues["timers"].pop_due(now)) for storage in lanes.all]
        assert all(each == sorted(each) for each in popped)
        assert sorted(itertools.chain(*popped)) == sorted(timer for timer in due if timer[0] <= now)
        due = [timer for timer in due if timer[0] > now]
        lanes.fit()
        if (chance := rng.random()) < 0.1:
            lanes.resume(rng.choice([len(lanes.all), 1, 3, 5]))
        elif chance < 0.5:
            lanes.save()
    assert sum(len(storage.stores["entries"]) for storage in lanes.all) == len(entries)
    assert dict(item for storage in lanes.all for item in storage.stores["entries"].scan()) == entries


def fill(lanes, keys, value):
    for key in keys:
        own = lanes.of(key).stores["entries"]
        own[key] = value if own[key] is None else value + 1


@pytest.mark.parametrize("budget", [20_000, math.inf])
def test_a_snapshot_writes_what_has_changed_and_old_pages_go(budget, monkeypatch):
    monkeypatch.setattr(change_log, "PAGE_BYTES", 50_000)
    lanes, rng = Lanes(1, budget), random.Random(1)
    for first in range(0, 4000, 100):
        fill(lanes, range(first, first + 100), 1000)
        lanes.fit()
    whole_bytes, written = lanes.save()[1], []
    for _ in range(150):
        fill(lanes, rng.sample(range(4000), 50), 2000)
        lanes.fit()
        written.append(lanes.save()[1])

    assert sum(written) / len(written) < whole_bytes / 8
    assert sum(map(len, lanes.pages.values())) < 4 * whole_bytes


def test_memory_stays_near_the_budget_and_an_entry_that_every_batch_uses_stays_in_it():
    lanes = Lanes(1, 200_000)
    [storage] = lanes.all
    entries = storage.stores["entries"]
    entries["hot"] = hot = []
    for first in range(0, 6000, 100):
        assert entries["hot"] is hot
        fill(lanes, range(first, first + 100), 1000)
        lanes.fit()
        assert storage.memory < 1.3 * 200_000
    assert storage.disk > 0


def test_state_that_cannot_be_pickled_stays_in_memory():
    lanes = Lanes(1, 1000)
    entries = lanes.all[0].stores["entries"]
    for key in range(100):
        entries[key] = iter([key]) if key < 50 else (n for n in [key])
        lanes.fit()
    assert [next(entries[key]) for key in range(100)] == list(range(100))


def test_a_class_from_a_script_is_saved_once_and_its_namesake_takes_its_place():
    def define():
        return dataclasses.make_dataclass("Device", ["number"], frozen=True)

    lanes, earlier = Lanes(1, 2000), define()
    for number in range(200):
        fill(lanes, [earlier(number)], number)
        lanes.fit()
    [saved], size = lanes.save()
    later, storage = define(), Storage()
    entries = storage.store("entries", "")
    storage.timers("timers", "")
    for name in storage.missing([saved]):
        storage.pages.file.write(name, lanes.pages[name])
    storage.restore([saved], "another run", lambda lanes: None)

    assert size < 200 * len(dumps(earlier)) / 10
    assert [entries[later(number)] for number in range(200)] == list(range(200))


def test_the_file_of_pages_has_no_name_and_uses_its_gaps_again(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    file, rng, kept = PageFile(), random.Random(0), {}
    for number in range(2000):
        kept[str(number)] = rng.randbytes(rng.randrange(1, 100))
        file.write(str(number), kept[str(number)])
        if len(kept) > 20:
            file.remove(name := rng.choice(list(kept)))
            del kept[name]

    assert {name: file.read(name) for name in file.names()} == kept
    assert max(map(file.offset, kept)) < 4000
    assert list(tmp_path.iterdir()) == []


class OperatorLanes(Lanes):
    """They pause as often as they can, and spill at each pause. The label "replica" is a record's path."""

    def __init__(self, net, count, budget):
        [self.operator] = [stage.operator for stage in Plan(net).stages if stage.operator]
        self.turn = 0
        super().__init__(count, budget)

    def lane(self, storage):
        return self.operator.lane(Context(storage=storage, deadline=-1))

    def feed(self, records, ends=False):
        paths = [(record["replica"],) if "replica" in record else () for record in records]
        batch = Partition(len(records), list(range(len(records))), paths, records=list(map(dict, records)))
        return self.consume(self.operator.scatter(batch, len(self.all), Context(), to_all=ends), ends)

    def consume(self, parts, ends=False):
        self.turn += 1
        shares = [Emitted() for _ in parts]
        for (number, part), share in zip(parts.items(), shares, strict=True):
            self.all[number].measure()
            for _ in self.lanes[number].consume(part, Moment(self.turn, ends=ends), share):
                self.all[number].fit()
        self.fit()
        return [
            output | {"replica": path[0]} if path else output
            for path, output in zip(*gather(shares), strict=True)
        ]


def running_total(total, record):
    return (None if record["v"] == 0 else total + record["v"]), {"k": record["k"], "total": total}


NETS = [
    snet.fold("k", n=snet.count(), total=snet.sum("v"), all=snet.collect("v")),
    snet.fold("k", last=snet.aggregate(lambda total, v: v, None, of="v")),
    snet.window(snet.counted(3, 2), "k", mean=snet.mean("v")),
    snet.stateful(running_total, "k", 0),
    snet.stateful(running_total, "k", 0).split("j"),
    snet.sync("a", "b").star({"a", "b"}).split("k"),
    (snet.sync("a", "b") >> snet.stateful(lambda n, r: (n + 1, r | {"n": n}), "v", 0))
    .star({"a", "b"})
    .split("k"),
]


@pytest.mark.parametrize("net", NETS, ids=repr)
@pytest.mark.parametrize("seed", SEEDS[:3] if len(SEEDS) == 8 else SEEDS)
def test_operators_give_the_same_with_a_tiny_budget_on_changing_lanes(net, seed):
    rng = random.Random(seed)
    records = [{"k": rng.randrange(200), "v": rng.randrange(9), rng.choice("ab"): n} for n in range(1500)]
    if type(net).__name__ == "Split":
        records = [r | {"replica": r["v"] % 3 if net.key == "j" else r["k"]} for r in records]
    driver, outputs = OperatorLanes(net, 2, rng.choice([2000, 20_000])), []
    for first in range(0, len(records), 50):
        outputs += driver.feed(records[first : first + 50])
        if rng.random() < 0.2:
            driver.resume(rng.choice([1, 2, 3, 5]))
    assert outputs + driver.feed([], ends=True) == whole(net, records)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_fold_of_tables_gives_the_same_from_disk_and_on_changing_lanes(seed):
    rng = random.Random(seed)
    fold = snet.fold("k", n=snet.count(), total=snet.sum("v"), all=snet.collect("v"))
    driver, records = OperatorLanes(fold, 2, rng.choice([2000, 1e6])), []
    for turn in range(30):
        scale = 0.5 if seed % 4 == 0 and turn > 20 else 1
        batch = [{"k": f"k{rng.randrange(900)}", "v": rng.randrange(9) * scale} for _ in range(200)]
        records += batch
        if turn == 0 or rng.random() < 0.03:
            driver.feed(batch)
            continue
        table = Table({label: [record[label] for record in batch] for label in "kv"}, len(batch))
        driver.consume(folds.scatter(fold, table, len(driver.lanes)))
        if rng.random() < 0.2:
            driver.resume(rng.choice([1, 2, 3, 5]))
    assert driver.feed([], ends=True) == whole(fold, records)
