"""Snapshots of a job's state, and checkpoints."""

from __future__ import annotations

from typing import Any

from msgspec import Struct

from lpel.wire.messages.base import Message, ToClient
from lpel.wire.messages.samples import Sampled
from lpel.wire.shared_buffer import Payload


class Snapshot(Struct, array_like=True):
    """All of a job's state after the first `position` items of its source."""

    position: int = 0
    # By keyed stage: how many batches it has taken, and what each of its lanes has saved.
    turns: dict[int, int] = {}
    states: dict[int, dict[int, Payload]] = {}
    # Only when a job with a deadline is stopped: the samples from beyond `position`.
    ahead: list[Sampled] = []
    # By timed stage: what `Watermark.save` gave.
    watermarks: dict[int, dict[str, Any]] = {}
    # How many more items came before it than `position`, which counts those of splits as they were guessed.
    surplus: int = 0


class Checkpoint(ToClient):
    """All that came of the input before this snapshot has been delivered, and nothing else."""

    snapshot: Snapshot


class CheckpointSaved(Message):
    job: int
    # For so long the client has taken no results.
    seconds: float


class Pages(ToClient):
    """Pages of state for the client to keep, by name. An empty one is to be forgotten."""

    pages: dict[str, Payload]


class Fetch(ToClient):
    """A lane that is being restored needs these pages."""

    stage: int
    lane: int
    generation: int
    names: list[str]


class Fetched(Message):
    job: int
    stage: int
    lane: int
    generation: int
    pages: dict[str, Payload]
