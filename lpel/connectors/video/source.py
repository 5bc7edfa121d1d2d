"""Frames as records: of a file at full speed or at its own rate, or of a camera or stream."""

from __future__ import annotations

import contextlib
import hashlib
import os
import threading
import time
from collections.abc import Iterator
from operator import itemgetter
from typing import Any

import av
import msgspec
import numpy as np
import xxhash
from av.video.reformatter import VideoReformatter

from lpel.connectors.address import CONNECT_SECONDS, parse, scheme_of, settings_of
from lpel.connectors.choice import is_camera
from lpel.errors import InputError
from lpel.io.source import Reader, Source
from lpel.wire.spill import Parcel
from snet import Record

_SILENCE_SECONDS = 10.0

# A frame's number, its time, and the frame as it was decoded.
_Item = tuple[int, float, av.VideoFrame]


class _Settings(msgspec.Struct):
    realtime: bool = False
    # For FFmpeg.
    config: dict[str, str] = {}


def source(path: str, format: str | None, settings: dict[str, Any]) -> Source:
    return _Video(path, settings_of(_Settings, settings, "a video"))


class _Video(Source):
    def __init__(self, path: str, settings: _Settings) -> None:
        self.name = path
        if scheme_of(path):
            # Cameras also take their tokens in the path.
            address = parse(path)
            self.name = f"{address.scheme}://{address.hosts}"
        self.is_file = not (scheme_of(path) or is_camera(path))
        if self.is_file and not os.path.isfile(path):
            raise InputError(f"cannot read {path}: there is no such file")
        self.path = os.path.abspath(path) if self.is_file else path
        self.settings = settings
        self.live = settings.realtime or not self.is_file
        self.overflow = "latest" if self.live else "block"

    def __iter__(self) -> Iterator[Record]:
        with contextlib.closing(_FrameReader(self)) as reader:
            yield from map(reader.record, reader.frames())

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
        self._converter = VideoReformatter()
        with _explaining(video.name):
            self._container = av.open(
                video.path,
                format="v4l2" if is_camera(video.path) else None,
                container_options=video.settings.config,
                timeout=None if video.is_file else (CONNECT_SECONDS, _SILENCE_SECONDS),
            )
        if not self._container.streams.video:
            self._container.close()
            raise InputError(f"cannot read {video.name}: it holds no video")

    def frames(self) -> Iterator[_Item]:
        video, stream = self._video, self._container.streams.video[0]
        # Decoding several frames at once delays each.
        stream.thread_type = "SLICE" if video.live else "AUTO"
        period = 1 / float(stream.guessed_rate or 25)
        first: float | None = None
        began = seconds = 0.0
        with _explaining(video.name):
            for number, frame in enumerate(self._container.decode(stream)):
                if first is None:
                    first, began = frame.time or 0.0, time.monotonic()
                else:
                    seconds = seconds + period if frame.time is None else frame.time - first
                if self._interrupted.wait(
                    began + seconds - time.monotonic() if video.settings.realtime else 0
                ):
                    return
                yield number, seconds, frame

    def record(self, item: _Item) -> Record:
        number, seconds, frame = item
        image = self._converter.reformat(frame, format="rgb24").to_ndarray()
        # A phone stores its pictures as the sensor saw them, with a note of how it was held.
        upright = np.rot90(image, round(frame.rotation / 90)) if frame.rotation else image
        return {"frame": number, "time": seconds, "image": np.ascontiguousarray(upright)}

    def draw(self, tickets: list[None], into: list[Any]) -> None:
        into.extend(map(itemgetter(1), zip(tickets, self._items, strict=False)))

    def pack(self, items: list[Any], entry: int) -> Parcel:
        return super().pack(list(map(self.record, items)), entry)

    def interrupt(self) -> bool:
        """A silent stream holds its thread until it times out, and is closed then."""
        self._interrupted.set()
        return self._video.is_file

    def close(self) -> None:
        super().close()
        self._container.close()


@contextlib.contextmanager
def _explaining(name: str) -> Iterator[None]:
    try:
        yield
    except av.ExitError:
        raise InputError(f"cannot read {name}: it does not answer") from None
    except (av.FFmpegError, OSError) as error:
        # The error's own text quotes the URL, password and all.
        raise InputError(f"cannot read {name}: {error.strerror}") from None
