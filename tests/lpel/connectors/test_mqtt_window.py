"""Reading from a broker that lets few messages be in flight."""

import contextlib
import errno
import os
import random
import shutil
import threading
import time
from itertools import pairwise

import pytest

import lpel
import snet
from lpel.connectors.mqtt.receipts import Receipts
from lpel.connectors.mqtt.window import LINGER_SECONDS, Window
from lpel.io.block import refuse

SAME = snet.map(dict)
RECORDS = [{"n": n} for n in range(900)]


def resumed(broker, folder, position=None):
    source = lpel.read(broker.url)
    source.use_folder(folder)
    return contextlib.closing(source.resume(position))


def take(reader, count):
    records, chunks = [], reader.chunks()
    while len(records) < count:
        records += next(chunks).records(refuse)[0]
    return records


@pytest.mark.parametrize("window", [1, 32])
def test_acknowledgements_do_not_wait_for_a_checkpoint(
    inline, start_strict_mqtt, tmp_path, eventually, window
):
    def start():
        ends = lpel.read(broker.url), lpel.write(tmp_path / "out.jsonl")
        return inline.submit(SAME, *ends, checkpoint=tmp_path / "saved", checkpoint_every="1h")

    broker = start_strict_mqtt(window)
    job = start()
    broker.publish(RECORDS)
    eventually(lambda: broker.is_drained)
    job.cancel()
    assert job._ended.wait(30)

    job = start()
    eventually(lambda: job.report().records_out == 900)
    job.stop()
    job.wait(30)
    assert list(lpel.read(tmp_path / "out.jsonl")) == RECORDS


@pytest.mark.parametrize("window", [1, 32])
def test_without_checkpoints_a_batch_is_not_held_for_messages_that_cannot_come(
    inline, start_strict_mqtt, eventually, window
):
    broker, seen = start_strict_mqtt(window), []
    inline.submit(SAME, lpel.read(broker.url), seen.append, latency="10min")
    broker.publish(RECORDS[:200])
    eventually(lambda: broker.is_drained)
    assert seen == RECORDS[:200]


@pytest.mark.parametrize("window", [1, 32])
def test_kills_neither_lose_nor_repeat_a_message(
    inline, start_strict_mqtt, tmp_path, kill_and_resume, eventually, window
):
    def publish():
        while not done.is_set():
            broker.publish(({"n": n} for n in range(len(sent), len(sent) + 50)), rate=500)
            sent.extend(range(len(sent), len(sent) + 50))

    broker, sent, done = start_strict_mqtt(window, 100_000), [], threading.Event()
    (tmp_path / "same.py").write_text("import snet\nnet = snet.map(dict)\n")
    (publisher := threading.Thread(target=publish)).start()
    try:
        before = kill_and_resume("same.py", "-i", broker.url, "-o", "out.jsonl", kills=3)
    finally:
        done.set()
        publisher.join()
    ends = lpel.read(broker.url), lpel.write(tmp_path / "out.jsonl")
    job = inline.submit(SAME, *ends, checkpoint=tmp_path / "saved", accept_changes=True)
    eventually(lambda: broker.is_drained and before + job.report().records_out >= len(sent))
    job.stop()
    job.wait(30)
    assert [record["n"] for record in lpel.read(tmp_path / "out.jsonl")] == sent


def test_messages_whose_acknowledgements_were_lost_are_not_read_twice(
    start_strict_mqtt, tmp_path, eventually, monkeypatch
):
    monkeypatch.setattr("lpel.connectors.mqtt.connection._RETRY_SECONDS", (0.01, 0.01))
    broker = start_strict_mqtt()
    broker.hears_acknowledgements = False
    with resumed(broker, tmp_path) as reader:
        broker.publish([b"1"] * 5)
        assert take(reader, 5) == [{"value": 1}] * 5
        position = reader.position(3)
        broker.hang_up()
        broker.publish([b"1"])
        eventually(lambda: reader.arrived() == 6)
    broker.hears_acknowledgements = True
    with resumed(broker, tmp_path, position) as reader:
        broker.publish([b"2"])
        eventually(lambda: broker.is_drained)
        assert [record["value"] for record in take(reader, 4)] == [1, 1, 1, 2]


def test_a_slow_job_finds_its_backlog_on_disk_and_the_journal_is_trimmed(
    start_strict_mqtt, tmp_path, eventually, monkeypatch
):
    monkeypatch.setattr("lpel.connectors.mqtt.journaling.INBOX_BYTES", 5000)
    monkeypatch.setattr("lpel.connectors.mqtt.journaling.REMEMBERED", 10)
    monkeypatch.setattr("lpel.connectors.journal._SEGMENT_BYTES", 1000)
    broker = start_strict_mqtt()
    with resumed(broker, tmp_path) as reader:
        broker.publish(RECORDS)
        eventually(lambda: broker.is_drained)
        assert len(reader._inbox) < 20
        assert take(reader, 900) == RECORDS
        position = reader.position(890)
        reader.acknowledge(890)
    assert len(list(tmp_path.glob("*/*"))) <= 2
    with resumed(broker, tmp_path, position) as reader:
        assert take(reader, 10) == RECORDS[890:]
    shutil.rmtree(tmp_path)
    with pytest.raises(lpel.CheckpointError, match="damaged or incomplete"):
        resumed(broker, tmp_path, position)


def test_a_batch_says_whether_messages_wait_behind_it(mqtt, eventually):
    with contextlib.closing(lpel.read(mqtt.url + "/t").open()) as reader:
        mqtt.publish("t", [{"n": 1}])
        reader.draw([None], first := [])
        mqtt.publish("t", [{"n": 2}])
        eventually(lambda: reader.arrived() == 2)
        reader.pack(first, 0)
        assert reader.partitions.backlog
        reader.take(1, 0)
        assert not reader.partitions.backlog


def test_nothing_is_acknowledged_that_a_full_disk_has_not_taken(start_strict_mqtt, tmp_path, monkeypatch):
    def fail(file):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    broker = start_strict_mqtt()
    with resumed(broker, tmp_path) as reader:
        monkeypatch.setattr(os, "fsync", fail)
        broker.publish(RECORDS[:5])
        with pytest.raises(lpel.CheckpointError, match="No space left"):
            take(reader, 6)
        with pytest.raises(lpel.CheckpointError, match="No space left"):
            reader.position(0)
    assert len(broker.in_flight) == 5


def test_a_slow_disk_does_not_hold_the_broker_up(
    start_strict_mqtt, tmp_path, monkeypatch, eventually, caplog
):
    broker, syncs = start_strict_mqtt(1), []
    with resumed(broker, tmp_path):
        monkeypatch.setattr(os, "fsync", lambda file: syncs.append(time.sleep(0.05)))
        broker.publish(RECORDS)
        eventually(lambda: broker.is_drained)
    assert len(syncs) < 450
    assert "a power cut may lose" in caplog.text
    with resumed(broker, tmp_path) as reader:
        assert take(reader, 900) == RECORDS


def test_a_checkpoint_of_the_first_release_resumes_and_a_forgotten_session_is_told_of(
    start_strict_mqtt, tmp_path, caplog
):
    broker = start_strict_mqtt()
    broker.publish(RECORDS[:3])
    with resumed(broker, tmp_path, "session") as reader:
        assert take(reader, 3) == RECORDS[:3]
    assert "has forgotten this session" in caplog.text


def test_an_equal_message_under_a_reused_id_is_new():
    receipts = Receipts()
    for digest in 1, 2:
        receipts.settle([receipts.add(1, digest)], is_connected=True)
    receipts.begin_connection(has_session=True)
    assert receipts.repeated(1, 2, is_marked_as_repeat=True) is None


def simulate(size, rate, sync_seconds, seconds=6):
    """The longest queue at the broker, the times of the syncs, and how many messages did not wait for one."""
    window, chance, step = Window(), random.Random(0), 0.0002
    queued = longest = in_flight = syncing = hurried = 0
    syncs, synced_at, next_at = [], None, 0.0
    for now in (tick * step for tick in range(int(seconds / step))):
        while next_at <= now:
            queued, next_at = queued + 1, next_at + chance.expovariate(rate)
        longest = max(longest, queued)
        for _ in range(min(queued, size - in_flight)):
            queued, in_flight = queued - 1, in_flight + 1
            window.add(now)
            if window.must_hurry:
                window.hurry()
                hurried, in_flight, syncing = hurried + in_flight, 0, 0
        if synced_at is not None and now >= synced_at:
            window.end_sync(now)
            in_flight, synced_at = in_flight - syncing, None
        if synced_at is None and window.sync_at <= now:
            window.begin_sync(now)
            syncing, synced_at = in_flight, now + sync_seconds
            syncs.append(now)
    return longest, syncs, hurried


@pytest.mark.parametrize("size", [1, 2, 32, 30_000])
@pytest.mark.parametrize("rate", [5, 500, 3000])
@pytest.mark.parametrize("sync_seconds", [0.0005, 0.02])
def test_the_brokers_queue_stays_short_and_syncs_are_few(size, rate, sync_seconds):
    longest, syncs, hurried = simulate(size, rate, sync_seconds)
    assert longest < 1000
    if rate * sync_seconds < size / 20:
        assert not hurried
    if size >= 32 and rate <= 500:
        assert len(syncs) < 6 * 50
    if rate >= 500:
        assert max(b - a for a, b in pairwise(syncs)) < 2 * LINGER_SECONDS
