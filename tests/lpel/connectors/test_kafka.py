import time

import pytest

import lpel
import snet
from lpel.connectors.kafka.cluster import Cluster

SAME = snet.map(dict)
RECORDS = [{"n": n, "user": f"u{n % 7}"} for n in range(2000)]
# The mock cluster answers an empty fetch only when this has passed, even if a message comes meanwhile.
QUICK = "fetch.wait.max.ms=10"


def whole(kafka, topic, options=""):
    return list(lpel.read(f"{kafka.url}/{topic}?follow=false&{QUICK}&{options}"))


def by_number(records):
    return sorted(records, key=lambda record: record["n"])


def test_each_key_keeps_its_partition_and_its_order(anywhere, kafka):
    anywhere.submit(SAME, RECORDS, lpel.write(kafka.url + "/t", key="user")).wait(60)
    source = lpel.read(f"{kafka.url}/t?{QUICK}", follow=False, add=["key", "partition", "id"])
    found = list(anywhere.submit(SAME, source))

    assert len({record["id"] for record in found}) == len(found) == 2000
    assert len({record["partition"] for record in found}) > 1
    for user in range(7):
        own = [record for record in found if record["key"] == f"u{user}"]
        assert [record["n"] for record in own] == list(range(user, 2000, 7))
        assert len({record["partition"] for record in own}) == 1


def test_a_group_commits_only_what_reached_the_sink_and_goes_on_from_there(inline, kafka, eventually):
    source, written = lpel.read(f"{kafka.url}/t?{QUICK}", group="g"), []

    def write(record):
        if len(written) == 1500:
            raise OSError("the database is away")
        written.append(record)

    kafka.publish("t", RECORDS)
    with pytest.raises(OSError, match="away"):
        inline.submit(SAME, source, write).wait(60)
    committed = kafka.committed("t", "g")
    rest = list(inline.submit(SAME, lpel.read(f"{kafka.url}/t?{QUICK}", group="g", follow=False)))

    assert 0 < committed <= 1500
    assert by_number(written[:committed] + rest) == RECORDS
    assert kafka.committed("t", "g") == 2000


def test_kill_and_resume_gives_each_message_once_and_the_group_follows(
    inline, kafka, tmp_path, kill_and_resume
):
    url = f"{kafka.url}/t?group=g&follow=false&{QUICK}"
    (tmp_path / "same.py").write_text("import snet\nnet = snet.map(dict)\n")
    kafka.publish("t", RECORDS)

    done = kill_and_resume("same.py", "-i", url, "-o", "out.jsonl", "--rate", 200)
    assert kafka.committed("t", "g") <= done < 2000
    sink = lpel.write(tmp_path / "out.jsonl")
    inline.submit(SAME, lpel.read(url), sink, checkpoint=tmp_path / "saved", accept_changes=True).wait(60)

    assert by_number(lpel.read(tmp_path / "out.jsonl")) == RECORDS
    assert kafka.committed("t", "g") == 2000


def test_what_a_resumed_job_writes_again_has_the_same_id(inline, kafka, tmp_path, eventually):
    def start(**options):
        sink = lpel.write(kafka.url + "/t")
        return inline.submit(SAME, RECORDS, sink, checkpoint=tmp_path, checkpoint_every="1h", **options)

    job = start(rate=200)
    eventually(lambda: whole(kafka, "t"))
    job.cancel()
    assert job._ended.wait(30)
    start().wait(60)

    found = whole(kafka, "t", "add=id")
    assert len(found) > 2000
    assert [record["n"] for record in by_number({r["id"]: r for r in found}.values())] == list(range(2000))


def test_latest_means_when_the_first_run_began(inline, kafka, tmp_path, eventually):
    def run(count):
        source, sink = lpel.read(f"{kafka.url}/t?start=latest&{QUICK}"), lpel.write(tmp_path / "out.jsonl")
        job = inline.submit(SAME, source, sink, checkpoint=tmp_path / "saved")
        eventually(lambda: job.report().records_out == count)
        job.stop()
        job.wait(30)

    kafka.publish("t", RECORDS[:10])
    run(0)
    kafka.publish("t", RECORDS[10:20])
    run(10)
    assert by_number(lpel.read(tmp_path / "out.jsonl")) == RECORDS[10:20]


def test_a_new_partition_is_read_from_its_start(inline, kafka, monkeypatch, eventually):
    """The mock cluster cannot add one, so its last is hidden at first."""
    hidden, partitions, seen = {3}, Cluster.partitions, []
    monkeypatch.setattr(Cluster, "partitions", lambda *both: sorted(set(partitions(*both)) - hidden))
    monkeypatch.setattr("lpel.connectors.kafka.consuming._LOOK_SECONDS", 0)
    kafka.publish("t", RECORDS[:4])
    job = inline.submit(SAME, lpel.read(f"{kafka.url}/t?{QUICK}", group="g", start="latest"), seen.append)
    hidden.clear()
    eventually(lambda: seen)
    job.stop()
    job.wait(30)
    assert seen == [RECORDS[3]]
    assert kafka.committed("t", "g") == 4


def test_a_message_is_one_record_whatever_lines_it_holds(inline, kafka):
    for payload in b'{"a": 1}\n{"b": 2}', b'{"c":', b'{"d": 3}}', b'{\n"e": 4}':
        kafka.publish("t", [payload])
    bad, began = [], time.time()
    source = lpel.read(f"{kafka.url}/t?{QUICK}", follow=False, add="timestamp,key")
    [good] = inline.submit(SAME, source, errors=bad.append)
    assert (good["e"], good["key"], len(bad)) == (4, "0", 3)
    assert began - 3600 < good["timestamp"] <= began + 1


def test_messages_that_expired_unread_are_an_error(kafka):
    kafka.publish("t", RECORDS[:4])
    source = lpel.read(kafka.url + "/t")
    reader = source.resume(None)
    position = reader.position(0)
    reader.close()
    kafka.publish("t", [b"x" * 500_000] * 60)
    with pytest.raises(lpel.InputError, match="is to go on at offset 0, but holds only"):
        source.resume(position)


def test_the_backlog_counts_what_is_not_yet_fetched_from_the_library(kafka):
    kafka.publish("t", [b"{}"] * 40_000)
    reader = lpel.read(kafka.url + "/t").open()
    first = next(reader.chunks())
    arrived = reader.arrived()
    reader.close()
    assert first.count <= 10_000 < arrived <= 40_000


def test_a_bad_message_names_its_place_and_bytes_pass_untouched(inline, kafka):
    kafka.publish("t", [{"n": 1}, b"\xff", None])
    bad = []
    good = list(inline.submit(SAME, lpel.read(f"{kafka.url}/t?{QUICK}", follow=False), errors=bad.append))
    raw = lpel.read(f"{kafka.url}/t?{QUICK}", format="bytes", follow=False)

    assert good == [{"n": 1}]
    first, second = sorted(letter["error"] for letter in bad)
    assert "partition 1, offset 0: " in first
    assert "tombstone" in second
    assert {record["value"] for record in raw} == {b'{"n": 1}', b"\xff", None}


def test_what_cannot_be_produced_fails_the_job(inline, kafka):
    with pytest.raises(lpel.OutputError, match="needs the label 'id', which this record lacks"):
        inline.submit(SAME, RECORDS, lpel.write(kafka.url + "/t?key=id")).wait(30)
    with pytest.raises(lpel.OutputError, match="too large"):
        inline.submit(SAME, [{"a": "x" * 2_000_000}], lpel.write(kafka.url + "/t")).wait(30)


def test_add_never_overwrites_a_label_of_the_payload(inline, scripted):
    scripted.publish("t", [{"timestamp": 5, "key": "k"}, {"n": 1}], key=b"k", at=1000)
    bad, source = [], lpel.read(f"{scripted.url}/t?add=key,timestamp", follow=False)

    assert list(inline.submit(SAME, source, errors=bad.append)) == [{"n": 1, "key": "k", "timestamp": 1000}]
    assert "offset 0: it has a label 'timestamp' of its own" in bad[0]["error"]
    for add in "key,sent=timestamp", {"key": "key", "sent": "timestamp"}:
        first, _ = lpel.read(scripted.url + "/t", follow=False, add=add)
        assert first == {"timestamp": 5, "key": "k", "sent": 1000}


@pytest.mark.parametrize(
    ("reading", "writing"),
    [
        ({"format": "bytes"}, {"format": "bytes"}),
        ({"tombstone": "gone"}, {"tombstone": "gone"}),
        ({"format": "text", "tombstone": "gone"}, {"format": "text", "tombstone": "gone"}),
    ],
)
def test_a_copy_keeps_keys_headers_times_and_tombstones(anywhere, scripted, reading, writing):
    headers = [("hop", b"a"), ("hop", b"b"), ("raw", b"\xff"), ("none", None)]
    scripted.publish("t", [{"n": 1}, None], key=b"\xff\0", headers=headers, at=1000)
    scripted.publish("t", [None], key=b"other", at=2000)
    scripted.make("copy", 1)
    source = lpel.read(scripted.url + "/t", follow=False, add="key,headers,timestamp", **reading)
    sink = lpel.write(scripted.url + "/copy", key="key", headers="headers", timestamp="timestamp", **writing)
    anywhere.submit(SAME, source, sink).wait(60)

    originals, copies = scripted.messages("t"), scripted.messages("copy")
    assert [(m.key, m.timestamp, m.headers[:-1], m.value is None) for m in copies] == [
        (m.key, m.timestamp, m.headers, m.value is None) for m in originals
    ]
    assert len({m.headers[-1].value.rpartition(b"-")[2] for m in copies}) == 3
    assert next(iter(source))["headers"] == {"hop": ["a", "b"], "raw": b"\xff", "none": None}


@pytest.mark.parametrize(
    ("key_format", "key", "stored"),
    [
        ("", "é", b"\xc3\xa9"),
        ("", b"\xff", b"\xff"),
        ("bytes", b"a", b"a"),
        ("json", "a", b'"a"'),
        ("json", {"id": 1}, b'{"id":1}'),
        ("int32", -2, b"\xff\xff\xff\xfe"),
        ("int64", 1, b"\0\0\0\0\0\0\0\1"),
        ("int64", None, None),
    ],
)
def test_a_key_comes_back_as_it_was_written(inline, scripted, key_format, key, stored):
    scripted.make("t")
    inline.submit(SAME, [{"id": key}], lpel.write(scripted.url + "/t", key="id", key_format=key_format)).wait(
        30
    )
    [record] = lpel.read(scripted.url + "/t", follow=False, add="key", key_format=key_format)
    assert (record["key"], scripted.messages("t")[0].key) == (key, stored)


def test_a_key_of_another_format_is_a_bad_record(inline, scripted):
    scripted.publish("t", [{}], key=b"seven")
    with pytest.raises(lpel.InputError, match="offset 0: its key b'seven' is not of the key_format 'int64'"):
        list(lpel.read(scripted.url + "/t?add=key&key_format=int64", follow=False))
    with pytest.raises(lpel.OutputError, match="the key 4294967296 with the key_format 'int32'"):
        inline.submit(SAME, [{"id": 2**32}], lpel.write(scripted.url + "/t?key=id&key_format=int32")).wait(30)


def test_a_trickle_of_messages_comes_whole_to_a_job_that_naps(inline, kafka, eventually):
    seen = []
    kafka.publish("t", RECORDS[:4])
    job = inline.submit(SAME, lpel.read(f"{kafka.url}/t?{QUICK}"), seen.append, latency="150ms")
    for first in range(4, 200, 4):
        kafka.publish("t", RECORDS[first : first + 4])
        time.sleep(0.01)
    eventually(lambda: len(seen) >= 200)
    job.stop()
    job.wait(30)

    assert by_number(seen) == RECORDS[:200]
