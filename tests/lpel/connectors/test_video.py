import contextlib
import functools
import http.server
import os
import threading
import time
from itertools import islice, pairwise
from pathlib import Path

import av
import numpy as np
import pytest
from PIL import Image

import lpel
import snet

SAME = snet.map(dict)
PORTRAIT = Path(__file__).parents[3] / "examples" / "grace_hopper.jpg"


def film(path, images, rate=25, rotation=0):
    with av.open(str(path), "w") as video:
        stream = video.add_stream("libx264", rate, {"preset": "ultrafast"})
        stream.height, stream.width = images[0].shape[:2]
        if rotation:
            stream.set_display_rotation(rotation)
        for image in images:
            video.mux(stream.encode(av.VideoFrame.from_ndarray(image, "rgb24")))
        video.mux(stream.encode(None))
    return path


def bars(count):
    """Frame n has a red bar in the nth place."""
    images = np.zeros((count, 16, count * 4, 3), np.uint8)
    for n, image in enumerate(images):
        image[:, n * 4 : n * 4 + 4, 0] = 255
    return images


def seen(path):
    return [(int(r["image"][8, :, 0].argmax()) // 4, round(r["time"], 2)) for r in lpel.read(path)]


def expected(numbers):
    return [(n, round(n / 25, 2)) for n in numbers]


def test_every_frame_of_a_file_comes_through_in_order(anywhere, tmp_path):
    source = lpel.read(film(tmp_path / "in.mp4", bars(50)))
    anywhere.submit(SAME, source, lpel.write(tmp_path / "out.mp4")).wait(60)
    assert seen(tmp_path / "out.mp4") == expected(range(50))
    assert sorted(os.listdir(tmp_path)) == ["in.mp4", "out.mp4"]


@pytest.mark.parametrize("suffix", [".mp4", ".mov", ".mkv", ".webm"])
def test_missing_frames_keep_their_time(inline, tmp_path, suffix):
    source, path = lpel.read(film(tmp_path / "in.mkv", bars(20))), tmp_path / f"out{suffix}"
    inline.submit(snet.where(lambda r: r["frame"] % 3 != 1), source, lpel.write(path)).wait(60)
    assert seen(path) == expected(n for n in range(20) if n % 3 != 1)


def test_grey_images_of_odd_size_are_written_at_the_given_rate(inline, tmp_path):
    records = [{"image": np.full((15, 21), 100, np.uint8)}] * 3
    inline.submit(SAME, records, lpel.write(tmp_path / "out.mp4", fps=10)).wait(60)
    found = [(r["image"].shape, round(r["time"], 2)) for r in lpel.read(tmp_path / "out.mp4")]
    assert found == [((15, 21, 3), time) for time in (0, 0.1, 0.2)]


def test_a_phones_video_is_turned_upright(tmp_path):
    [record, *_] = lpel.read(film(tmp_path / "in.mp4", bars(10), rotation=90))
    assert record["image"].shape == (40, 16, 3)
    assert record["image"][-2, 8, 0] > 200


def test_in_real_time_stale_frames_are_dropped_and_counted(inline, tmp_path):
    frames, slow = [], snet.where(lambda record: time.sleep(0.1) or True)
    source = lpel.read(film(tmp_path / "in.mp4", bars(60), rate=100), realtime=True)
    report = inline.submit(slow, source, lambda record: frames.append(record["frame"])).wait(60)
    assert report.seconds >= 0.59
    assert 0 < report.records_dropped == 60 - len(frames)
    assert frames[-1] == 59


@pytest.fixture
def stream_url(tmp_path):
    film(tmp_path / "camera.ts", bars(20))
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/camera.ts"
        server.shutdown()


def test_a_stream_is_live(inline, stream_url):
    source = lpel.read(stream_url, format="video")
    report = inline.submit(SAME, source, len).wait(60)
    assert (source.overflow, report.records_out + report.records_dropped) == ("latest", 20)


def test_a_stream_that_comes_back_goes_on_in_number_and_time(stream_url, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr("lpel.connectors.video.source._RETRY_SECONDS", 0.01)
    with contextlib.closing(iter(lpel.read(stream_url, format="video", reconnect=True))) as frames:
        records = list(islice(frames, 20))
        away = (tmp_path / "camera.ts").rename(tmp_path / "away")
        threading.Timer(0.1, away.rename, [tmp_path / "camera.ts"]).start()
        records += islice(frames, 20)
    assert [record["frame"] for record in records] == list(range(40))
    assert all(earlier["time"] < later["time"] for earlier, later in pairwise(records))
    assert "it has ended; reconnecting" in caplog.text


@pytest.mark.parametrize(
    ("name", "codec", "pixels"),
    [
        ("in.mp4", "libx264", "yuv420p"),
        ("in.mkv", "ffv1", "yuv422p10le"),
        ("in.avi", "mjpeg", "yuvj420p"),
        ("in.avi", "rawvideo", "bgr24"),
        ("in.mov", "png", "pal8"),
    ],
)
def test_the_cores_convert_a_frame_as_the_library_would(anywhere, tmp_path, name, codec, pixels):
    noise = np.random.default_rng(0).integers(0, 255, (34, 50, 3), np.uint8)
    frame = av.VideoFrame.from_ndarray(noise, "rgb24")
    if pixels == "pal8":
        frame = av.VideoFrame.from_ndarray((noise[:, :, 0], np.resize(noise, (256, 4))), pixels)
    with av.open(str(tmp_path / name), "w") as video:
        stream = video.add_stream(codec, 25, width=50, height=34, pix_fmt=pixels)
        if codec == "libx264":
            stream.codec_context.colorspace = 1  # BT.709, where the default is BT.601.
        video.mux(stream.encode(frame) + stream.encode(None))
    with av.open(str(tmp_path / name)) as video:
        wanted = next(video.decode(video=0)).to_ndarray(format="rgb24")
    [record] = anywhere.submit(SAME, lpel.read(tmp_path / name))
    assert np.array_equal(record["image"], wanted)


def test_kill_and_resume(command, tmp_path, kill_and_resume):
    film(tmp_path / "in.mp4", bars(200))
    (tmp_path / "same.py").write_text("import snet\nnet = snet.map(dict)\n")
    arguments = ["same.py", "-i", "in.mp4", "-o", "out.mp4"]
    assert 0 < kill_and_resume(*arguments, "--rate", 15) < 200
    for _ in range(2):
        assert command("run", *arguments, "--inline", "--checkpoint", "saved").returncode == 0
        assert seen(tmp_path / "out.mp4") == expected(range(200))


@pytest.mark.parametrize(
    ("second", "cause"),
    [
        ({"image": np.zeros((16, 16, 3))}, "takes the 'image' of each record"),
        ({"image": np.zeros((32, 16, 3), np.uint8)}, "frame 1 is 16 × 32"),
        ({"image": np.zeros((16, 16, 3), np.uint8), "time": 5}, "is not after"),
    ],
)
def test_a_bad_frame_leaves_no_file(inline, tmp_path, second, cause):
    records = [{"image": np.zeros((16, 16, 3), np.uint8), "time": 5}, second]
    with pytest.raises(lpel.OutputError, match=cause):
        inline.submit(SAME, records, lpel.write(tmp_path / "out.mp4")).wait(60)
    assert os.listdir(tmp_path) == []


def test_a_file_that_is_no_video_is_named(tmp_path):
    (tmp_path / "notes.mp4").write_text("not a video")
    with pytest.raises(lpel.InputError, match=r"notes\.mp4: Invalid data"):
        list(lpel.read(tmp_path / "notes.mp4"))


def test_the_detection_example(session, tmp_path):
    from examples.detect_faces import net

    images = np.zeros((12, 240, 320, 3), np.uint8)
    for n, image in enumerate(images):
        image[:, n * 10 : n * 10 + 204] = Image.open(PORTRAIT).resize((204, 240))
    source = lpel.read(film(tmp_path / "in.mp4", images), realtime=True)
    found = list(session.submit(net, source, latency="300ms"))
    assert found[-1]["frame"] == 11
    for record in found:
        assert any(abs(x + w / 2 - record["frame"] * 10 - 105) < 15 for x, _, w, _ in record["faces"])
