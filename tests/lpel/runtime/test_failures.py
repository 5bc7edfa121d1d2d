import contextlib
import sys
import threading

import pytest

import governor
import lpel
import snet

same = snet.map(lambda record: record)
RECORDS = [{"x": x} for x in range(500)]


@snet.box
def fragile(x):
    return {"y": 1 / (x - 321)}


def assert_usable(session):
    assert list(session.submit(same, RECORDS)) == RECORDS


def test_a_box_that_raises_names_itself_the_record_and_the_users_line(anywhere):
    job = anywhere.submit(same >> fragile, RECORDS)

    with pytest.raises(snet.BoxError, match="box 'fragile' raised ZeroDivisionError") as raised:
        list(job)

    assert (raised.value.box, raised.value.record, job.status()) == ("fragile", {"x": 321}, "failed")
    assert 'return {"y": 1 / (x - 321)}' in str(raised.value)
    assert "lpel" not in raised.value.traceback.replace(__file__, "")
    assert_usable(anywhere)


@pytest.mark.parametrize(
    ("net", "error", "message"),
    [
        (snet.box(lambda size: {}), snet.MissingLabel, r"needs 'size', but the record has only \['x'\]"),
        (snet.box(lambda x: x), snet.BoxError, "gave the int 0, but a record is a dict"),
        (snet.box(lambda x: sys.exit(3)), snet.BoxError, "raised SystemExit"),
        (snet.box(lambda x: {"lock": threading.Lock()}), lpel.PicklingError, "'lock' cannot be pickled"),
        (snet.box(lambda x: {"lock": threading.Lock()}) >> snet.box(lambda z: {}), snet.MissingLabel, "'z'"),
    ],
)
def test_each_fault_gives_one_clear_error(anywhere, net, error, message):
    with pytest.raises(error, match=message):
        list(anywhere.submit(net, RECORDS[:1]))
    assert_usable(anywhere)


def test_an_unpicklable_capture_is_named_before_anything_runs(session):
    lock = threading.Lock()

    @snet.box
    def guarded(x):
        with lock:
            return {}

    with pytest.raises(lpel.PicklingError, match=r"box 'guarded' cannot be sent .* 'lock', which it uses"):
        session.submit(same >> guarded, RECORDS)


def test_a_class_box_that_cannot_be_built_or_closed_fails_the_job(anywhere):
    class Broken:
        def __init__(self, when):
            if when == "built":
                raise OSError("no model")

        def __call__(self, x):
            return {}

        def close(self):
            raise OSError("lost data")

    for when, message in [("built", "no model"), ("closed", "lost data")]:
        with pytest.raises(snet.BoxError, match=f"box 'Broken' raised OSError: {message}"):
            list(anywhere.submit(snet.box(Broken)(when), RECORDS))


def test_a_source_or_sink_that_raises_fails_the_job_with_its_own_error(anywhere):
    def broken_source():
        yield {"x": 1}
        raise KeyError("source")

    with pytest.raises(KeyError, match="source"):
        list(anywhere.submit(same, broken_source()))
    with pytest.raises(KeyError, match="sink"):
        anywhere.submit(same, RECORDS, lambda record: record["sink"]).wait()
    assert_usable(anywhere)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ([1, 2], "gave the int 1, but a record is a dict"),
        ("a.txt", r"lpel.read\('a.txt'\)"),
        ({"x": 1}, "of dicts"),
    ],
)
def test_a_source_must_give_dicts(source, message):
    with pytest.raises(lpel.InputError, match=message):
        list(lpel.stream(same, source, inline=True))


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"rate": 0}, lpel.OptionError, "rate must be a positive number"),
        ({"latency": "soon"}, lpel.OptionError, "latency must be a positive duration"),
        ({"speedup": 2}, lpel.OptionError, "needs a trace"),
        ({"latncy": 1}, TypeError, "unknown option 'latncy'"),
        ({"governor": "ema"}, governor.GovernorError, "cannot act on the chip 'host'"),
    ],
)
def test_a_bad_option_is_refused_before_anything_starts(options, error, message):
    with pytest.raises(error, match=message):
        lpel.run(same, RECORDS, **options)


def test_a_core_whose_own_code_raises_is_replaced(each_engine, tmp_path):
    def break_core():
        from lpel.worker.cpu_ledger import CpuLedger

        with contextlib.suppress(FileExistsError):
            (tmp_path / "broken").touch(exist_ok=False)
            CpuLedger.end_turn = None
        return {}

    job = each_engine.submit(snet.box(break_core), RECORDS)

    assert (list(job), job.report().cores_lost) == (RECORDS, 1)
