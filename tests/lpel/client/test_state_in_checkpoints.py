"""Jobs whose state outgrows memory, or whose program changes, with real checkpoints."""

import errno
import os
import re
import signal
import stat

import pytest

import lpel
import snet
from lpel.client.checkpoints import page_folder
from lpel.client.checkpoints.saved import SavedStep
from lpel.client.checkpoints.steps import match
from snet.engine.storage import page_file
from snet.planner.layouts import layouts
from snet.planner.plan import Plan
from tests.lpel.client.test_checkpoints import Collecting, every_kind_of_state

RECORDS = [{"id": n, "key": n * 7919 % 1500} for n in range(6000)]
SMALL = {"state_memory": "60kB"}


def remember(seen, record):
    return [*seen, record["id"]], {"id": record["id"], "before": seen}


NET = snet.tee(snet.stateful(remember, "key", []), snet.fold("key", all=snet.collect("id")))


@pytest.fixture(scope="module")
def expected():
    return list(lpel.stream(NET, RECORDS, inline=True))


@pytest.fixture
def inline():
    with lpel.launch(inline=True, cores=2) as session:
        yield session


def stop_halfway(session, net, folder, eventually, records=RECORDS, **options):
    sink, half = Collecting(), len(records) // 2
    halting = lpel.Trace([0, 0.001], [half, half], end=100 * half)
    job = session.submit(net, records, sink, checkpoint=folder, trace=halting, **options)
    eventually(lambda: job.report().records_finished >= half)
    job.stop()
    job.wait()
    return sink


def resume(net, sink, folder, records=RECORDS, **options):
    return lpel.run(net, records, sink, checkpoint=folder, inline=True, **options)


def test_state_on_disk_resumes_on_more_cores_and_uses_them_all(session, tmp_path, eventually, expected):
    def where(seen, record):
        return [*seen, record["id"]], {"id": record["id"], "before": seen, "core": os.getpid()}

    net = snet.stateful(where, "key", [])
    with lpel.launch(inline=True) as one_core:
        sink = stop_halfway(one_core, net, tmp_path, eventually, **SMALL)
    assert list((tmp_path / "pages").iterdir())

    skipped = session.submit(net, RECORDS, sink, checkpoint=tmp_path, **SMALL).wait().records_skipped

    assert len({record["core"] for record in sink.records[skipped:]}) == session.chip.cores
    assert [record["before"] for record in sink.records] == [r["before"] for r in expected[: len(RECORDS)]]
    assert list((tmp_path / "pages").iterdir()) == []


@pytest.mark.parametrize("has_checkpoints", [False, True])
def test_a_lost_core_s_state_on_disk_is_rebuilt(session, tmp_path, expected, has_checkpoints):
    def die_once(record):
        if record.get("id") == 4000 and not (tmp_path / "died").exists():
            (tmp_path / "died").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return record

    options = {"checkpoint": tmp_path / "saved", "checkpoint_every": "20ms"} if has_checkpoints else {}
    sink = Collecting()
    report = session.submit(NET >> snet.map(die_once), RECORDS, sink, rate=10_000, **SMALL, **options).wait()

    assert report.cores_lost == 1
    assert sink.records == expected


def test_files_are_private_in_a_folder_that_is_not_and_those_of_others_are_refused(
    inline, tmp_path, eventually
):
    tmp_path.chmod(0o755)
    sink = stop_halfway(inline, NET, tmp_path, eventually, **SMALL)

    assert {stat.S_IMODE(path.stat().st_mode) & 0o077 for path in tmp_path.rglob("*")} == {0}
    (tmp_path / "checkpoint").chmod(0o666)
    with pytest.raises(lpel.CheckpointError, match="another user owns or may write the file checkpoint"):
        resume(NET, sink, tmp_path)


def test_a_checkpoint_names_no_module_of_ours(inline, tmp_path, eventually):
    records = [record | {"source": "ab"[record["id"] % 2]} for record in RECORDS[:1000]]
    stop_halfway(inline, every_kind_of_state(), tmp_path, eventually, records, **SMALL)

    stored = b"".join(path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
    assert not re.findall(rb"\x8c.(?:snet|lpel)[\w.]*", stored, re.DOTALL)


def test_a_page_that_is_damaged_or_missing_is_named(inline, tmp_path, eventually):
    sink = stop_halfway(inline, NET, tmp_path, eventually, **SMALL)
    page = min((tmp_path / "pages").iterdir())

    page.write_bytes(page.read_bytes()[:-1])
    with pytest.raises(lpel.CheckpointError, match=f"damaged in the file {page.name}"):
        resume(NET, sink, tmp_path)
    page.unlink()
    with pytest.raises(lpel.CheckpointError, match=f"pages/{page.name} is missing"):
        resume(NET, sink, tmp_path)


def fail_with(code):
    def fail(*arguments):
        raise OSError(code, os.strerror(code))

    return fail


@pytest.mark.parametrize(
    ("broken", "error", "message"),
    [
        ((page_folder, "write_file", fail_with(errno.ENOSPC)), lpel.CheckpointError, "No space left"),
        ((page_file, "_read_at", fail_with(errno.EIO)), snet.StorageError, "Input/output error"),
        ((page_file.PageFile, "_require_room", fail_with(errno.ENOSPC)), snet.StorageError, "set TMPDIR"),
    ],
    ids=["checkpoint", "reading", "writing"],
)
def test_a_failing_disk_is_a_clear_error_and_loses_nothing(
    inline, tmp_path, eventually, expected, monkeypatch, broken, error, message
):
    options = {"errors": Collecting(), "checkpoint_every": "1ms", **SMALL}
    sink = stop_halfway(inline, NET, tmp_path, eventually, **options)

    with monkeypatch.context() as patch, pytest.raises(error, match=message):
        patch.setattr(*broken)
        resume(NET, sink, tmp_path, rate=20_000, **options)
    resume(NET, sink, tmp_path, **options)

    assert (sink.records, options["errors"].records) == (expected, [])


def test_large_pages_among_small_results_do_not_stall_a_job(session):
    def hoard(state, record):
        return bytes([record["n"] % 256]) * 100_000, record

    records = [{"n": n} for n in range(3000)]
    assert list(session.submit(snet.stateful(hoard, "n"), records, state_memory="50MB")) == records


def test_state_limit_counts_what_is_on_disk():
    records = ({"key": n, "id": n} for n in range(10**9))
    with pytest.raises(snet.StateLimit, match="stateful 'remember by key'"):
        list(
            lpel.stream(snet.stateful(remember, "key", []), records, inline=True, state_limit="1MB", **SMALL)
        )


FEW = [{"id": n, "key": n % 3} for n in range(60)]


@pytest.mark.parametrize("memory", ["1GB", 1])
@pytest.mark.parametrize(
    "step",
    [
        lambda **named: snet.fold("key", **named),
        lambda **named: snet.window(snet.counted(99), "key", **named),
        lambda **named: snet.window(1000, "key", time="id", **named),
        lambda **named: snet.window(snet.session(9), "key", time="id", **named),
    ],
    ids=["fold", "counted", "tumbling", "session"],
)
def test_a_job_gains_and_loses_steps_and_aggregates_and_keeps_the_rest(
    inline, tmp_path, eventually, step, memory
):
    def counter(name):
        return snet.stateful(lambda n, record: (n + 1, record | {name: n + 1}), None, 0, name=name)

    before = counter("lost") >> counter("kept") >> step(low=snet.min("id"), total=snet.sum("id"))
    after = counter("kept") >> counter("gained") >> snet.map(dict)
    after >>= step(n=snet.count(), total=snet.sum("id"), kept=snet.max("kept"), gained=snet.max("gained"))
    sink = stop_halfway(inline, before, tmp_path, eventually, FEW, state_memory=memory)

    with pytest.raises(
        lpel.CheckpointError, match=r"'lost' is gone, and its state is dropped.*accept_changes"
    ):
        resume(after, sink, tmp_path, FEW)
    report = resume(after, sink, tmp_path, FEW, accept_changes=True, state_memory=memory)

    rest = FEW[report.records_skipped :]
    assert {r["key"]: r["total"] for r in sink.records} == {key: sum(range(key, 60, 3)) for key in range(3)}
    # A session also adds the few records that it was still holding back.
    assert 0 <= sum(r["n"] for r in sink.records) - len(rest) <= (5 if "session" in repr(after) else 0)
    assert [max(r[name] for r in sink.records) for name in ("kept", "gained")] == [60, len(rest)]
    assert any("n=count()" in warning and "covers only" in warning for warning in report.warnings)


def matched(before, after):
    saved = [SavedStep(layout=layout, turns=n) for n, layout in enumerate(layouts(Plan(before)).values())]
    matching = match(saved, now := layouts(Plan(after)))
    return matching.obstacles or [
        stage in matching.steps and matching.steps[stage].turns + 1 for stage in now
    ]


def test_steps_of_one_name_are_told_apart_by_their_layout_or_else_refused():
    count, total = snet.fold("key", n=snet.count()), snet.fold("key", total=snet.sum("id"))
    both = snet.fold("key", most=snet.max("id"), total=snet.sum("id"))
    own = snet.stateful(remember, "key", [])

    assert matched(count >> total, both >> count) == [2, 1]
    assert matched(count >> total, total) == [2]
    assert matched(own >> own, own >> count >> own) == [1, False, 2]
    assert "Give a step that you add a name=" in matched(own, own >> own)[0]


def test_a_step_whose_state_does_not_fit_is_refused_in_plain_words():
    [obstacle] = matched(
        snet.window("1min", "key", time="at", name="hourly"),
        snet.window("90s", "id", time="at", name="hourly"),
    )
    assert "the window 'hourly'" in obstacle
    assert "its key was 'key' and is now 'id', and its size was 60 s and is now 90 s" in obstacle
