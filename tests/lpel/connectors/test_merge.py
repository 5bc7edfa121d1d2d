import contextlib
import json
import threading

import pytest

import lpel
import snet
from lpel.io import merge_orders

SAME = snet.map(dict)


def lines(start, stop):
    """Every third is followed by a blank one, and every fiftieth by a malformed one."""
    return "".join(
        json.dumps({"n": n}) + "\n" + "\n" * (n % 3 == 0) + "oops\n" * (n % 50 == 0)
        for n in range(start, stop)
    )


def numbers(records, source):
    return [record["n"] for record in records if record["source"] == source]


@pytest.mark.parametrize("by", [None, "n"])
def test_each_merged_source_resumes_where_it_was(inline, kafka, mqtt, tmp_path, eventually, by):
    for name in "log", "file":
        (tmp_path / f"{name}.jsonl").write_text(lines(0, 200) + '{"n": 999}\n')
    listed = [{"n": n} for n in [*range(200), 999]]
    for record in listed[::50]:
        kafka.publish("other", [record])
    subscription = lpel.read(mqtt.url + "/t", client_id="job")
    subscription.open().close()
    mqtt.publish("t", listed)
    sources = {
        "log": lpel.read(tmp_path / "log.jsonl", follow=True),
        "file": lpel.read(tmp_path / "file.jsonl"),
        "list": listed,
        "mqtt": subscription,
        "kafka": lpel.read(kafka.url + "/other?fetch.wait.max.ms=10", group="g"),
    }
    seen = set()
    net = snet.where(lambda record: seen.add((record["source"], record["n"])) or record["n"] < 999)

    def run(is_far_enough, **options):
        sink, errors = lpel.write(tmp_path / "out.jsonl"), lpel.write(tmp_path / "bad.jsonl")
        options |= {"errors": errors, "checkpoint": tmp_path / "saved", "accept_changes": True}
        job = inline.submit(net, lpel.merge(by=by, **sources), sink, **options)
        eventually(lambda: is_far_enough(job), 60)
        job.stop()
        job.wait(30)

    def has_seen_all():
        return sum(n < 999 for _, n in seen.copy()) == 804

    for _ in range(2):
        run(lambda job: job.report().records_finished > 50 or has_seen_all(), rate=500)
    run(lambda job: has_seen_all())

    found = list(lpel.read(tmp_path / "out.jsonl"))
    for name in "log", "file", "list", "mqtt":
        assert numbers(found, name) == list(range(200))
    assert numbers(found, "kafka") == [0, 50, 100, 150]
    assert kafka.committed("other", "g") >= 4
    assert len(list(lpel.read(tmp_path / "bad.jsonl"))) == 8


def test_a_malformed_row_of_a_merged_file_names_its_line_and_can_be_set_aside(anywhere, tmp_path):
    (tmp_path / "a.csv").write_text("n,m\n1,1\n2\n\n3,3\n")
    merged, bad = lpel.merge(a=lpel.read(tmp_path / "a.csv"), b=[{"n": 2}], by="n"), []
    assert [record["n"] for record in anywhere.submit(SAME, merged, errors=bad.append)] == [1, 2, 3]
    assert ["a.csv, line 3" in letter["error"] for letter in bad] == [True]
    with pytest.raises(lpel.InputError, match=r"a\.csv, line 3"):
        list(anywhere.submit(SAME, merged))


def test_a_live_merge_inside_a_merge_has_no_checkpoints(inline, tmp_path):
    (tmp_path / "app.log").touch()
    nested = lpel.merge(a=lpel.merge(a=lpel.read(tmp_path / "app.log", follow=True)))
    with pytest.raises(lpel.CheckpointError, match="inside a merge"):
        inline.submit(SAME, nested, lpel.write(tmp_path / "out.jsonl"), checkpoint=tmp_path / "saved")


def test_a_live_merge_waits_for_lines_that_have_left_their_log_however_long_they_take(tmp_path, monkeypatch):
    def rank(record):
        if record["source"] == "slow":
            has_left.set()
            go_on.wait()
        return has_left.wait() and record["n"]

    def note_wait(order, feed, seconds=merge_orders.LiveOrder._seconds_to_wait_for):
        if (wait := seconds(order, feed)) > 0 and feed.member.name == "slow":
            go_on.set()
        return wait

    has_left, go_on, logs = threading.Event(), threading.Event(), {}
    monkeypatch.setattr(merge_orders, "_SILENT_SECONDS", 0)
    monkeypatch.setattr(merge_orders.LiveOrder, "_seconds_to_wait_for", note_wait)
    for name, text in {"slow": '{"n": 1}\n', "quick": '{"n": 2}\n', "blank": "\n"}.items():
        (tmp_path / f"{name}.jsonl").write_text(text)
        logs[name] = lpel.read(tmp_path / f"{name}.jsonl", follow=True)
    with contextlib.closing(iter(lpel.merge(by=rank, **logs))) as records:
        first = next(records)
        go_on.set()
        assert [first["n"], next(records)["n"]] == [1, 2]
