"""Decoded frames on their way to the cores, which convert them. As RGB they would be twice the size."""

from __future__ import annotations

import threading
from dataclasses import dataclass
from typing import Any

import av
import numpy as np
from av.video.reformatter import VideoReformatter

from lpel.io.block import Block, Reject
from snet import Record

# A frame's number, its time, and the frame as it was decoded.
Item = tuple[int, float, av.VideoFrame]

# Setting up a converter costs more than using it, and it serves one thread at a time.
_own = threading.local()


def record_of(number: int, seconds: float, frame: av.VideoFrame, rotation: int) -> Record:
    image = _in_rgb(frame).to_ndarray()
    # A phone stores its pictures as the sensor saw them, with a note of how it was held.
    upright = np.rot90(image, round(rotation / 90)) if rotation else image
    return {"frame": number, "time": seconds, "image": np.ascontiguousarray(upright)}


class Frames(Block):
    def __init__(self, items: list[Item]) -> None:
        self._items = [
            (number, seconds, _Planes.of(frame), frame.rotation) for number, seconds, frame in items
        ]

    def records(self, reject: Reject) -> tuple[list[Record], int]:
        return [record_of(n, time, planes.frame(), turn) for n, time, planes, turn in self._items], 0


@dataclass
class _Planes:
    """A frame in a form that can be pickled."""

    shape: tuple[int, int, str]
    colorspace: int
    color_range: int
    planes: list[Any]

    @classmethod
    def of(cls, frame: av.VideoFrame) -> _Planes:
        # A palette is a plane without rows, and a new frame cannot be marked as interlaced.
        if frame.format.has_palette or frame.interlaced_frame:
            frame = _in_rgb(frame)
        shape = (frame.width, frame.height, frame.format.name)
        return cls(shape, frame.colorspace, frame.color_range, list(map(_rows, frame.planes)))

    def frame(self) -> av.VideoFrame:
        frame = av.VideoFrame(*self.shape)
        frame.colorspace, frame.color_range = self.colorspace, self.color_range
        for rows, given in zip(map(_rows, frame.planes), self.planes, strict=True):
            # Each side pads its rows as it likes.
            width = min(rows.shape[1], given.shape[1])
            rows[:, :width] = given[:, :width]
        return frame


def _rows(plane: Any) -> Any:
    rows = np.frombuffer(plane, np.uint8).reshape(plane.height, -1)
    return rows[::-1] if plane.line_size < 0 else rows


def _in_rgb(frame: av.VideoFrame) -> av.VideoFrame:
    if not hasattr(_own, "converter"):
        _own.converter = VideoReformatter()
    converted: av.VideoFrame = _own.converter.reformat(frame, format="rgb24", threads=1)
    return converted
