"""A backlog that the cores fetch, as they do on a cluster."""

import contextlib
import random

import pytest

import lpel
import snet
from lpel.connectors.kafka import consuming
from lpel.connectors.kafka.ranges import OffsetRange
from lpel.io.block import refuse
from lpel.io.chunk import unpack_input
from lpel.io.named_files import Unseen
from lpel.wire.payloads import unpack


@pytest.fixture(autouse=True)
def small_backlogs(monkeypatch):
    monkeypatch.setattr(consuming, "MIN_SHARED_BACKLOG", 10)
    monkeypatch.setattr(consuming, "MIN_RANGE", 1)
    monkeypatch.setattr(consuming, "_ROUND_MESSAGES", 0)


def topic(broker, **options):
    return lpel.read(f"{broker.url}/t?fetch.wait.max.ms=10", **{"follow": False, **options})


def fill(broker, chance, batches):
    """Gives what is committed, by partition."""
    broker.make("t", 3)
    committed, n = [[], [], []], 0
    for _ in range(batches):
        partition, outcome = chance.randrange(3), chance.choice([None, None, "commit", "abort"])
        values = [{"n": n + at, "partition": partition} for at in range(chance.randint(1, 9))]
        broker.publish("t", values, partition, transaction=outcome)
        committed[partition] += values * (outcome != "abort")
        n += len(values)
    return committed


def by_partition(records):
    return [[record for record in records if record["partition"] == number] for number in range(3)]


def first_range(reader):
    reader.share_backlog()
    while not isinstance(unpack(payload := reader.take(2, 0)[1]), OffsetRange):
        pass
    return payload


@pytest.mark.parametrize("seed", range(3))
def test_ranges_give_what_is_committed_and_a_position_after_any_of_them_resumes(scripted, seed):
    chance = random.Random(seed)
    committed = fill(scripted, chance, 40)
    scripted.publish("t", [{"n": -1}], 1, transaction="open")
    records, position, kinds, is_done = [], None, set(), False
    while not is_done:
        with contextlib.closing(topic(scripted).resume(position)) as reader:
            reader.share_backlog()
            items = 0
            for _ in range(chance.randint(8, 16)):
                if is_done := (taken := reader.take(chance.randint(1, 5), 0)) is None:
                    break
                chunk = unpack_input(taken[1])
                records += (found := chunk.records(refuse)[0])
                kinds.add(type(chunk))
                items += taken[0]
                assert taken[0] + chunk.surplus == len(found)
                assert {str(record["partition"]) for record in found} <= {reader.partitions.reading[0][1]}
                behind = {n for n, own in enumerate(by_partition(records)) if own != committed[n]}
                assert behind <= {int(name) for _, name in reader.partitions.backlog}
            position = reader.position(items)

    assert by_partition(records) == committed and OffsetRange in kinds


@pytest.mark.parametrize("is_reached", [True, False])
def test_a_job_gives_each_message_once_and_commits_it(session, scripted, is_reached, tmp_path, monkeypatch):
    monkeypatch.setattr(session._link.engine, "is_local", False)
    committed, fetch, fetched = fill(scripted, random.Random(0), 100), OffsetRange._fetch, []
    monkeypatch.setattr(OffsetRange, "_fetch", lambda *a, **k: fetched.append(1) or fetch(*a, **k))
    if not is_reached:
        # Only the client, which has this patch, then finds the cluster that it expects.
        partitions = consuming.Cluster.partitions

        def renamed(cluster, client):
            found, cluster.id = partitions(cluster, client), "another"
            return found

        monkeypatch.setattr(consuming.Cluster, "partitions", renamed)

    sink = lpel.write(tmp_path / "out.jsonl")
    report = session.submit(
        snet.map(dict), topic(scripted, group="g"), sink, checkpoint=tmp_path / "saved"
    ).wait(60)

    assert by_partition(list(lpel.read(tmp_path / "out.jsonl"))) == committed
    assert (report.records_in, bool(fetched)) == (sum(map(len, committed)), not is_reached)
    assert [scripted.offsets["g", "t", n][0] for n in range(3)] == [log.end for log in scripted.topics["t"]]


@pytest.mark.parametrize("on_loss", ["fail", "continue"])
def test_a_range_that_has_expired_is_a_loss(scripted, on_loss, caplog):
    fill(scripted, random.Random(0), 20)
    with contextlib.closing(topic(scripted, on_loss=on_loss).open()) as reader:
        payload = first_range(reader)
    scripted.expire("t")

    with pytest.raises(Unseen):
        unpack_input(payload)
    if on_loss == "fail":
        with pytest.raises(lpel.InputError, match=r"has expired.*on_loss='continue'"):
            unpack(payload).carried(lambda: False)
    else:
        assert unpack(payload).carried(lambda: False).records(refuse) == ([], 0)
        assert "has expired" in caplog.text
