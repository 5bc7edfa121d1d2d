"""Which GPUs a cluster keeps reserved: the real scheduler, relays' books and cores' choice, without Ray."""

import os
from collections import deque
from unittest import mock

import pytest

from lpel.cluster.node_gpus import NodeGpus
from lpel.runtime.visible_gpus import VisibleGpus
from lpel.scheduler import Scheduler
from lpel.wire import messages as m
from lpel.wire.pickled import Pickled
from snet.model.allotment import Allotment


class Pool:
    """As `ReservedGpus`. Like Ray, it grants the lowest that are free."""

    def __init__(self, names):
        self.names, self.free = [], set(names)

    def exist(self):
        return True

    def take(self, most):
        while self.free and (most := most - 1) >= 0:
            self.names.append(min(self.free))
            self.free.remove(self.names[-1])

    def keep_only(self, names):
        self.free |= set(self.names) - names
        self.names = [name for name in self.names if name in names]


class Cluster:
    """Three nodes, each with two cores and two GPUs."""

    def __init__(self):
        self.pools = [Pool(names) for names in ("ab", "cd", "ef")]
        self._relays = [NodeGpus(pool) for pool in self.pools]
        self._scheduler, self._cores = Scheduler(6), {}
        # By core: the GPUs on which it has built a box.
        self.built, self.errors = {}, []
        for core in range(6):
            self.join(core)

    @property
    def reserved(self):
        return sorted(name for pool in self.pools for name in pool.names)

    def join(self, core):
        self._cores[core] = VisibleGpus(core)
        self._relays[core // 2].join(core)
        self.step(m.CoreJoined(core, core // 2 + 1))

    def lose(self, core):
        self.built.pop(core, None)
        self.step(m.CoreLost(core))

    def submit(self, job, **options):
        shape = m.StageShape("model", successors=(1,), allotment=Allotment(**options))
        self.step(m.Submit(job, "test", Pickled(), [shape]))

    def step(self, event):
        orders = deque(self._scheduler.step(event, 0.0))
        while orders:
            match order := orders.popleft():
                case m.Load():
                    orders += self._scheduler.step(self._load(order), 0.0)
                case m.SpareGpus(core=core, job=job):
                    self._relays[core // 2].withdraw(job, core)
                case m.Drop(core=core, job=job):
                    self._relays[core // 2].withdraw(job)
                case m.Accounted(error=error) if error:
                    self.errors.append(str(error.open()))

    def _load(self, load):
        self._relays[load.core // 2].give(load)
        with mock.patch.dict(os.environ):
            gpus = self._cores[load.core].show(load.gpus, load.given_gpus)
        if load.hosted:
            self.built[load.core] = gpus.split()[-1].split(",")
            assert set(self.built[load.core]) <= set(self.reserved)
        return m.Loaded(load.core, load.job, gpus=gpus)


@pytest.mark.parametrize(
    ("options", "copies", "gpus"),
    [
        ({"gpus": 1, "instances": 1}, 1, 1),
        ({"gpus": 1, "instances": 3}, 3, 3),
        ({"gpus": 0.5, "instances": 2}, 2, 1),
        ({"gpus": 2, "instances": 2}, 2, 4),
        ({"gpus": 1}, 6, 6),
    ],
)
def test_only_the_gpus_that_have_a_copy_stay_reserved(options, copies, gpus):
    cluster = Cluster()

    cluster.submit(1, **options)

    assert (len(cluster.built), len(cluster.reserved)) == (copies, gpus)
    assert set(cluster.reserved) == {name for names in cluster.built.values() for name in names}


def test_a_lost_copy_moves_to_a_gpu_that_is_still_free():
    cluster = Cluster()
    cluster.submit(1, gpus=1, instances=1)
    cluster.pools[0].free.clear()

    for core in (4, 5):
        cluster.lose(core)

    assert (list(cluster.built.values()), cluster.errors) == ([["c"]], [])
    assert [pool.names for pool in cluster.pools[:2]] == [[], ["c"]]


def test_a_core_that_replaces_a_host_leaves_no_gpu_reserved_in_vain():
    cluster = Cluster()
    cluster.submit(1, gpus=1, instances=1)

    for _ in range(4):
        [host] = cluster.built
        cluster.lose(host)
        cluster.join(host)

        assert [cluster.reserved] == list(cluster.built.values())


def test_a_later_job_gets_back_the_very_gpus_that_its_cores_were_shown():
    cluster = Cluster()
    cluster.submit(1, gpus=1, instances=2)
    cluster.step(m.Cancel(1))
    cluster.pools[0].free.remove("a")

    cluster.submit(2, gpus=1)

    assert cluster.built == {core: [name] for core, name in enumerate("abcdef") if core}
    assert cluster.reserved == list("bcdef")


def test_a_job_that_cannot_have_its_gpus_fails_and_holds_none():
    cluster = Cluster()

    cluster.submit(1, gpus=3)

    assert (cluster.reserved, "needs a machine with 3 GPUs" in cluster.errors[0]) == ([], True)
