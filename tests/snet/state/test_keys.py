import dataclasses
import datetime as dt
import enum
import ipaddress
import os
import pickle
import re
import subprocess
import sys
import uuid
from decimal import Decimal
from fractions import Fraction
from pathlib import Path, PureWindowsPath
from zoneinfo import ZoneInfo

import attrs
import msgspec
import numpy as np
import pytest
from packaging.version import Version

import lpel
import snet
from snet.model.keys import GROUPS, are_in, groups_of_lane, lanes_of

BERLIN = ZoneInfo("Europe/Berlin")


class Caseless:
    def __init__(self, text):
        self.text = text

    def __eq__(self, other):
        return self.text.lower() == other.text.lower()

    def __hash__(self):
        return hash((Caseless, None, self.text.lower()))


class Caching(Caseless):
    _hash = None

    def __hash__(self):
        if self._hash is None:
            self._hash = hash(self.text.lower()) ^ hash(None)
        return self._hash


class CaselessText(str):
    def __eq__(self, other):
        return self.lower() == other.lower()

    def __hash__(self):
        return hash(self.lower())


class Salted(Caseless):
    def __init__(self, text):
        self.text, self.code = text, hash(text.lower())

    def __hash__(self):
        return self.code


@dataclasses.dataclass(frozen=True)
class Frozen:
    name: str
    note: int = dataclasses.field(compare=False, default=0)


@attrs.frozen
class Attributed:
    name: str


class Packed(msgspec.Struct, frozen=True):
    name: str


Colour = enum.Enum("Colour", [f"c{n}" for n in range(60)])

KINDS = [
    lambda n: n * 1000,
    lambda n: n << 32,
    lambda n: n / 4,
    lambda n: f"k{n}",
    lambda n: b"%d" % n,
    lambda n: (None, f"k{n}"),
    lambda n: frozenset({f"k{n}", None}),
    lambda n: Path(f"/logs/{n}.txt"),
    lambda n: dt.time(1, n),
    lambda n: dt.date(2020, 1, 1) + dt.timedelta(n),
    lambda n: dt.datetime(2020, 1, 1, 1, n, tzinfo=BERLIN),
    lambda n: uuid.UUID(int=n),
    lambda n: ipaddress.ip_address(f"10.0.0.{n}"),
    lambda n: ipaddress.ip_network(f"10.0.{n}.0/24"),
    lambda n: range(n, 100),
    lambda n: re.compile(f"k{n}"),
    lambda n: Version(f"1.{n}"),
    lambda n: Colour[f"c{n}"],
    lambda n: np.datetime64("2020-01-01") + n,
    *(lambda n, kind=kind: kind(f"k{n}") for kind in (Caseless, Caching, CaselessText)),
    *(lambda n, kind=kind: kind(f"k{n}") for kind in (Frozen, Attributed, Packed)),
]


def groups():
    keys = [*(kind(n) for kind in KINDS for n in range(5)), Salted("a"), Salted("b")]
    list(map(hash, keys))
    return lanes_of(pickle.loads(pickle.dumps(keys)), GROUPS)


@pytest.mark.parametrize("kind", KINDS, ids=lambda kind: type(kind(1)).__name__)
def test_keys_of_any_type_spread_over_lanes_and_keep_their_own_hash(kind):
    keys = [kind(n) for n in range(60)]
    assert set(lanes_of(keys, 4)) == {0, 1, 2, 3}
    assert list(map(hash, keys)) == [hash(kind(n)) for n in range(60)]


def test_every_process_gives_a_key_the_same_group():
    command = [sys.executable, "-c", "from tests.snet.state.test_keys import groups; print(groups())"]
    environment = os.environ | {"PYTHONHASHSEED": "7"}
    assert subprocess.check_output(command, env=environment, text=True).strip() == str(groups())


@pytest.mark.parametrize(
    "equals",
    [
        [1, 1.0, True, Decimal(1), Fraction(1), np.int8(1), np.float32(1), np.True_, 1 + 0j],
        ["k", np.str_("k"), enum.StrEnum("Text", ["k"]).k],
        [(1, "k"), (1.0, np.str_("k"))],
        [Caseless("a"), Caseless("A")],
        [CaselessText("a"), CaselessText("A")],
        [Frozen("a", 1), Frozen("a", 2)],
        [PureWindowsPath("A/b"), PureWindowsPath("a\\B")],
        [range(3, 3), range(0)],
        [dt.datetime(2020, 1, 1, 1, tzinfo=BERLIN), dt.datetime(2020, 1, 1, tzinfo=dt.UTC)],
        [dt.time(1, tzinfo=dt.timezone(dt.timedelta(hours=1))), dt.time(0, tzinfo=dt.UTC)],
    ],
    ids=lambda equals: type(equals[0]).__name__,
)
def test_equal_keys_have_one_group(equals):
    assert len({lanes_of([key], GROUPS)[0] for key in equals}) == 1


@pytest.mark.parametrize("lanes", [1, 2, 7, 48, 128])
def test_each_lane_has_the_range_of_groups_that_its_keys_are_in(lanes):
    keys = range(GROUPS)
    for lane in {0, lanes // 2, lanes - 1}:
        assert are_in(keys, groups_of_lane(lane, lanes)) == [home == lane for home in lanes_of(keys, lanes)]


# 01:30 to 03:00 on the clock, with 02:00 and 02:30 twice.
AUTUMN = [
    (dt.datetime(2024, 10, 26, 23, 30, tzinfo=dt.UTC) + dt.timedelta(minutes=30 * n)).astimezone(BERLIN)
    for n in range(6)
]


def exactly(times):
    return [(time.isoformat(), time.tzinfo) for time in times]


@pytest.mark.parametrize(
    "net",
    [
        snet.fold("at", n=snet.count()),
        snet.fold(("at", "site"), n=snet.count()),
        snet.fold("at", n=snet.aggregate(lambda n, record: n + 1, 0)),
        snet.window(snet.counted(3), "at", n=snet.count()),
        snet.stateful(lambda n, record: (n + 1, record | {"n": 3} if n == 2 else None), "at", 0),
        snet.stateful(lambda n, record: (n + 1, record | {"n": 3} if n == 2 else None), None, 0).split("at"),
    ],
    ids=repr,
)
def test_the_repeated_hour_of_autumn_makes_groups_of_its_own(anywhere, net):
    results = list(anywhere.submit(net, [{"at": at, "site": 1} for at in AUTUMN * 3]))
    assert exactly(result["at"] for result in results) == exactly(AUTUMN)
    assert [result["n"] for result in results] == [3] * 6


@pytest.mark.parametrize("step", [snet.fold, lambda **named: snet.window(snet.counted(9), **named)])
def test_min_and_max_order_zoned_times_as_instants(anywhere, step):
    net = step(least=snet.min("at"), most=snet.max("at"), latest=snet.max(("at", "n")))
    [result] = anywhere.submit(net, [{"at": AUTUMN[n], "n": n} for n in (2, 3)])
    assert exactly([result["least"], result["most"], result["latest"][0]]) == exactly(
        [*AUTUMN[2:4], AUTUMN[3]]
    )


def test_the_repeated_hour_survives_arrow_and_parquet(anywhere, tmp_path):
    @snet.box(columns="arrow")
    def copy(at):
        return {"copy": at}

    lpel.run(snet.map(dict), [{"at": at} for at in AUTUMN], lpel.write(tmp_path / "a.parquet"), inline=True)
    results = anywhere.submit(snet.fold("at", n=snet.count()), lpel.read(tmp_path / "a.parquet"))
    assert [result["at"].timestamp() for result in results] == [at.timestamp() for at in AUTUMN]
    results = anywhere.submit(copy >> snet.fold("copy", n=snet.count()), [{"at": at} for at in AUTUMN])
    assert [result["copy"].timestamp() for result in results] == [at.timestamp() for at in AUTUMN]
