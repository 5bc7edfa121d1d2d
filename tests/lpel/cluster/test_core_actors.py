"""When a core that Ray keeps starting is given up. A list stands for what Ray says of its restarts."""

from unittest import mock

import pytest

from lpel.cluster.actors import CoreActor
from lpel.cluster.caller import import_ray


@pytest.fixture
def verdicts(monkeypatch):
    """Takes pairs: how often the core has joined, and how often Ray has started it again."""
    import_ray()
    core, entry = CoreActor(mock.Mock()), {}
    monkeypatch.setattr("ray.is_initialized", lambda: True)
    monkeypatch.setattr("ray.wait", lambda futures, timeout: ([], futures))
    monkeypatch.setattr("ray._private.state.actors", lambda actor: entry)

    def look(joins, restarts):
        entry["NumRestarts"] = restarts
        return core.look(joins)

    return lambda *looks: [look(*each) for each in looks]


def test_a_core_that_dies_at_every_start_is_given_up(verdicts):
    *earlier, last = verdicts((7, 7), (7, 8), (7, 8), (7, 9), (7, 10))

    assert not any(earlier)
    assert "dies each time that Ray starts it" in last


def test_a_core_whose_ray_was_shut_down_is_given_up_at_once(verdicts, monkeypatch):
    monkeypatch.setattr("ray.is_initialized", lambda: False)

    assert verdicts((1, 0)) == ["the Ray that ran its cores has been shut down"]


@pytest.mark.parametrize(
    "looks",
    [[(1, 1)] * 50, [(n // 3, n) for n in range(50)], [(1, 1), *[(1, 9)] * 5]],
    ids=["slow to start", "joins in between", "the owner hears late"],
)
def test_any_other_is_waited_for(verdicts, looks):
    assert not any(verdicts(*looks))
