import json
import subprocess
import threading

import pytest

import lpel
import snet
from lpel.connectors.mqtt.connection import _Client

SAME = snet.map(dict)
RECORDS = [{"n": n} for n in range(300)]


def test_records_go_from_topic_to_topic(anywhere, mqtt, eventually):
    heard = mqtt.listen("out/#")
    sink = lpel.write(mqtt.url + "/out/{topic}/{n}")
    job = anywhere.submit(SAME, lpel.read(mqtt.url + "/in/#?add=topic&client_id=job"), sink)
    mqtt.publish("in/a", RECORDS)
    eventually(lambda: len(heard) == 300)
    job.stop()

    assert job.wait(30).records_out == 300
    assert [(m.topic, json.loads(m.payload)) for m in heard] == [
        (f"out/in/a/{n}", {"n": n, "topic": "in/a"}) for n in range(300)
    ]
    assert len({m.properties.UserProperty[0] for m in heard}) == 300


def drain(session, mqtt, source, eventually):
    """What the session still holds."""
    seen = []
    job = session.submit(SAME, source, lambda record: seen.append(record["n"]))
    mqtt.publish("t", [{"n": "end"}])
    eventually(lambda: "end" in seen)
    job.stop()
    job.wait(30)
    return seen[:-1]


@pytest.mark.parametrize("merged", [False, True])
def test_only_what_reached_the_sink_is_acknowledged(inline, mqtt, eventually, merged):
    source, written = lpel.read(mqtt.url + "/t", client_id="job"), []

    def write(record):
        if record["n"] == 200:
            raise OSError("the database is away")
        written.append(record["n"])

    job = inline.submit(SAME, lpel.merge(a=source, b=[{"n": -1}]) if merged else source, write)
    mqtt.publish("t", RECORDS[:100])
    eventually(lambda: 99 in written)
    mqtt.publish("t", RECORDS[100:])
    with pytest.raises(OSError, match="away"):
        job.wait(30)

    again = drain(inline, mqtt, source, eventually)
    assert 100 <= again[0] <= 200
    assert again == list(range(again[0], 300))
    assert drain(inline, mqtt, source, eventually) == []


def test_a_loop_acknowledges_only_what_it_has_been_through(inline, mqtt, eventually):
    source = lpel.read(mqtt.url + "/t", client_id="job")
    job = inline.submit(SAME, source)
    mqtt.publish("t", RECORDS)
    eventually(lambda: job.report().records_out > 1)
    assert next(iter(job)) == {"n": 0}
    job.cancel()
    assert job._ended.wait(30)
    assert drain(inline, mqtt, source, eventually) == list(range(300))


def test_a_restart_of_the_broker_loses_nothing_and_repeats_nothing_that_the_job_holds(
    inline, mqtt, eventually, caplog
):
    seen, go_on = [], threading.Event()
    source = lpel.read(mqtt.url + "/t", client_id="job")
    job = inline.submit(SAME, source, lambda record: go_on.wait() and seen.append(record))
    mqtt.publish("t", RECORDS[:150])
    eventually(lambda: job.report().records_in)
    mqtt.stop()
    eventually(lambda: "reconnecting" in caplog.text)
    go_on.set()
    mqtt.start()
    mqtt.publish("t", RECORDS[150:])
    eventually(lambda: RECORDS[-1] in seen)
    job.stop()
    job.wait(30)

    assert seen == RECORDS
    assert drain(inline, mqtt, source, eventually) == []


def test_a_connection_closes_though_pahos_thread_ends_just_as_it_is_joined(mqtt):
    class Late(_Client):
        # paho sets this between its test for a thread and the join.
        _thread_terminate = property(lambda self: False, lambda self, is_set: is_set and thread.join())

    reader = lpel.read(mqtt.url + "/t").open()
    thread, reader._client.__class__ = reader._client._thread, Late
    reader.close()
    assert not thread.is_alive()


def test_a_sink_outlasts_a_restart_of_the_broker(inline, mqtt, eventually):
    heard = mqtt.listen("t")
    job = inline.submit(SAME, RECORDS, lpel.write(mqtt.url + "/t"), rate=300)
    eventually(lambda: heard)
    mqtt.stop()
    mqtt.start()
    job.wait(60)
    eventually(lambda: len({m.payload for m in heard}) == 300)
    assert len({m.properties.UserProperty[0] for m in heard}) == 300


def test_kill_and_resume(inline, mqtt, tmp_path, kill_and_resume, eventually):
    url = mqtt.url + "/t?client_id=job"
    (tmp_path / "same.py").write_text("import snet\nnet = snet.map(dict)\n")
    lpel.read(url).open().close()
    mqtt.publish("t", [{"n": n} for n in range(3000)])

    done = kill_and_resume("same.py", "-i", url, "-o", "out.jsonl", "--rate", 300)
    seen = []
    net = snet.where(lambda record: seen.append(record["n"]) or True)
    sink = lpel.write(tmp_path / "out.jsonl")
    job = inline.submit(net, lpel.read(url), sink, checkpoint=tmp_path / "saved", accept_changes=True)
    eventually(lambda: 2999 in seen)
    job.stop()
    job.wait(30)

    assert 0 < done < 3000
    assert [record["n"] for record in lpel.read(tmp_path / "out.jsonl")] == list(range(3000))


def test_bad_messages_name_their_topic_and_can_be_set_aside(inline, mqtt, eventually):
    good, bad = [], []
    inline.submit(SAME, lpel.read(mqtt.url + "/t/+"), good.append, errors=bad.append)
    mqtt.publish("t/a", [b'{"n": ', b"x" * 16_000_001, b"\xff", {"n": 1}])
    eventually(lambda: good and len(bad) == 3)

    assert good == [{"n": 1}]
    assert "topic t/a: Input data was truncated" in bad[0]["error"]
    assert "16,000,001 bytes, and the limit" in bad[1]["error"]


def test_passwords_and_certificates_reach_the_broker_and_no_checkpoint(
    start_mosquitto, inline, tmp_path, certificate
):
    (certificate, key), users = certificate, tmp_path / "users"
    subprocess.run(["mosquitto_passwd", "-b", "-c", users, "ann", "s3/c#r@t"], check=True)
    port = start_mosquitto(f"password_file {users}", f"certfile {certificate}", f"keyfile {key}").port

    def url(password):
        return f"mqtts://ann:{password}@127.0.0.1:{port}/t"

    source = lpel.read(url("s3/c#r@t"), ca_certs=str(certificate), client_id="job")
    sink = lpel.write(url("s3%2Fc%23r%40t") + f"/out?ca_certs={certificate}")
    job = inline.submit(SAME, source, sink, checkpoint=tmp_path / "saved")
    job.stop()
    assert "s3" not in job.wait(30).to_json()
    assert b"s3/" not in (tmp_path / "saved" / "checkpoint").read_bytes()
    with pytest.raises(lpel.InputError, match="Not authorized"):
        lpel.read(url("wrong"), ca_certs=str(certificate)).open()
    with pytest.raises(lpel.InputError, match="certificate verify failed"):
        lpel.read(url("wrong")).open()


def test_what_the_broker_refuses_fails_the_job(start_mosquitto, inline, tmp_path):
    (tmp_path / "rights").write_text("topic readwrite open\n")
    mqtt = start_mosquitto("allow_anonymous true", f"acl_file {tmp_path}/rights", "max_packet_size 1000")
    with pytest.raises(lpel.OutputError, match="Not authorized"):
        inline.submit(SAME, RECORDS, lpel.write(mqtt.url + "/closed")).wait(30)
    with pytest.raises(lpel.OutputError, match="it takes 1,000"):
        inline.submit(SAME, [{"a": "x" * 2000}], lpel.write(mqtt.url + "/open")).wait(30)


@pytest.fixture
def quick_retries(monkeypatch):
    monkeypatch.setattr("lpel.connectors.mqtt.connection._RETRY_SECONDS", (0.05, 0.05))


def test_a_broker_that_hangs_up_on_a_message_fails_the_job(start_mosquitto, inline, quick_retries):
    mqtt = start_mosquitto("allow_anonymous true", "max_qos 0")
    with pytest.raises(lpel.OutputError, match=r"keeps hanging up .* the topic 't/0'"):
        inline.submit(SAME, RECORDS, lpel.write(mqtt.url + "/t/{n}")).wait(60)


def test_a_reader_that_is_no_longer_let_in_fails(mqtt, inline, tmp_path, quick_retries):
    job = inline.submit(SAME, lpel.read(mqtt.url + "/t"), lambda record: None)
    mqtt.stop()
    config = tmp_path / "mosquitto.conf"
    config.write_text(config.read_text().replace("allow_anonymous true", "allow_anonymous false"))
    mqtt.start()
    with pytest.raises(lpel.InputError, match="Not authorized"):
        job.wait(60)


def test_two_readers_with_one_client_id_do_not_take_turns_for_ever(mqtt, inline, eventually, quick_retries):
    source = lpel.read(mqtt.url + "/t", client_id="job")
    jobs = [inline.submit(SAME, source, lambda record: None)]
    with pytest.raises(lpel.InputError, match=r"another client have|hung up"):
        jobs.append(inline.submit(SAME, source, lambda record: None))
        eventually(lambda: any(job.status() == "failed" for job in jobs))
        next(job for job in jobs if job.status() == "failed").wait(30)


def test_the_sensor_example(inline, mqtt, tmp_path, eventually):
    from examples.sensor_alerts import net

    heard = mqtt.listen("alerts/#")
    source = lpel.read(mqtt.url + "/sensors/+?client_id=alerts&add=topic")
    inline.submit(net, source, lpel.write(mqtt.url + "/alerts/{sensor}"), checkpoint=tmp_path / "saved")
    mqtt.publish("sensors/hall", [{"time": 0, "celsius": 20}])
    mqtt.publish("sensors/oven", [{"time": time, "celsius": 31 + time} for time in (1, 3, 13, 14)])
    eventually(lambda: heard)
    assert (heard[0].topic, json.loads(heard[0].payload)["mean"]) == ("alerts/oven", 33)


def test_clearing_a_retained_topic_is_no_record_unless_asked_for(anywhere, mqtt, eventually):
    plain, marked = [], []
    jobs = [
        anywhere.submit(SAME, lpel.read(mqtt.url + "/rooms/+?client_id=job"), plain.append),
        anywhere.submit(
            SAME, lpel.read(mqtt.url + "/rooms/+?tombstone=gone&add=topic,headers"), marked.append
        ),
    ]
    records = [
        {"room": "a", "about": {"unit": "C"}},
        {"room": "b"},
        {"room": "a", "gone": True},
        {"room": "c"},
    ]
    sink = lpel.write(mqtt.url + "/rooms/{room}?retain=true&tombstone=gone&headers=about")
    anywhere.submit(SAME, records, sink).wait(30)
    eventually(lambda: len(marked) == 4 and len(plain) == 3)
    for job in jobs:
        job.stop()
        job.wait(30)

    assert plain == [{"room": room} for room in "abc"]
    assert marked[0] == {"room": "a", "topic": "rooms/a", "headers": {"unit": "C"}, "gone": False}
    assert marked[2] == {"topic": "rooms/a", "headers": {}, "gone": True}
    retained = mqtt.listen("rooms/+")
    eventually(lambda: len(retained) >= 2)
    assert sorted(message.topic for message in retained) == ["rooms/b", "rooms/c"]
