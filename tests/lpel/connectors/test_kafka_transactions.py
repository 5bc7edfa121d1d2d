import json
import shutil
import subprocess
import sys

import pytest
from kio.schema.errors import ErrorCode

import lpel
import snet
from tests.lpel.connectors.scripted_kafka import HangUp

SAME = snet.map(dict)
RECORDS = [{"n": n, "user": f"u{n % 7}"} for n in range(400)]
COMMIT = ["add_offsets_to_txn", "txn_offset_commit", "add_partitions_to_txn", "produce", "end_txn"]


def numbers(broker):
    return sorted(json.loads(message.value)["n"] for message in broker.messages("out"))


def sink(broker, transactional_id="job"):
    return lpel.write(f"{broker.url}/out?retry.backoff.ms=10", key="user", transactional_id=transactional_id)


@pytest.fixture
def run(inline, scripted, tmp_path):
    scripted.make("out")

    def run(transactional_id="job"):
        output = sink(scripted, transactional_id)
        return inline.submit(SAME, RECORDS, output, checkpoint=tmp_path / "saved").wait(30)

    return run


def refuse_to_commit(name, request, answer):
    return {"error_code": ErrorCode.invalid_txn_state} if name == "end_txn" else answer()


def test_topic_to_topic_is_exactly_once_through_a_kill_at_every_point_of_a_commit(scripted, tmp_path):
    """Each run is killed just before or after the broker has carried out one request."""
    (tmp_path / "count.py").write_text(
        "import snet\n"
        "net = snet.stateful(lambda seen, record: (seen + 1, record | {'seen': seen}), 'user', 0)\n"
    )
    for start in range(0, 400, 20):
        scripted.publish("in", RECORDS[start : start + 20], start // 20 % 2)
    line = [sys.executable, "-m", "lpel", "run", "count.py", "--inline", "--checkpoint", "saved"]
    line += ["--checkpoint-every", "20ms", "-i", f"{scripted.url}/in?follow=false&fetch.wait.max.ms=10"]
    line += ["-o", f"{scripted.url}/out?key=user&transactional_id=job"]

    points = [(name, is_done) for name in COMMIT for is_done in (False, True)]
    for point, is_done in [*points, ("init_producer_id", True), ("end_txn", True)]:
        commits = scripted.requests["end_txn"] + (point != "init_producer_id")

        def kill(name, request, answer):
            # After a commit of its own, so that the next run finds both progress and something left over.
            if name != point or scripted.requests["end_txn"] - (name == "end_txn") < commits:  # noqa: B023
                return answer()
            if is_done:  # noqa: B023
                answer()
            process.kill()
            raise HangUp

        scripted.script = kill
        with subprocess.Popen([*line, "--rate", "15"], cwd=tmp_path) as process:
            assert process.wait(60) == -9
        assert len(set(numbers(scripted))) == len(numbers(scripted))
    scripted.script = lambda name, request, answer: answer()
    subprocess.run(line, cwd=tmp_path, check=True, capture_output=True)

    found = list(lpel.read(f"{scripted.url}/out?follow=false&fetch.wait.max.ms=10"))
    assert sorted(record["n"] for record in found) == list(range(400))
    for user in range(7):
        own = [record["seen"] for record in found if record["user"] == f"u{user}"]
        assert own == list(range(len(own)))
    assert any(log.aborted for log in scripted.topics["out"])
    assert not list((tmp_path / "saved").glob("output-*/*"))


def test_nothing_is_produced_before_its_checkpoint(inline, scripted, tmp_path, eventually, run):
    options = {"checkpoint": tmp_path / "saved", "checkpoint_every": "1h", "rate": 1}
    job = inline.submit(SAME, RECORDS, sink(scripted), **options)
    eventually(lambda: job.report().records_out)
    job.cancel()
    assert job._ended.wait(30)
    assert not scripted.requests["produce"]
    run()
    run()
    assert numbers(scripted) == list(range(400))


def test_a_finished_job_whose_last_commit_failed_commits_when_it_is_run_again(scripted, run):
    usual, scripted.script = scripted.script, refuse_to_commit
    with pytest.raises(lpel.OutputError, match="cannot write"):
        run()
    scripted.script = usual
    for other in "", "other":
        with pytest.raises(lpel.OutputError, match="Run once more with transactional_id=job"):
            run(other)
    run()
    assert numbers(scripted) == list(range(400))


def test_a_transaction_that_fails_is_aborted_and_made_again(scripted, run):
    def refuse_once(name, request, answer):
        if name != "produce" or scripted.requests["end_txn"]:
            return answer()
        refusal = {"base_offset": -1, "error_code": ErrorCode.unknown_producer_id}
        parts = [refusal | {"index": part.index} for part in request.topic_data[0].partition_data]
        return {"responses": [{"name": "out", "partition_responses": parts}]}

    scripted.script = refuse_once
    run()
    assert numbers(scripted) == list(range(400))


def test_a_long_wait_between_checkpoints_is_committed_in_several_transactions(
    scripted, tmp_path, monkeypatch
):
    def fail_the_third(name, request, answer):
        return refuse_to_commit(name, request, answer) if scripted.requests["end_txn"] == 3 else answer()

    monkeypatch.setattr("lpel.connectors.journal._SEGMENT_BYTES", 1)
    monkeypatch.setattr("lpel.connectors.kafka.transactions._TRANSACTION_BYTES", 1)
    scripted.script, output = fail_the_third, sink(scripted)
    output.use_folder(tmp_path / "own")
    output.open()
    for start in range(0, 400, 100):
        output.write(RECORDS[start : start + 100])
    saved = output.save()
    output.write([{"n": "not in the checkpoint", "user": ""}])
    with pytest.raises(lpel.OutputError):
        output.checkpointed(saved)
    output.suspend()
    assert numbers(scripted) == list(range(200))
    output.resume(saved)
    output.close()
    assert numbers(scripted) == list(range(400))


def test_a_second_job_with_the_same_id_shuts_out_the_first(scripted, tmp_path):
    first, second = sink(scripted), sink(scripted)
    for name, output in ("first", first), ("second", second):
        output.use_folder(tmp_path / name)
        output.open()
    first.write(RECORDS)
    with pytest.raises(lpel.OutputError, match="fenced"):
        first.checkpointed(first.save())
    first.suspend()
    second.close()
    assert numbers(scripted) == []


def test_when_the_groups_offset_has_expired_nothing_is_repeated_after_a_clean_end(scripted, run):
    run()
    scripted.offsets.clear()
    run()
    assert numbers(scripted) == list(range(400))


def test_a_journal_that_is_gone_is_not_taken_for_committed(scripted, tmp_path):
    output = sink(scripted)
    output.use_folder(tmp_path / "own")
    output.open()
    output.write(RECORDS[:10])
    output.checkpointed(output.save())
    output.write(RECORDS[10:])
    saved = output.save()
    output.suspend()
    shutil.rmtree(tmp_path / "own")
    with pytest.raises(lpel.CheckpointError, match="damaged or incomplete"):
        output.resume(saved)


def test_transactions_need_checkpoints_and_messages_that_fit(inline, scripted, tmp_path):
    with pytest.raises(lpel.OptionError, match="Pass checkpoint="):
        inline.submit(SAME, RECORDS, sink(scripted))
    job = inline.submit(SAME, [{"user": "x" * 2_000_000}], sink(scripted), checkpoint=tmp_path / "saved")
    with pytest.raises(lpel.OutputError, match=r"message\.max\.bytes is 1,000,000"):
        job.wait(30)
