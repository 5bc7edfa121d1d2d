import pytest

import lpel
import snet
from snet.engine.machine import Context, Machine
from snet.planner.wiring import wire

FOLD = "([| {<sum>}, {<x>} |] .. ({bypass} | add)) * {<done>}"
ADD = "net add connect [{<sum>, <x>} -> if <x> then {<sum=sum+x>} else {<done=sum>}];"


def test_a_join_has_all_of_the_first_slot_and_only_the_named_labels_of_the_others(run):
    first, second = {"a": 1, "b": "loses", "kept": 1}, {"b": 2, "c": 3, "lost": 2}

    for records in ([first, second], [second, first]):
        assert run("[| {a}, {b, c} |]", records) == [{"a": 1, "b": 2, "c": 3, "kept": 1}]


def test_overflow_and_strangers_pass_and_a_cell_fires_once(run):
    records = [{"a": 1}, {"a": 2}, {"c": 3}, {"b": 4}, {"a": 5}, {"b": 6}]

    assert run("[| {a}, {b} |]", records) == [{"a": 2}, {"c": 3}, {"a": 1, "b": 4}, {"a": 5}, {"b": 6}]


def test_one_record_fills_every_empty_slot_that_it_matches(run):
    assert run("[| {a}, {b}, {c} |]", [{"b": 1, "c": 2, "d": 3}, {"a": 0}]) == [{"a": 0, "b": 1, "c": 2}]


def test_a_later_slot_keeps_its_binding_tags(run):
    assert run("[| {a}, {b, <#t>} |]", [{"a": 1}, {"b": 2, "<#t>": 3}]) == [{"a": 1, "b": 2, "<#t>": 3}]


def test_a_guard_decides_whether_a_slot_is_filled(run):
    outputs = run("[| {a}, {<n>} if <n > 0> |]", [{"a": 1}, {"<n>": 0}, {"<n>": 1}])

    assert outputs == [{"<n>": 0}, {"a": 1, "<n>": 1}]


def test_a_starred_cell_pairs_records_in_order(run):
    records = [*({"a": n} for n in range(100)), {"a": "x", "b": "y"}, *({"b": n} for n in range(100))]

    outputs = run("[| {a}, {b} |] * {a, b}", records)

    assert outputs == [{"a": "x", "b": "y"}, *({"a": n, "b": n} for n in range(100))]


@pytest.mark.parametrize("records", [[{"z": 1}], [{"a": 1}, {"b": 2}]])
def test_a_record_that_a_starred_cell_can_never_release_is_an_error(run, records):
    with pytest.raises(snet.BoxError, match="for ever"):
        run("[| {a}, {b} |] * {c}", records)


def test_each_use_of_a_name_has_its_own_cells(run):
    records = [{"a": 1}, {"a": 2}, {"a": 3}]

    assert run("pair .. pair", records, "net pair connect [| {a}, {b} |];") == [{"a": 3}]


class Counted:
    """Runs a net on one machine, and counts the steps that it takes and the state that is left."""

    def __init__(self, net, records):
        self.steps, self.outputs = 0, []
        context = Context(charge=self._count)
        graph = wire(net, enclosed=True)
        Machine(graph, context).run([(graph.entry, (), iter(records))], self.outputs, [])
        self.entries = sum(len(store) for store in context.storage.stores.values())
        self.held = sum(store.held() for store in context.storage.stores.values())

    def _count(self, step, record):
        self.steps += 1


def test_a_starred_cell_takes_one_step_a_record_and_keeps_nothing_spent(load):
    records = [{label: n} for label in "ab" for n in range(20_000)]

    counted = Counted(load("[| {a}, {b} |] * {a, b}"), records)

    assert (len(counted.outputs), counted.steps, counted.entries) == (20_000, 40_000, 0)


def test_a_split_keeps_only_the_replicas_that_hold_a_record(load):
    records = [{label: n, "<k>": n} for label in "ab" for n in range(20_000)]

    counted = Counted(load("[| {a}, {b} |] * {a, b} ! <k>"), records[:-3])

    assert (len(counted.outputs), counted.entries, counted.held) == (19_997, 3, 3)


@pytest.mark.parametrize("bypass", ["[]", "[{} -> {}]", "[{<x>} -> {<x>}] | [{<sum>} -> {<sum>}]"])
@pytest.mark.parametrize("state_first", [True, False])
def test_a_fold_jumps_over_its_spent_replicas_and_frees_them(load, bypass, state_first):
    pieces = [{"<x>": x} for x in range(5000, -1, -1)]
    records = [{"<sum>": 0}, *pieces] if state_first else [*pieces, {"<sum>": 0}]

    counted = Counted(load(FOLD.replace("{bypass}", bypass), ADD), records)

    assert counted.outputs == [{"<done>": 5000 * 5001 // 2}]
    assert counted.steps <= 4 * len(records)
    assert counted.entries <= 3


def test_a_fold_does_not_jump_over_replicas_that_change_the_record(run):
    records = [{"<sum>": 0}, {"<x>": 10}, {"<x>": 10}, {"<x>": -2}]

    outputs = run(FOLD.replace("{bypass}", "[{<x>} -> {<x=x+1>}] | []"), records, ADD)

    assert outputs == [{"<done>": 21}]


@pytest.mark.parametrize("body", ["down", "[| {a}, {b} |] .. down"])
def test_a_star_unfolds_100_000_deep(run, body):
    down = "net down connect [{<n>} -> {<n=n-1>}];"

    assert run(f"({body}) * {{<n>}} if <n == 0>", [{"<n>": 100_000}], down) == [{"<n>": 0}]


def test_records_left_in_cells_are_reported_and_not_emitted(load):
    with lpel.launch(inline=True) as session:
        job = session.submit(load("[| {a}, {b} |] * {a, b}"), [{"a": 1}, {"a": 2}, {"a": 3}, {"b": 4}])

        assert list(job) == [{"a": 1, "b": 4}]
        assert list(job.report().records_held.values()) == [2]


def test_a_cell_past_the_state_limit_is_named(load):
    records = ({"a": str(n) * 100} for n in range(1_000_000))

    with pytest.raises(snet.StateLimit, match=r"\[\| \{a\}, \{b\} \|\]"):
        list(lpel.stream(load("[| {a}, {b} |] * {a, b}"), records, inline=True, state_limit="1MB"))
