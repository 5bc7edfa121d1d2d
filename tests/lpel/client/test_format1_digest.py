"""An unchanged program has the digest that release 0.1.0 gave it, and so resumes from its checkpoints."""

import json
import runpy
import sys
from pathlib import Path

import pytest

from lpel.client.format1.digest import code_of, source_of
from snet.planner.plan import Plan

FOLDER = Path(__file__).with_name("format1-digests")
RELEASED = json.loads((FOLDER / "digests.json").read_text())
PROGRAMS = runpy.run_path(str(FOLDER / "programs.py"))


def digests():
    return {name: code_of(Plan(net)) for name, net in PROGRAMS["nets"](FOLDER / "program.snet").items()}


def test_every_kind_of_step_has_its_released_digest():
    # Some digests hold bytecode, or text of Python's own library, so they stay the same only on that version.
    same = RELEASED["nets"].keys() - (
        set() if sys.version_info[:2] == (3, 11) else RELEASED["of Python 3.11"]
    )
    now = digests()

    assert [name for name in same if now[name] != RELEASED["nets"][name]] == []


def test_sources_have_their_released_digests():
    assert {name: source_of(each) for name, each in PROGRAMS["sources"]().items()} == RELEASED["sources"]


@pytest.mark.parametrize("name", ["box", "async", "routers", "stateful", "join by functions", "fold of own"])
def test_an_edit_that_the_release_refused_is_still_refused(monkeypatch, name):
    monkeypatch.setitem(PROGRAMS["first"].__globals__, "second", lambda x: 0)

    assert digests()[name] != RELEASED["nets"][name]
