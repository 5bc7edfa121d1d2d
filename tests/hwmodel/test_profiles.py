import pytest

from hwmodel import ChipError, Setting, chip_names, load_chip
from hwmodel.power import draw
from hwmodel.profile import usable_cpus

PROFILE = """\
format = 1
name = "duo"
constant_watts = 1

[kinds.small]
dynamic_watts = 2
points = [{ mhz = 500, volts = 0.8 }, { mhz = 1000, volts = 1.0 }]

[[islands]]
kind = "small"
tiles = [0, 1]
"""


def test_the_scc_has_the_papers_islands_of_four_tiles_of_two_cores():
    chip = load_chip("scc")
    assert [set(island.tiles) for island in chip.islands] == [
        {0, 1, 6, 7}, {2, 3, 8, 9}, {4, 5, 10, 11}, {12, 13, 18, 19}, {14, 15, 20, 21}, {16, 17, 22, 23},
    ]  # fmt: skip
    assert [list(tile.cores) for tile in chip.tiles] == [[2 * n, 2 * n + 1] for n in range(24)]
    assert chip.voltage_change_seconds == 0.010


@pytest.mark.parametrize(("name", "share"), [("scc", 1), ("scc-island", 1 / 6)])
@pytest.mark.parametrize("divider", range(2, 17))
def test_each_scc_divider_has_its_voltage_and_power(name, share, divider):
    chip, mhz = load_chip(name), 1600 / divider
    volts = {2: 1.1, 3: 0.9, 4: 0.8, 5: 0.8}.get(divider, 0.7)
    setting = chip.setting(mhz)
    assert (chip.cores, set(setting.mhz), set(setting.volts)) == (48 * share, {mhz}, {volts})
    watts = share * (19.6 + 63.5 * mhz / 1000 * volts**2 + 3.54 * volts**3)
    assert draw(setting).full == pytest.approx(watts)
    assert sum(draw(setting).idle) == pytest.approx(watts)


def test_the_scc_draws_from_23_9_to_85_8_watts():
    chip = load_chip("scc")
    assert (round(draw(chip.setting(0)).full, 1), round(draw(chip.top).full, 1)) == (23.9, 85.8)


def test_the_rk3588_has_the_device_trees_clusters_and_power():
    chip = load_chip("rk3588")
    milliwatts = [
        {p.mhz: round(island.kind.dynamic_watts * p.mhz * p.volts**2) for p in island.kind.points}
        for island in chip.islands
    ]
    big = {1200: 227, 1416: 310, 1608: 389, 1800: 541, 2016: 718, 2208: 896, 2400: 998}
    assert milliwatts == [{1008: 105, 1200: 139, 1416: 188, 1608: 265, 1800: 370}, big, big]
    assert chip.top.speeds == pytest.approx([530 * 1800 / (1024 * 2400)] * 4 + [1] * 4)
    assert sum(draw(chip.top).idle) < draw(chip.top).full / 5


def test_the_host_has_a_core_for_each_cpu_and_is_not_emulated():
    assert (load_chip().cores, load_chip().emulated) == (usable_cpus(), False)
    assert load_chip("host", cores=1).cores == 1
    assert chip_names() == ["host", "rk3588", "scc", "scc-island"]


@pytest.mark.parametrize(("chip", "cores"), [("host", 0), ("host", 100_000), ("scc", 4)])
def test_a_number_of_cores_that_cannot_be_had_is_refused(chip, cores):
    with pytest.raises(ChipError, match="cores="):
        load_chip(chip, cores=cores)


def test_an_unknown_chip_gets_a_suggestion():
    with pytest.raises(ChipError, match="did you mean 'rk3588'"):
        load_chip("RK3589")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_a_users_profile_is_read(tmp_path, encoding):
    (tmp_path / "duo.toml").write_text(PROFILE, encoding, newline="\r\n")
    chip = load_chip(tmp_path / "duo.toml")
    assert (chip.name, chip.cores, chip.frequencies, draw(chip.top).full) == ("duo", 2, (500, 1000), 5)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("format = 1", "format = 2", "format"),
        ('name = "duo"', "", "name"),
        ('name = "duo"', "name = duo", "line 2"),
        ("constant_watts", "constant_wats", "constant_wats"),
        ("dynamic_watts = 2", "dynamic_watts = -2", "dynamic_watts"),
        ("dynamic_watts = 2", "dynamic_watts = nan", "dynamic_watts"),
        ("mhz = 500", "mhz = 1000", "1000 MHz twice"),
        ("volts = 0.8", "volts = 1.2", "more volts at 500 MHz"),
        ('kind = "small"', 'kind = "large"', "'large'"),
        ("[0, 1]", "[0, 0]", "exactly once"),
        ("[0, 1]", "[0, 1]\ncores_per_tile = 4000", "8,000 cores"),
    ],
)
def test_a_bad_profile_names_its_file_and_its_fault(tmp_path, old, new, cause):
    (tmp_path / "bad.toml").write_text(PROFILE.replace(old, new))
    with pytest.raises(ChipError, match=rf"bad\.toml: .*{cause}"):
        load_chip(tmp_path / "bad.toml")


def test_a_frequency_is_rounded_up_and_an_island_follows_its_fastest_tile():
    setting = load_chip("scc-island").setting([267, 401, 0, 100])
    assert setting.mhz == pytest.approx((1600 / 6, 1600 / 3, 100, 100))
    assert setting.volts == (0.9,)


def test_an_unsafe_setting_cannot_be_made():
    with pytest.raises(ChipError, match=r"800 MHz is unsafe at 0\.9 V"):
        Setting(load_chip("scc-island"), (100, 100, 800, 100), (0.9,))
