import pytest

import lpel
import snet


def test_it_keeps_orders_and_renames():
    [record] = lpel.stream(
        snet.select("c", "a", a2="a", new="<b>"), [{"a": 1, "<b>": 2, "c": 3, "d": 4}], inline=True
    )
    assert list(record.items()) == [("c", 3), ("a", 1), ("a2", 1), ("new", 2)]


def test_a_missing_label_is_named():
    with pytest.raises(snet.MissingLabel, match="select 'a, b=old' needs 'old'"):
        lpel.run(snet.select("a", b="old"), [{"a": 1}], inline=True)


def test_a_parallel_routes_by_its_labels():
    net = snet.select(name="user") | snet.select(name="shop")
    assert list(lpel.stream(net, [{"shop": 1}, {"user": 2}], inline=True)) == [{"name": 1}, {"name": 2}]


@pytest.mark.parametrize("make", [snet.select, lambda: snet.select("a", a="b"), lambda: snet.select(a=len)])
def test_wrong_arguments_are_refused_at_once(make):
    with pytest.raises(snet.ProgramError, match=r"snet\.select needs"):
        make()
