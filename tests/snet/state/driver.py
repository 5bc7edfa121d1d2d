"""Drives an operator as the runtime does, but with every freedom that the runtime has chosen at random."""

import itertools
import math
import pickle
import random

import cloudpickle

from snet.engine.keyed import Emitted, Moment, Partition, SlicedPart, gather
from snet.engine.machine import Context
from snet.engine.storage.storage import Storage
from snet.model.keys import groups_of_lane, overlap
from snet.planner.event_time import use_input
from snet.planner.plan import Plan
from snet.state.partitions import Input, Partitions
from snet.state.timed import Timed
from snet.state.watermark import Arrival, Watermark


class Driver:
    """Records with the label "bypass" go past the operator. Those with "replica" are inside a split."""

    def __init__(self, net, lanes=2, *, hurried=False, sources=(), live=False, paced=False, **context):
        plan = Plan(net)
        use_input(plan, Input(sources, live, paced))
        [operator] = [stage.operator for stage in plan.stages if stage.operator]
        self.operator = cloudpickle.loads(cloudpickle.dumps(operator))
        self._context = context | {"deadline": -1 if hurried else float("inf")}
        self.lanes = self._new_lanes(lanes)
        self.watermark = Watermark(operator.rules) if isinstance(operator, Timed) else None
        self.now = self._heard = 1000.0
        # Merged sources have a backlog until a test says otherwise.
        self.partitions = Partitions(tuple((source, "") for source in sources or [""]))
        self._items = 0
        self._pages = {}
        self._turns = itertools.count()

    @property
    def late(self):
        return sum(context.late for _, context in self.lanes)

    @property
    def stores(self):
        return [store for _, context in self.lanes for store in context.storage.stores.values()]

    @property
    def alarm(self):
        due = min((lane.due for lane, _ in self.lanes if lane.due is not None), default=math.inf)
        return None if (alarm := self.watermark.alarm(due, self.partitions)) == math.inf else alarm

    def _new_lanes(self, count):
        storages = [Storage(groups_of_lane(lane, count), is_saved=True) for lane in range(count)]
        contexts = [Context(storage=storage, **self._context) for storage in storages]
        return [(self.operator.lane(context), context) for context in contexts]

    def snapshot(self):
        """Each lane as it is saved, and all pages."""
        saved = [context.storage.save(lane.save()) for lane, context in self.lanes]
        for lane, (_, context) in zip(saved, self.lanes, strict=True):
            lane.late = context.late
            self._pages |= context.storage.pages.unsent
        return saved, {name: self._pages[name] for lane in saved for name in lane.pages}

    def resume(self, lanes=None):
        """Go on from a snapshot, on new lanes."""
        saved, self._pages = self.snapshot()
        self.lanes = self._new_lanes(lanes or len(self.lanes))
        self.lanes[0][1].late = sum(lane.late for lane in saved)
        for lane, context in self.lanes:
            inherited = [each for each in saved if overlap(each.groups, context.storage.groups)]
            for name in context.storage.missing(inherited):
                context.storage.pages.file.write(name, self._pages[name])
            context.storage.restore(inherited, "", lane.restore)

    def feed(self, records, *, reading=None, backlog=(), silence=None, table=None, lazy=(), **moment):
        """`reading` and `backlog` name merged sources, or else partitions.

        `table` has the same records, and so have the `lazy` slices.
        """
        if records:
            self._heard, self._items = self.now, self._items + len(records)
        if reading is not None:
            name = (lambda each: (each, "")) if self.operator.rules.merged else (lambda each: ("", each))
            self.partitions = Partitions(tuple(map(name, reading)), tuple(map(name, backlog)))
        moment = Moment(next(self._turns), **moment)
        batch, bypassing = Partition(len(records)), Emitted()
        for position, record in enumerate(records):
            if "bypass" in record:
                bypassing.add(self.operator.rank(position), (), record)
            else:
                batch.positions.append(position)
                batch.paths.append((record["replica"],) if "replica" in record else ())
                batch.records.append(dict(record))
        to_all = moment.ends or silence is not None
        lanes, context = len(self.lanes), self.lanes[0][1]
        parts = table and self.operator.scatter_table(table, lanes)
        if lazy:
            befores = itertools.accumulate(map(len, lazy), initial=0)
            slices = map(Partition.of_slice, lazy, befores)
            parts = self.operator.parts_of_slices(
                [self.operator.scatter_slice(s, lanes, context) for s in slices]
            )
        parts = parts or self.operator.scatter_sound(batch, lanes, context, to_all=to_all)
        if self.watermark and parts:
            arrival = Arrival(moment.turn, self.now, self.partitions, self._items)
            moment.marks = self.watermark.advance(parts.timeline, arrival)
            if silence is not None:
                self.watermark.tick(moment.marks, arrival, silence, math.inf)
            for number, (lane, _) in enumerate(self.lanes):
                if lane.due is None or lane.due <= self.watermark.mark:
                    parts.setdefault(number, None)
        shares = [bypassing] if bypassing.records else []
        for number, part in parts.items():
            shares.append(Emitted())
            lane = self.lanes[number][0]
            consume = lane.consume_slices if type(part) is SlicedPart else lane.consume
            list(consume(pickle.loads(pickle.dumps(part)), moment, shares[-1]))
        paths, outputs = gather(shares)
        return [
            output | {"replica": path[0]} if path else output
            for path, output in zip(paths, outputs, strict=True)
        ]

    def wait(self, seconds):
        """Let the source be silent, and return what the alarms bring."""
        until, outputs = self.now + seconds, []
        while self.alarm is not None and self.alarm <= until:
            self.now = max(self.now + 0.001, self.alarm)
            outputs += self.feed([], silence=self.now - self._heard)
        self.now = until
        return outputs

    def end(self, records=()):
        return self.feed(records, ends=True)


def whole(net, records, **context):
    """The outputs of one batch on one lane."""
    return Driver(net, 1, **context).end(records)


def shuffled_run(net, records, seed, **context):
    """The outputs and the count of late records, with random cuts, lanes, pauses and snapshots."""
    rng = random.Random(seed)
    driver = Driver(net, rng.choice([1, 2, 3, 7]), hurried=rng.random() < 0.3, **context)
    outputs, done, most = [], 0, rng.choice([2, 20, 200])
    while (cut := done + rng.randrange(most)) <= len(records):
        outputs += driver.feed(records[done:cut])
        driver.now += rng.random() * 10
        done = cut
        if rng.random() < most / 400:
            driver.resume()
    outputs += driver.end(records[done:])
    return outputs, driver.late


def readings(seed, count=300, disorder=0):
    """Records whose whole-number times rise, but for up to `disorder`."""
    rng = random.Random(seed)
    keys = rng.choice([1, 3, 12])
    clock = itertools.accumulate(rng.choice([0, 1, 1, 2, 3, 11]) for _ in range(count))
    return [
        {
            "n": n,
            "k": f"key{rng.randrange(keys)}",
            "t": now - 50 - rng.randint(0, disorder),
            "v": rng.choice([None, rng.randint(-99, 99), rng.randint(-99, 99) / 4]),
            "source": rng.choice("ab"),
        }
        for n, now in enumerate(clock)
    ]
