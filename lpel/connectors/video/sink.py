"""Writes the image of each record as a frame of a video file.

An encoder's state cannot be saved, so frames go into segments, one for each checkpoint, in a folder beside
the output. At the end their packets are copied into one file.
"""

from __future__ import annotations

import contextlib
import os
import shutil
from collections.abc import Iterator
from fractions import Fraction
from pathlib import Path
from typing import Annotated, Any

import av
import msgspec
import numpy as np

from lpel.connectors.address import scheme_of, settings_of
from lpel.connectors.choice import VIDEO_CONTAINERS
from lpel.errors import OptionError, OutputError
from lpel.io.file_sink import FileSink
from lpel.io.partial import Partial
from snet import Record
from snet.model.errors import brief

_TICK = Fraction(1, 90_000)
_USUAL_RATE = 25.0
_WRITTEN = sorted(VIDEO_CONTAINERS.keys() - {".avi"})


class _Settings(msgspec.Struct):
    fps: Annotated[float, msgspec.Meta(gt=0, le=1000)] | None = None
    codec: str = ""
    # For the codec.
    config: dict[str, str] = {}


def sink(path: str, overwrite: bool, settings: dict[str, Any]) -> FileSink:
    suffix = os.path.splitext(path)[1].lower()
    if scheme_of(path) or suffix not in _WRITTEN:
        raise OptionError(f"video is written to a file whose name ends in one of {', '.join(_WRITTEN)}")
    return _VideoFile(path, overwrite, VIDEO_CONTAINERS[suffix], settings_of(_Settings, settings, "a video"))


class _VideoFile(FileSink):
    def __init__(self, path: str, overwrite: bool, container: str, settings: _Settings) -> None:
        super().__init__(path, "jsonl", overwrite)
        self.encoder = None
        self._container = container
        self._settings = settings
        self._codec_name = settings.codec or ("libvpx-vp9" if container == "webm" else "libx264")
        try:
            av.Codec(self._codec_name, "w")
        except ValueError:
            raise OptionError(f"this PyAV has no encoder called {self._codec_name!r}") from None
        self._segment: Any = None
        self._segments = self._frames = 0
        self._last_tick = -1
        self._first_time: float | None = None
        self._size: list[int] = []

    def open(self) -> None:
        self.check()
        self._path = os.path.realpath(self._path)
        with self._explaining():
            self._claim = Partial.beside(self._path, self._checkpoint)
            self._folder = Path(self._claim.path)
            self._folder.mkdir()

    def take(self, payload: bytes) -> None:
        super(FileSink, self).take(payload)

    def write(self, records: list[Record]) -> None:
        with self._explaining():
            for record in records:
                frame = self._frame(record)
                self._segment = self._segment or self._begin_segment()
                self._segment.mux(self._segment.streams.video[0].encode(frame))

    def save(self) -> dict[str, Any]:
        if not self._finished:
            self._become_durable()
            self._end_segment()
        return self._finished or {
            "path": self._path,
            "partial": str(self._folder),
            "shown": self._shown,
            "state": [self._segments, self._frames, self._last_tick, self._first_time, self._size],
        }

    def resume(self, saved: dict[str, Any]) -> None:
        self._require_same_path(saved)
        self._folder, self._shown = Path(saved["partial"]), saved["shown"]
        self._segments, self._frames, self._last_tick, self._first_time, self._size = saved["state"]
        if self._folder.is_dir() and all(self._segment_path(n).is_file() for n in range(self._segments)):
            self.check()
            with self._explaining():
                self._claim = Partial(str(self._folder), self._checkpoint)
            self._become_durable()
        elif not self._shown and os.path.isfile(self._path):
            self._finished = saved
        else:
            raise self._gone()

    def close(self) -> None:
        if self._finished:
            return
        self._end_segment()
        if not self._segments:
            raise OutputError(f"cannot write {self._name}: no record came, and a video needs a frame")
        self.show()
        self.abort()

    def show(self) -> None:
        if self._segments:
            with self._explaining():
                whole = self._folder / "whole"
                self._join_segments(whole)
                self._sync(whole)
                self._take_name(str(whole))
                self._shown = self._stamp()

    def suspend(self) -> None:
        segment, self._segment = self._segment, None
        if segment:
            with contextlib.suppress(av.FFmpegError):
                segment.close()
        super().suspend()

    def abort(self) -> None:
        self.suspend()
        shutil.rmtree(self._folder, ignore_errors=True)
        self._forget_partial()

    def _frame(self, record: Record) -> av.VideoFrame:
        image = record.get("image")
        is_image = isinstance(image, np.ndarray) and image.dtype == np.uint8 and image.ndim in (2, 3)
        if image is None or not is_image or image.shape[2:] not in ((), (3,)):
            raise OutputError(
                f"{self._name} takes the 'image' of each record: bytes in an array of height × width × 3 "
                f"(RGB), or without the 3 (grey).\nrecord: {brief(record)}"
            )
        height, width = image.shape[:2]
        self._size = self._size or [width, height]
        if self._size != [width, height]:
            raise OutputError(
                f"cannot write {self._name}: frame {self._frames} is {width} × {height}, "
                f"and those before it are {self._size[0]} × {self._size[1]}"
            )
        frame = av.VideoFrame.from_ndarray(
            np.ascontiguousarray(image), "rgb24" if image.ndim == 3 else "gray"
        )
        frame.pts = self._last_tick = self._tick_of(record)
        frame.time_base = _TICK
        self._frames += 1
        return frame

    def _tick_of(self, record: Record) -> int:
        """A record's own time keeps the video's pace even if frames were dropped."""
        seconds = record.get("time")
        if self._settings.fps or not isinstance(seconds, int | float):
            seconds = self._frames / (self._settings.fps or _USUAL_RATE)
        self._first_time = float(seconds) if self._first_time is None else self._first_time
        tick = round((seconds - self._first_time) / _TICK)
        if tick <= self._last_tick:
            raise OutputError(
                f"cannot write {self._name}: the 'time' of frame {self._frames} is not after that of the one "
                "before. To space frames evenly, pass fps=."
            )
        return tick

    def _begin_segment(self) -> Any:
        segment = av.open(str(self._segment_path(self._segments)), "w", format="nut")
        rate = Fraction(self._settings.fps or _USUAL_RATE).limit_denominator(1001)
        # Frames that are stored out of order would overlap where segments meet.
        options = {"preset": "veryfast", **self._settings.config, "bf": "0"}
        stream: Any = segment.add_stream(self._codec_name, rate, options)
        stream.width, stream.height = self._size
        # The usual format halves the colours' resolution, and so needs even sides.
        stream.pix_fmt = "yuv444p" if any(side % 2 for side in self._size) else "yuv420p"
        stream.time_base = stream.codec_context.time_base = _TICK
        return segment

    def _end_segment(self) -> None:
        if self._segment:
            with self._explaining():
                self._segment.mux(self._segment.streams.video[0].encode(None))
                self._segment.close()
                self._sync(self._segment_path(self._segments))
            self._segment, self._segments = None, self._segments + 1

    def _join_segments(self, path: Path) -> None:
        with av.open(str(path), "w", format=self._container) as whole:
            for number in range(self._segments):
                with av.open(str(self._segment_path(number))) as segment:
                    if not number:
                        stream = whole.add_stream_from_template(segment.streams.video[0], opaque=True)
                    for packet in segment.demux():
                        if packet.size:
                            packet.stream = stream
                            whole.mux(packet)

    def _segment_path(self, number: int) -> Path:
        return self._folder / f"{number}.nut"

    def _sync(self, path: Path) -> None:
        if self._is_durable:
            with open(path, "rb") as file:
                os.fsync(file.fileno())

    @contextlib.contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except (av.FFmpegError, OSError, ValueError) as error:
            raise OutputError(f"cannot write {self._name}: {getattr(error, 'strerror', error)}") from None
