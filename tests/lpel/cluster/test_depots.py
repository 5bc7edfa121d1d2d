"""Real depots, the real scheduler and real firings, with calls between nodes that are plain calls."""

import pickle
from types import SimpleNamespace
from unittest import mock

import pytest

from lpel.cluster import depot
from lpel.cluster.depot import Depot
from lpel.conductor.references import References
from lpel.errors import PayloadsLost
from lpel.wire import messages as m
from lpel.wire.reference import Reference
from tests.lpel.scheduler.simulation import Simulation
from tests.lpel.scheduler.test_any_schedule import SEEDS, case, with_ending

LARGE = bytes(depot.SMALL_BYTES)


def travelled(message):
    return pickle.loads(pickle.dumps(message))


class Network:
    def __init__(self, nodes=0):
        self.depots, self.references, self.calls, self.silent = {}, References(), [], set()
        self.last = 0
        for _ in range(nodes):
            self.add()

    def add(self, **options):
        node = self.last = self.last + 1
        self.depots[node] = Depot(node, self.call, **options)
        self.references.join(node)
        self.settle()
        return node

    def lose(self, *nodes):
        for node in nodes:
            self.depots.pop(node, None)
            self.references.lose(node)
        self.settle()

    def call(self, node, method, pickled, size):
        def answer(seconds):
            if node not in self.depots or node in self.silent:
                raise ConnectionError
            return getattr(self.depots[node], method)(pickled)

        self.calls.append((node, method))
        return answer

    def settle(self):
        while orders := self.references.take():
            for order in orders:
                for copied in self.depots[order.node].handle(order) if order.node in self.depots else ():
                    self.references.copied(copied)

    def scatter(self, node, parts):
        """What the conductor gets of a firing on this node, for lanes that are on the nodes 1, 2 and 3."""
        result = m.Result(0, [m.Piece(1, 1, [], parts)])
        self.depots[node].take_out(1, m.Route([1, 2, 3], 0, sink=3), result)
        self.references.adopt(result := travelled(result))
        return result.pieces[0].parts

    def fetch(self, node, payload):
        self.depots[node].fill_in(fire := travelled(m.Fire(0, 1, 0.0, 1, [payload], 0.0, 2)))
        return fire.payloads[0]


def test_a_part_crosses_once_to_its_lane_and_a_small_one_travels_with_the_result():
    network = Network(3)

    parts = network.scatter(1, {0: b"own" + LARGE, 1: b"other" + LARGE, 2: b"small"})

    assert (parts[0].holders, parts[1].holders, parts[2]) == ([1, 2], [1, 2], b"small")
    assert (network.fetch(1, parts[0]), network.fetch(2, parts[1])) == (b"own" + LARGE, b"other" + LARGE)
    assert network.calls == [(2, "store")]


def test_a_large_share_goes_in_several_calls_and_is_taken_whole_or_not_at_all(monkeypatch):
    monkeypatch.setattr(depot, "_PORTION_BYTES", len(LARGE))
    network, sent = Network(3), {0: b"own" + LARGE, 1: b"other" + LARGE}

    parts = network.scatter(1, sent.copy())

    assert {lane: network.fetch(2, part) for lane, part in parts.items()} == sent
    assert network.calls == [(2, "store")] * 2
    network.depots[2].store = mock.Mock(side_effect=[b"", ConnectionError])
    assert network.scatter(1, sent.copy()) == sent


def test_what_stays_on_the_node_of_the_conductor_needs_no_copy():
    network = Network()
    network.add(is_home=True)
    network.add()

    assert (network.scatter(1, {0: LARGE}), network.calls) == ({0: LARGE}, [])


def test_what_a_node_does_not_take_goes_to_the_conductor_and_that_node_is_left_alone():
    network = Network(3)
    network.silent.add(2)

    assert network.scatter(1, {1: LARGE}) == {1: LARGE}
    assert network.scatter(1, {1: LARGE})[1].holders == [1, 3]


def test_a_payload_outlasts_the_loss_of_one_node_after_another():
    network = Network(4)
    [part] = network.scatter(1, {1: LARGE}).values()

    for node in (1, 2, 3):
        network.lose(node)

    assert network.fetch(4, part) == LARGE


def test_the_loss_of_both_copies_is_told_from_holders_that_do_not_answer(monkeypatch):
    monkeypatch.setattr(depot, "_VERDICT_SECONDS", 0)
    network = Network(3)
    [part] = network.scatter(1, {1: LARGE}).values()

    network.silent = {1}
    assert network.fetch(3, part) == LARGE
    network.silent = {1, 2}
    with pytest.raises(ConnectionError):
        network.fetch(3, part)
    network.lose(1, 2)
    with pytest.raises(PayloadsLost, match="both copies"):
        network.fetch(3, part)


def test_a_firing_that_was_sent_before_its_holders_were_given_up_does_not_wait_for_them():
    network = Network(3)
    sent = travelled(*network.scatter(1, {1: LARGE}).values())

    network.lose(1, 2)
    with pytest.raises(PayloadsLost):
        network.fetch(3, sent)

    assert network.calls == [(2, "store")]


def test_a_node_whose_holders_are_silent_waits_to_hear_whether_they_are_lost(monkeypatch):
    network = Network(3)
    [part] = network.scatter(1, {1: LARGE}).values()
    network.silent = {1, 2}
    clock = SimpleNamespace(monotonic=lambda: 0.0, sleep=lambda seconds: network.lose(1, 2))
    monkeypatch.setattr(depot, "time", clock)

    with pytest.raises(PayloadsLost):
        network.fetch(3, part)


def test_depots_forget_what_the_conductor_has_let_go_of_and_all_of_a_job_that_has_ended():
    network = Network(2)
    kept = network.scatter(1, {1: LARGE})
    for _ in range(9):
        network.scatter(1, {1: bytes(1_000_000)})
    network.settle()
    assert [len(each) for each in network.depots.values()] == [1, 1]

    network.references.end(1)
    network.settle()

    assert [len(each) for each in network.depots.values()] == [0, 0]
    del kept


class OnNodes(Simulation):
    """Each core has a node, which dies with it and comes back empty."""

    def __init__(self, *arguments, **options):
        super().__init__(*arguments, **options)
        self.network, self.nodes, self.unsettled = Network(), {}, []
        self.submit.stays_on_nodes = True
        for core in self.workers:
            self.nodes[core] = self.network.add()
            self.scheduler.sites.join(core, self.nodes[core])

    def new_worker(self):
        worker = super().new_worker()
        fire_here = worker.fire

        def fire(fire):
            here = self.network.depots[self.nodes[fire.core]]
            here.fill_in(fire := travelled(fire))
            result, failed = fire_here(fire)
            if fire.route:
                here.take_out(fire.job, fire.route, result)
            return travelled(result), failed

        worker.fire = fire
        return worker

    def deliver(self, event, now):
        self.unsettled = [each for each in self.unsettled if each is not event]
        if isinstance(event, m.CoreJoined):
            event.node = self.nodes[event.core] = self.network.add()
        elif isinstance(event, m.CoreLost):
            self.network.lose(self.nodes[event.core])
        elif isinstance(event, m.Result):
            self.network.references.adopt(event)
        super().deliver(event, now)
        self.network.settle()

    def kill(self, core, unsent=0):
        if not self.unsettled:
            del self.workers[core], self.network.depots[self.nodes[core]]
            mailbox = self.mailboxes[core]
            mailbox[max(len(mailbox) - unsent, 0) :] = [m.CoreLost(core), m.CoreJoined(core)]
            self.unsettled = [message for waiting in self.mailboxes.values() for message in waiting]


@pytest.mark.parametrize("seed", SEEDS[::8])
def test_the_output_is_exact_whenever_nodes_die_one_at_a_time(seed, monkeypatch):
    monkeypatch.setattr(depot, "SMALL_BYTES", 1)
    rng, net, records, expected = case(seed)
    net, expected = with_ending(rng, net, expected)

    run = OnNodes(rng, net, records, death_rate=0.03, checkpoints=seed % 3 == 0, fuse=seed % 5 > 0).run()

    assert (run.error, run.outputs) == (None, expected)
    assert run.network.calls or run.scheduler.cores == 1
    for (snapshot, pages), _ in run.checkpoints:
        saved = [each for lanes in snapshot.states.values() for each in lanes.values()]
        assert Reference not in map(type, [*saved, *pages.values()])


@pytest.mark.parametrize("seed", SEEDS[::16])
def test_a_job_that_cannot_go_back_outlasts_any_number_of_nodes(seed, monkeypatch):
    monkeypatch.setattr(depot, "SMALL_BYTES", 1)
    rng, net, records, expected = case(seed)
    run = OnNodes(rng, net, records, death_rate=0.1)
    run.submit.stays_on_nodes = run.submission.can_go_back
    kill_one = run.kill

    def kill(core, unsent=0):
        run.unsettled = []
        kill_one(core, unsent)

    run.kill = kill

    assert (run.run().error, run.outputs) == (None, expected)
