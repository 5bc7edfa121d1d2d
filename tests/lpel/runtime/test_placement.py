from hwmodel import load_chip
from lpel.runtime.placement import Offer, Placement, cores_of


def fill(placement, grows=False, **cpus):
    gained = placement.fill({node: Offer(count) for node, count in cpus.items()}, grows=grows)
    return {node: cores_of(slots) for node, slots in gained.items()}


def test_islands_are_spread_whole_and_move_to_the_nodes_that_remain():
    placement = Placement(chip := load_chip("scc"))

    placed = fill(placement, a=4, b=4, c=4)
    placement.vacate("c")
    moved = fill(placement, a=4, b=4)

    islands = [{chip.tiles[chip.tile_of[core]].island for core in cores} for cores in placed.values()]
    assert (list(map(len, placed.values())), list(map(len, islands))) == ([16] * 3, [2] * 3)
    assert sorted(moved["a"] + moved["b"]) == sorted(placed["c"])


def test_a_core_of_the_host_waits_for_a_free_cpu():
    placement = Placement(load_chip(cluster_cpus=3))

    assert fill(placement, a=2, b=1) == {"a": [0, 2], "b": [1]}
    placement.vacate("b")
    assert fill(placement, a=2) == {}
    assert fill(placement, a=2, c=8) == {"c": [1]}


def test_a_growing_host_fills_its_vacant_cores_before_it_gets_more():
    placement = Placement(load_chip(cluster_cpus=2))
    fill(placement, a=1, b=1)
    placement.vacate("b")

    assert fill(placement, grows=True, a=1, c=3) == {"c": [1, 2, 3]}
    assert placement.chip.cores == 4
