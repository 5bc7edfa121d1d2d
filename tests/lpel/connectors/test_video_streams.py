import contextlib
import subprocess
import sys
from itertools import islice
from pathlib import Path

import av
import pytest

import lpel
from benchmarks.enclosure import enclosed
from tests.lpel.connectors import streams
from tests.lpel.connectors.brokers import closed_port

LISTEN = """
import sys, threading, lpel
from lpel.connectors.video import source
from tests.lpel.connectors import streams

source.CONNECT_SECONDS, source._RETRY_SECONDS = 0.5, 0.01
sender = threading.Timer(float(sys.argv[2]), streams.send, ["udp://127.0.0.1:5000", "mpegts"])
sender.daemon = True
sender.start()
print(next(iter(lpel.read(sys.argv[1])))["image"].shape)
"""


@pytest.mark.parametrize("scheme", ["rtsp", "rtsps", "rtmp", "rtmps"])
def test_a_stream_is_read(scheme, certificate, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate[0]))
    with contextlib.ExitStack() as ending:
        (streams.serve_rtsp if scheme.startswith("rtsp") else streams.serve_rtmp)(
            port := closed_port(), ending
        )
        if scheme.endswith("s"):
            port = streams.behind_tls(port, *certificate)
        with contextlib.closing(iter(lpel.read(f"{scheme}://127.0.0.1:{port}/live/camera"))) as frames:
            found = list(islice(frames, 10))
    assert [(record["frame"], record["image"].shape) for record in found] == [
        (n, (48, 64, 3)) for n in range(10)
    ]


@pytest.mark.parametrize("scheme", ["rtsps", "rtmps"])
def test_a_server_with_an_unknown_certificate_is_refused(scheme, certificate):
    with contextlib.ExitStack() as ending:
        (streams.serve_rtsp if scheme == "rtsps" else streams.serve_rtmp)(port := closed_port(), ending)
        url = f"{scheme}://127.0.0.1:{streams.behind_tls(port, *certificate)}/live/camera"
        with pytest.raises(lpel.InputError, match="certificate"):
            next(iter(lpel.read(url)))


@pytest.mark.parametrize(("url", "delay"), [("udp://@:5000", 0), ("udp://127.0.0.1:5000", 1)])
def test_a_listening_address_waits_for_its_sender(url, delay):
    """In a network of its own, since `@:5000` means every address of the machine."""
    line = enclosed(sys.executable, "-c", LISTEN, url, str(delay))
    done = subprocess.run(line, capture_output=True, text=True, cwd=Path(__file__).parents[3], timeout=40)
    assert done.stdout == "(48, 64, 3)\n", done.stderr
    assert "Invalid data" not in done.stderr


def test_a_protocol_that_ffmpeg_lacks_is_named_with_a_way_round():
    with pytest.raises(lpel.InputError, match=r"srt://127.*lacks that protocol.*srt-live-transmit") as caught:
        lpel.read(f"srt://127.0.0.1:{closed_port()}?passphrase=hunter2hunter2").open()
    assert "hunter2" not in str(caught.value)


@pytest.mark.skipif(sys.platform != "linux", reason="Video4Linux")
def test_ffmpeg_can_read_cameras():
    assert av.ContainerFormat("v4l2").is_input
