from xml.etree import ElementTree

import snet

SVG = "{http://www.w3.org/2000/svg}"


def words_in(net):
    image = ElementTree.fromstring(net._repr_svg_())
    assert {each.tag.removeprefix(SVG) for each in image.iter()} <= {"svg", "g", "rect", "path", "text"}
    return [text.text for text in image.iter(f"{SVG}text")]


def test_a_net_draws_its_steps_combinators_and_sinks():
    step = snet.map(dict, name="step")
    net = step.star("done").split("k") >> snet.branch(
        bool, step.feedback("more") >> snet.to("a"), snet.to("b")
    )

    assert sorted(words_in(net)) == sorted(
        [
            *("input", "for each k", "again until {done}", "map step", "bool?"),
            *("yes", "again while {more}", "map step", "a", "no", "b"),
        ]
    )


def test_names_stay_text():
    name = '</text><script>"&]]>\0\ud800'

    assert words_in(snet.map(dict, name=name)) == ["input", 'map </text><script>"&]]>  ', "output"]


def test_a_very_large_net_is_left_to_its_repr():
    assert snet.tee(*[snet.map(dict)] * 3000)._repr_svg_() is None


def test_a_step_whose_name_starts_with_its_kind_says_that_once():
    assert snet.dedupe("id", within="1h", time="at")._repr_svg_().count("dedupe") == 1
