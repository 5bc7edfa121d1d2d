"""Frames as records: of a file at full speed or at its own rate, or of a camera or stream."""

from __future__ import annotations

import contextlib
import hashlib
import os
import ssl
import threading
import time
from collections.abc import Iterator
from itertools import repeat
from operator import itemgetter
from typing import Any

import av
import msgspec
import xxhash
from av.container import InputContainer

from lpel.connectors.address import CONNECT_SECONDS, parse, scheme_of, settings_of
from lpel.connectors.choice import STREAMS, is_camera
from lpel.connectors.video.frames import Frames, Item, record_of
from lpel.errors import InputError, OptionError
from lpel.io.source import Reader, Source
from lpel.wire.payloads import pack
from lpel.wire.shared_buffer import Payload
from snet import Record
from snet.model.warning import warn

_SILENCE_SECONDS = 10.0
_RETRY_SECONDS = 1.0
# The most that FFmpeg advises, even on few CPUs: frames under way bridge the pauses between batches.
_FILE_THREADS = 16
# FFmpeg would spend 5 s looking for the sound of a stream that has none. In microseconds.
_QUICK_START = {"analyzeduration": "500000"}
_OVER_TLS = ("rtmps", "rtsps")
# FFmpeg gives no cause when it refuses one.
_CERTIFICATE_ADVICE = '. If the server signs its own certificate, pass config={"ca_file": "camera.pem"}.'


class _Settings(msgspec.Struct):
    realtime: bool = False
    reconnect: bool | None = None
    # For FFmpeg.
    config: dict[str, str] = {}


def source(path: str, format: str | None, settings: dict[str, Any]) -> Source:
    return _Video(path, settings_of(_Settings, settings, "a video"))


class _Video(Source):
    def __init__(self, path: str, settings: _Settings) -> None:
        self.name = path
        # Whether the other end calls us, and so may begin at any time.
        self.listens = False
        if scheme_of(path):
            # Cameras also take their tokens in the path.
            address = parse(path, may_listen=True)
            asked = address.query | settings.config
            self.listens = address.scheme == "udp" or "listen" in asked or asked.get("mode") == "listener"
            self.name = f"{address.scheme}://{address.hosts}"
        self.is_file = not (scheme_of(path) or is_camera(path))
        if self.is_file and not os.path.isfile(path):
            raise InputError(f"cannot read {path}: there is no such file")
        self.path = os.path.abspath(path) if self.is_file else path
        self.settings = settings
        self.live = settings.realtime or not self.is_file
        # Over HTTP may come a file as well as a camera, and a file would be read again and again.
        usual = is_camera(path) or scheme_of(path) in STREAMS
        self.is_endless = usual if settings.reconnect is None else settings.reconnect
        if self.is_endless and self.is_file:
            raise OptionError(f"reconnect is for a camera or stream, and {path} is a file")
        self.overflow = "latest" if self.live else "block"

    def __iter__(self) -> Iterator[Record]:
        with contextlib.closing(_FrameReader(self)) as reader:
            for number, seconds, frame in reader.frames():
                yield record_of(number, seconds, frame, frame.rotation)

    def open(self) -> Reader:
        return _FrameReader(self)

    def fingerprint(self) -> str | None:
        if self.live:
            return None
        with _explaining(self.name), open(self.path, "rb") as file:
            return f"video {hashlib.file_digest(file, xxhash.xxh3_128).hexdigest()}"


class _FrameReader(Reader):
    """Every frame must be decoded, but only those that are not dropped are converted."""

    def __init__(self, video: _Video) -> None:
        super().__init__(self.frames())
        self._video = video
        self._interrupted = threading.Event()
        self._container: InputContainer | None = None
        try:
            self._container = self._open()
        except _Silence:
            if not (video.listens and video.is_endless):
                raise

    def frames(self) -> Iterator[Item]:
        """A stream's own times start anew with each connection, so the clock bridges the gaps."""
        video, number, began, seconds = self._video, 0, 0.0, 0.0
        while True:
            first: float | None = None
            try:
                for frame, period in self._decoded():
                    if first is None:
                        began = began or time.monotonic()
                        seconds = max(time.monotonic() - began, seconds + period) if number else 0.0
                        first = (frame.time or 0.0) - seconds
                    else:
                        seconds = seconds + period if frame.time is None else frame.time - first
                    early = began + seconds - time.monotonic() if video.settings.realtime else 0
                    if self._interrupted.wait(early):
                        return
                    yield number, seconds, frame
                    number += 1
                loss = InputError(f"cannot read {video.name}: it has ended")
                if not video.is_endless:
                    return
            except InputError as error:
                loss = error
                if not video.is_endless:
                    raise
            if not self._reconnect(loss):
                return

    def draw(self, tickets: list[None], into: list[Any]) -> None:
        into.extend(map(itemgetter(1), zip(tickets, self._items, strict=False)))

    def pack(self, items: list[Any], entry: int) -> Payload:
        return pack(Frames(items), (), self._video.name)

    def interrupt(self) -> bool:
        """A silent stream holds its thread until it times out, and is closed then."""
        self._interrupted.set()
        return self._video.is_file

    def close(self) -> None:
        super().close()
        self._close_container()

    def _close_container(self) -> None:
        container, self._container = self._container, None
        if container:
            container.close()

    def _open(self) -> InputContainer:
        video = self._video
        is_secure = scheme_of(video.path) in _OVER_TLS
        usual = (_QUICK_START if video.is_endless else {}) | (_verifying() if is_secure else {})
        with _explaining(video.name, _CERTIFICATE_ADVICE * is_secure):
            container = av.open(
                video.path,
                format="v4l2" if is_camera(video.path) else None,
                container_options=usual | video.settings.config,
                timeout=None if video.is_file else (CONNECT_SECONDS, _SILENCE_SECONDS),
            )
        if not container.streams.video:
            container.close()
            raise InputError(f"cannot read {video.name}: it holds no video")
        return container

    def _decoded(self) -> Iterator[tuple[av.VideoFrame, float]]:
        """Each frame, with the usual time between two."""
        if not self._container:
            raise _silence(self._video.name)
        stream = self._container.streams.video[0]
        # Decoding several frames at once delays each.
        stream.thread_type = "SLICE" if self._video.live else "AUTO"
        stream.thread_count = 0 if self._video.live else _FILE_THREADS
        with _explaining(self._video.name):
            period, has_begun = 1 / float(stream.guessed_rate or 25), False
            for packet in self._container.demux(stream):
                try:
                    frames = stream.decode(packet)
                except av.InvalidDataError:
                    # A stream is joined anywhere between two key frames, and may lose packets.
                    if not self._video.is_endless:
                        raise
                    if has_begun:
                        warn(f"{self._video.name} has sent a damaged frame, which is left out")
                    continue
                has_begun |= bool(frames)
                yield from zip(frames, repeat(period))

    def _reconnect(self, loss: InputError) -> bool:
        """False if the job ends first."""
        self._close_container()
        told = ""
        while not self._interrupted.is_set():
            if str(loss) != told:
                warn(f"{(told := str(loss))}; reconnecting")
            if not self._interrupted.wait(_RETRY_SECONDS):
                try:
                    self._container = self._open()
                except InputError as error:
                    loss = error
                else:
                    return True
        return False


class _Silence(InputError):
    pass


def _verifying() -> dict[str, str]:
    """Before version 9 FFmpeg trusts any server, and a wheel's build may not find our authorities."""
    authorities = ssl.get_default_verify_paths().cafile
    return {"tls_verify": "1"} | ({"ca_file": authorities} if authorities else {})


def _silence(name: str) -> _Silence:
    return _Silence(f"cannot read {name}: it does not answer")


@contextlib.contextmanager
def _explaining(name: str, advice: str = "") -> Iterator[None]:
    try:
        yield
    except av.ExitError:
        raise _silence(name) from None
    except av.error.ProtocolNotFoundError:
        raise InputError(
            f"cannot read {name}: the FFmpeg in this PyAV lacks that protocol. Relay the stream to "
            "udp://127.0.0.1:5000 and read that; for SRT, the program srt-live-transmit does so."
        ) from None
    except (av.FFmpegError, OSError) as error:
        # The error's own text quotes the URL, password and all.
        raise InputError(f"cannot read {name}: {error.strerror}{advice}") from None
