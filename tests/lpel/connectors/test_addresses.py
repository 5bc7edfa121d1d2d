import socket
import sys
import threading
import traceback
from concurrent.futures import ThreadPoolExecutor

import pytest

import lpel
import snet
from lpel.connectors.address import parse
from lpel.io.source import Reader
from tests.lpel.connectors.brokers import closed_port

SAME = snet.map(dict)
PASSWORD = "hun/ter#2@x"


@pytest.mark.parametrize(
    ("scheme", "role"),
    [("mqtt", "read"), ("mqtt", "write"), ("kafka", "read"), ("kafka", "write"), ("rtsp", "read")],
)
def test_an_unreachable_server_is_named_without_its_password(
    inline, scheme, role, capfd, caplog, monkeypatch
):
    monkeypatch.setattr("lpel.connectors.kafka.cluster.CONNECT_SECONDS", 1)
    port = closed_port()
    # FFmpeg takes a password only if it is escaped.
    url = f"{scheme}://ann:{'hunter2' if scheme == 'rtsp' else PASSWORD}@127.0.0.1:{port}/topic"
    ends = (lpel.read(url), print) if role == "read" else ([], lpel.write(url))
    with pytest.raises(lpel.Error, match=rf"{scheme}://127\.0\.0\.1:{port}.*Connection refused") as caught:
        inline.submit(SAME, *ends)
    assert "hun" not in "".join([*traceback.format_exception(caught.value), *capfd.readouterr(), caplog.text])


def test_a_server_that_never_answers_is_given_up(monkeypatch):
    monkeypatch.setattr("lpel.connectors.mqtt.connection.CONNECT_SECONDS", 0.2)
    with socket.create_server(("127.0.0.1", 0)) as silent, pytest.raises(lpel.InputError, match="no answer"):
        lpel.read(f"mqtt://127.0.0.1:{silent.getsockname()[1]}/t").open()


def test_a_source_that_is_slow_to_open_holds_up_neither_other_jobs_nor_the_end(inline):
    opening, go_on, closed = threading.Event(), threading.Event(), threading.Event()

    class Slow(lpel.Source):
        def open(self):
            opening.set()
            go_on.wait()
            reader = Reader(iter([]))
            reader.close = closed.set
            return reader

    with ThreadPoolExecutor(1) as pool:
        slow = pool.submit(inline.submit, SAME, Slow(), print)
        assert opening.wait(30)
        try:
            assert list(inline.submit(SAME, [{"n": 1}])) == [{"n": 1}]
            inline.close()
        finally:
            go_on.set()
    with pytest.raises(lpel.InstanceError, match="the session is closed"):
        slow.result().wait(30)
    assert closed.wait(30)


def test_a_url_keeps_its_wildcards_and_an_unescaped_password():
    address = parse(f"mqtt://ann:{PASSWORD}@[::1]:1883/a/+/#?client_id=x%26y")
    assert (address.name, address.password) == ("mqtt://[::1]:1883/a/+/#", PASSWORD)
    assert address.query == {"client_id": "x&y"}
    assert "hun" not in repr(address)


@pytest.mark.parametrize(
    ("make", "url", "cause"),
    [
        (lpel.read, "amqp://ann:hunter2@localhost/t", "amqp:// is not supported"),
        (lpel.read, "mqtt://ann:hunter2/t", "cannot make out the host"),
        (lpel.read, "kafka://localhost/t?sasl.password=a@hunter2", "cannot make out the host"),
        (lpel.read, "mqtt://ann:hunter2@localhost", "must name one host and a topic"),
        (lpel.read, "mqtt://localhost/a/#/b", "a wildcard stands for"),
        (lpel.read, "mqtt://localhost/t?pasword=hunter2", "pasword is not an option"),
        (lpel.read, "kafka://localhost/t?start=now", "a bad option.*start"),
        (lpel.read, "kafka://localhost/t?add=colour", "add= takes partition"),
        (lpel.write, "mqtt://localhost/a/+", "wildcards are for reading"),
        (lpel.write, "rtsp://ann:hunter2@localhost/a.mp4", "video is written to a file"),
    ],
)
def test_a_bad_url_is_explained(make, url, cause):
    with pytest.raises(lpel.OptionError, match=cause) as caught:
        make(url)
    assert "hunter2" not in str(caught.value)


def test_an_option_of_another_connector_is_refused(tmp_path):
    with pytest.raises(lpel.OptionError, match="group is not an option for the file"):
        lpel.read(__file__, group="g")
    with pytest.raises(lpel.OptionError, match="only uncompressed text and JSON Lines"):
        lpel.read(tmp_path / "a.csv", follow=True)


def test_a_job_that_could_lose_what_it_has_acknowledged_needs_checkpoints(inline, tmp_path):
    source = lpel.read(f"kafka://127.0.0.1:{closed_port()}/t?group=g")
    for name in ("out.jsonl", "out.parquet"):
        with pytest.raises(lpel.OptionError, match=r"an unfinished file\. Pass checkpoint="):
            inline.submit(SAME, source, lpel.write(tmp_path / name))
    with pytest.raises(lpel.OptionError, match=r"the program's state\. Pass checkpoint="):
        inline.submit(snet.fold("a", n=snet.count()), source, print)


def test_a_missing_library_names_its_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "av", None)
    monkeypatch.delitem(sys.modules, "lpel.connectors.video.sink", raising=False)
    with pytest.raises(lpel.OptionError, match=r"pip install '\.\[video\]'"):
        lpel.write("out.mp4")
