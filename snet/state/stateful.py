"""A user's function with a state for each key."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, islice
from operator import itemgetter
from typing import Any

from snet.engine.codegen import Code, Path
from snet.engine.keyed import Emitted, Partition, in_strides
from snet.engine.lazy_records import lent
from snet.engine.machine import Context, Machine
from snet.engine.storage.store import Store
from snet.model.errors import Error, ProgramError, Refusal, brief
from snet.model.keys import key_failure, key_function, keyed_name
from snet.model.labels import Labels, labels_read
from snet.model.net import Key, Net, Step, checked_key
from snet.model.patterns import IMMUTABLE, Record, name_of
from snet.model.units import Duration
from snet.model.zoned import pinned
from snet.state.aggregates import maker_of
from snet.state.expiring import Expiring
from snet.state.timed import Timing
from snet.state.times import Time, span
from snet.steps.box import each_record, require_function

Update = Callable[[Any, Record], tuple[Any, Any]]

_MAX_LISTED = 16_384


class Stateful(Step):
    """State that never expires needs no clock, so this is a plain step and can stand inside a loop."""

    kind = "stateful"
    has_state = True

    def __init__(self, function: Update, key: Key | None, initial: Any, name: str) -> None:
        self.function = function
        self.key = key
        self.name = name
        self._initial = maker_of(initial)

    def update(self, state: Any, record: Record) -> tuple[Any, Iterable[Record]]:
        """The next state and the outputs. None stands for a key that has no state.

        The outputs are a list, unless they are too many to hold. Then drawing them may change the state.
        """
        return state_and_outputs(self.function(self._initial() if state is None else state, record), record)

    def needed_labels(self, later: Labels) -> Labels:
        return labels_read(self.key) | labels_read(self.function, 1)

    def write(self, code: Code) -> None:
        apply = code.once(lambda: self._build(code.machine, code.node))
        code.attempt(f"result = {code.bind(apply)}(path, r)")
        code.follow("result")

    def store(self, machine: Machine, node: int) -> Store:
        return machine.store(node, "states", itemgetter(0))

    def _build(self, machine: Machine, node: int) -> Callable[[Path, Record], Any]:
        store, context = self.store(machine, node), machine.context
        recent, key_of, update = store.recent, key_function(self.key), self.update
        # In a loop, an output may come back to this key before the next one is drawn.
        is_alone = len(machine.graph.nodes) == 2 and not machine.within

        def apply(path: Path, record: Record) -> Any:
            key = key_of(record)
            slot = store.latest = (path, key) if path else key
            if (state := recent(slot)) is None:
                if type(key) is not str:
                    slot = (path, pinned(key)) if path else pinned(key)
                state = store[slot]
            state, outputs = update(state, record)
            if type(outputs) is not list and not is_alone:
                outputs = list(outputs)
            if state is None:
                store.pop(slot, None)
            else:
                store[slot] = state
            if type(outputs) is not list:
                return self.draw(outputs, record, context, store, slot, state)
            return outputs[0] if len(outputs) == 1 else outputs or None

        return apply

    def draw(
        self, outputs: Iterable[Record], record: Record, context: Context, store: Store, slot: Any, state: Any
    ) -> Iterator[Record]:
        """Outputs that are too many to hold, one by one."""
        try:
            yield from outputs
        except (Exception, SystemExit) as error:
            context.reject(self.failure(record, error))
        # The state may have gone to disk while it was still being changed.
        if store[slot] is not None:
            store[slot] = state

    def consume(self, part: Partition, store: Store, context: Context, emitted: Emitted) -> Iterator[None]:
        """What `write` does, for a whole part outside any split. The usual record costs no call of ours."""
        function, initial, recent = self.function, self._initial, store.recent
        ranks, records = emitted.ranks, emitted.records
        inputs = lent(part.records) if labels_read(function, 1).is_finite else part.records
        rows = zip(part.positions, part.keys, inputs, strict=True)
        for stride in in_strides(rows, len(part.keys), context.clock):
            elsewhere = store.elsewhere
            for position, key, record in stride:
                try:
                    if (state := recent(key)) is None and (
                        key not in elsewhere or (state := store[key]) is None
                    ):
                        state = initial()
                    result = function(state, record)
                    if type(result) is tuple and len(result) == 2 and result[0] is not None:
                        state, output = result
                        if type(output) is dict:
                            is_plain = type(state) in IMMUTABLE
                            records.append(output.copy() if is_plain else _detached(output, record, state))
                            ranks.append(position)
                            store[key] = state
                            continue
                        if output is None:
                            store[key] = state
                            continue
                    state, outputs = state_and_outputs(result, record)
                except (Exception, SystemExit) as error:
                    context.reject(self.failure(record.copy(), error))
                    continue
                if state is None:
                    store.pop(key, None)
                else:
                    store[key] = state
                if type(outputs) is not list:
                    outputs = self.draw(outputs, record.copy(), context, store, key, state)
                for output in outputs:
                    ranks.append(position)
                    records.append(output)
                    if context.clock() > context.deadline:
                        yield from _pause(emitted)
                        elsewhere = store.elsewhere
            store.latest = key
            if context.clock() > context.deadline:
                yield from _pause(emitted)
        emitted.paths += [()] * (len(ranks) - len(emitted.paths))

    def failure(self, record: Any, error: BaseException) -> Error:
        return key_failure(self, self.key, record) or super().failure(record, error)


def _pause(emitted: Emitted) -> Iterator[None]:
    emitted.paths += [()] * (len(emitted.ranks) - len(emitted.paths))
    yield


def state_and_outputs(result: Any, record: Record) -> tuple[Any, Iterable[Record]]:
    """Of what a user's function returned for `record`."""
    if not isinstance(result, tuple) or len(result) != 2:
        raise Refusal(f"must return a pair (state, output), not {brief(result)}.")
    state, output = result
    if output is None:
        return state, []
    if type(output) is dict:
        return state, [_detached(output, record, state)]
    rest = each_record(output)
    outputs = [_detached(each, record, state) for each in islice(rest, _MAX_LISTED)]
    if len(outputs) < _MAX_LISTED:
        return state, outputs
    return state, chain(outputs, (_detached(each, record, state) for each in rest))


def _detached(output: Record, record: Record, state: Any) -> Record:
    """A copy that shares nothing with the state, which may change again before the output has left."""
    if type(state) in IMMUTABLE or IMMUTABLE.issuperset(map(type, output.values())):
        return output.copy()
    # What only passes through may be a large array. If the record itself is returned, that cannot be told.
    passing = {} if output is record else record
    return {
        label: value
        if type(value) in IMMUTABLE or (value is passing.get(label) and value is not state)
        else copy.deepcopy(value)
        for label, value in output.items()
    }


def stateful(
    function: Update,
    key: Key | None = None,
    initial: Any = None,
    *,
    ttl: Duration | None = None,
    time: Time | None = None,
    time_unit: str | None = None,
    lateness: Duration | None = None,
    idle: Duration | None = None,
    max_jump: Duration | None = None,
    sources: Sequence[str] | None = None,
    name: str | None = None,
) -> Net:
    """Call `function(state, record)` with the state of the record's key; it returns `(state, output)`.

    The output replaces the record: it is a record, None, or several records. A key starts from a copy of
    `initial`, or from `initial()` if that is a function, and a state of None forgets the key. With `ttl`, a
    key is also forgotten that long after its last record, by `time`, with the options of `snet.window`.
    Unless you give `lateness`, an input that ends is then taken in the order of its times.
    """
    require_function(function, "snet.stateful")
    key = None if key is None else checked_key(key)
    step = Stateful(function, key, initial, name or keyed_name(name_of(function), key))
    if ttl is not None:
        timing = Timing(time, time_unit, lateness, None, idle, max_jump, sources)
        return Expiring(step, span(ttl, "ttl"), timing)
    if time is not None:
        raise ProgramError(f"{step.title} has a time= but no ttl= to measure by it")
    return step
