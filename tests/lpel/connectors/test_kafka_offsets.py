"""Where a reader goes on, when the topic has changed under it."""

import contextlib
import random
from itertools import islice

import pytest
from kio.schema.errors import ErrorCode

import lpel
import snet
from lpel.connectors.kafka import partitions
from lpel.connectors.kafka.offsets import FinishedOffsets
from lpel.io.block import refuse

SAME = snet.map(dict)


def numbered(*bounds):
    return [{"n": n} for n in range(*bounds)]


def topic(broker, **options):
    return lpel.read(f"{broker.url}/t?fetch.wait.max.ms=10", **{"follow": False, **options})


def read_on(source, position):
    """The numbers up to the end, and the position there."""
    with contextlib.closing(source.resume(position)) as reader:
        numbers = [record["n"] for chunk in reader.chunks() for record in chunk.records(refuse)[0]]
        return numbers, reader.position(len(numbers))


@pytest.mark.parametrize("again", [3, 30])
def test_a_topic_that_was_made_again_is_not_taken_for_the_old_one(scripted, caplog, again):
    scripted.publish("t", numbered(10))
    _, position = read_on(topic(scripted), None)
    scripted.make("t")
    scripted.publish("t", numbered(again))

    with pytest.raises(lpel.InputError, match=r"deleted and made again.*on_loss='continue'"):
        topic(scripted).resume(position)
    numbers, position = read_on(topic(scripted, on_loss="continue"), position)
    assert numbers == list(range(again))
    assert "deleted and made again" in caplog.text
    assert read_on(topic(scripted), position)[0] == []


@pytest.mark.parametrize("on_loss", ["fail", "continue"])
def test_a_running_job_notices_that_its_topic_was_made_again(scripted, monkeypatch, on_loss):
    monkeypatch.setattr("lpel.connectors.kafka.consuming._LOOK_SECONDS", 0)
    scripted.publish("t", numbered(10))
    with contextlib.closing(iter(topic(scripted, follow=True, on_loss=on_loss))) as records:
        assert list(islice(records, 10)) == numbered(10)
        scripted.make("t")
        scripted.publish("t", numbered(100, 130))
        if on_loss == "continue":
            assert list(islice(records, 30)) == numbered(100, 130)
        else:
            with pytest.raises(lpel.InputError, match="deleted and made again"):
                next(records)


def test_a_position_of_the_first_release_resumes_and_gains_the_id(scripted):
    scripted.publish("t", numbered(10))
    numbers, position = read_on(topic(scripted), {"cluster": "scripted", "offsets": [[0, 7], [1, 0]]})
    assert numbers == [7, 8, 9]
    assert position["topic_id"]


def test_a_group_does_not_hear_of_a_checkpoint_that_is_not_on_disk_yet(scripted):
    scripted.publish("t", numbered(10))
    with contextlib.closing(topic(scripted, group="g").resume(None)) as reader:
        assert sum(chunk.count for chunk in reader.chunks()) == 10
        reader.position(4)
        reader.acknowledge(4)
        reader.position(10)
    assert scripted.offsets["g", "t", 0][0] == 4


@pytest.mark.parametrize("last", [["commit"], ["commit", "abort"], ["commit", "abort", "abort"]])
def test_retention_past_markers_and_aborted_messages_is_no_loss(inline, scripted, tmp_path, eventually, last):
    def run(count):
        source, sink = topic(scripted, follow=True, group="g"), lpel.write(tmp_path / "out.jsonl")
        job = inline.submit(SAME, source, sink, checkpoint=tmp_path / "saved")
        eventually(lambda: job.report().records_out == count)
        job.stop()
        job.wait(30)

    scripted.publish("t", numbered(3), 1, transaction="commit")
    for outcome in last:
        scripted.publish("t", numbered(3, 5), transaction=outcome)
    run(5)
    assert scripted.offsets["g", "t", 0][0] == 3 * len(last)
    scripted.expire("t")
    scripted.publish("t", numbered(5, 7), transaction="commit")
    run(2)
    assert sorted(record["n"] for record in lpel.read(tmp_path / "out.jsonl")) == list(range(7))


def test_a_partition_of_nothing_but_aborted_messages_moves_on(scripted):
    scripted.publish("t", numbered(3), transaction="abort")
    numbers, position = read_on(topic(scripted), None)
    assert (numbers, position["offsets"]) == ([], [(0, 4), (1, 0)])


def test_an_open_transaction_neither_holds_up_the_end_nor_is_passed(scripted):
    scripted.publish("t", numbered(3))
    scripted.publish("t", numbered(3, 5), transaction="open")
    numbers, position = read_on(topic(scripted), None)
    assert (numbers, position["offsets"]) == ([0, 1, 2], [(0, 3), (1, 0)])


def test_after_a_true_expiry_a_job_goes_on_only_if_told_to(scripted, caplog):
    scripted.publish("t", numbered(5))
    _, position = read_on(topic(scripted), None)
    scripted.publish("t", numbered(5, 6))
    scripted.expire("t")
    scripted.publish("t", numbered(6, 8))

    with pytest.raises(lpel.InputError, match=r"offset 5, but holds only 6 to 8.*on_loss='continue'"):
        topic(scripted).resume(position)
    assert read_on(topic(scripted, on_loss="continue"), position)[0] == [6, 7]
    assert "has expired" in caplog.text


@pytest.mark.parametrize("on_loss", ["fail", "continue"])
def test_messages_may_expire_under_a_running_job(scripted, on_loss):
    def expire_first(name, request, answer):
        if name == "fetch" and not scripted.topics["t"][0].first:
            scripted.expire("t")
            scripted.publish("t", numbered(5, 8))
        return answer()

    scripted.publish("t", numbered(5))
    scripted.script = expire_first
    if on_loss == "continue":
        assert list(topic(scripted, on_loss=on_loss)) == numbered(5, 8)
    else:
        with pytest.raises(lpel.InputError, match="offset 0, but holds only 5 to 8"):
            list(topic(scripted))


def test_a_reader_without_a_group_needs_no_right_to_one(scripted, eventually):
    scripted.allowed_groups = {"billing"}
    scripted.publish("t", numbered(1))
    with contextlib.closing(iter(topic(scripted, follow=True))) as records:
        assert next(records) == {"n": 0}
        eventually(lambda: scripted.requests["find_coordinator"] > 1)
        scripted.publish("t", numbered(1, 3))
        assert list(islice(records, 2)) == numbered(1, 3)
    assert not scripted.requests["offset_fetch"] + scripted.requests["offset_commit"]


def test_a_group_that_is_not_allowed_is_named(scripted, monkeypatch):
    monkeypatch.setattr("lpel.connectors.kafka.cluster._GROUP_SECONDS", 0.5)
    scripted.allowed_groups = set()
    scripted.make("t")
    with pytest.raises(lpel.InputError, match=r"billing.*Group authorization failed"):
        topic(scripted, group="billing").open()


def test_the_first_write_waits_for_the_topic_to_be_made(inline, scripted, monkeypatch):
    inline.submit(SAME, numbered(5), lpel.write(scripted.url + "/new")).wait(30)
    assert len(scripted.messages("new")) == 5

    monkeypatch.setattr("lpel.connectors.kafka.cluster._NEW_TOPIC_SECONDS", 0.2)
    scripted.makes_topics = False
    with pytest.raises(lpel.OutputError, match="no such topic, and the cluster has not made it"):
        inline.submit(SAME, numbered(5), lpel.write(scripted.url + "/other")).wait(30)
    with pytest.raises(lpel.InputError, match="no such topic"):
        topic(scripted).open()


def test_each_chunk_is_of_one_partition_and_names_all_that_have_more(scripted):
    scripted.make("t", 3)
    for start in range(0, 600, 100):
        scripted.publish("t", numbered(start, start + 100), start // 100 % 2)
    left = {"0": 300, "1": 300}
    with contextlib.closing(
        topic(scripted, add="partition", config={"fetch.message.max.bytes": 1}).open()
    ) as reader:
        assert reader.has_backlog()
        for chunk in reader.chunks():
            assert {str(record["partition"]) for record in chunk.records(refuse)[0]} == {chunk.partition}
            left[chunk.partition] -= chunk.count
            assert set(chunk.backlog) == {name for name, count in left.items() if count}
        assert not reader.has_backlog()
    assert left == {"0": 0, "1": 0}


@pytest.mark.parametrize("is_in_reach", [True, False])
def test_a_partition_that_is_far_ahead_waits_for_the_slowest_if_that_is_in_reach(
    scripted, monkeypatch, is_in_reach
):
    def hide_the_slowest(name, request, answer):
        found = answer()
        for part in found["responses"][0]["partitions"] if name == "fetch" else ():
            if part["partition_index"] == 0 and len(order) < 200:
                part |= {"records": b"", "error_code": ErrorCode.request_timed_out}
        return found

    monkeypatch.setattr(partitions, "MAX_LEAD", 80)
    order = []
    for second in range(40):
        scripted.publish("t", numbered(5), 0, at=1000 + second)
        scripted.publish("t", numbered(5), 1, at=2000 + second)
    if not is_in_reach:
        scripted.script = hide_the_slowest
    config = {"fetch.message.max.bytes": 1, "queued.min.messages": 1, "fetch.error.backoff.ms": 10}
    for record in topic(scripted, add="partition,offset", config=config):
        order.append((record["partition"], record["offset"]))

    assert sorted(order) == [(partition, offset) for partition in (0, 1) for offset in range(200)]
    assert (order.index((0, 199)) < 320) == is_in_reach


@pytest.mark.parametrize("seed", range(20))
def test_a_position_is_the_first_unfinished_message_of_each_partition(seed):
    chance, finished, ends, items = random.Random(seed), FinishedOffsets(is_kept=True), [0] * 3, []
    for partition in range(3):
        finished.add("id", partition, (), 0)
    for _ in range(30):
        partition, count = chance.randrange(3), chance.randrange(4)
        offsets = [ends[partition] + 2 * n for n in range(count)]
        ends[partition] += 2 * count + chance.randrange(2)
        finished.add("id", partition, offsets, ends[partition])
        items += [(partition, offset) for offset in offsets]
    for count in sorted(chance.sample(range(len(items)), 8)):
        position = dict(finished.after(count)["offsets"])
        assert [item for item in items if item[1] >= position[item[0]]] == items[count:]
    assert dict(finished.after(len(items))["offsets"]) == dict(enumerate(ends))
