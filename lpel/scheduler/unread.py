"""Frames whose split a core could not read. They wait until the client has sent its contents."""

from __future__ import annotations

from itertools import count

from lpel.scheduler.frames import Frame
from lpel.scheduler.pipeline import Pipeline
from lpel.scheduler.queues import Queues
from lpel.wire.messages import Message, Refill, Unread


class UnreadFrames:
    def __init__(self, job: int, pipeline: Pipeline, queues: Queues, out: list[Message]) -> None:
        self._job = job
        self._pipeline = pipeline
        self._queues = queues
        self._out = out
        self._numbers = count()
        self._waiting: dict[int, Frame] = {}

    def add(self, frame: Frame, split: bytes) -> None:
        self._waiting[number := next(self._numbers)] = frame
        self._out.append(Unread(self._job, number, split))

    def fill(self, refill: Refill) -> None:
        frame = self._waiting.pop(refill.number)
        frame.payloads = [refill.contents]
        if not frame.origin.is_sample:
            self._pipeline.resize(frame, frame.size + len(refill.contents))
        if not frame.origin.is_void:
            self._queues.share(frame)
