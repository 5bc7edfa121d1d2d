"""What a checkpoint holds. These names are stored, so a change to them needs a new format."""

from __future__ import annotations

from typing import Any

from msgspec import Struct

from lpel.io.bookmark import Bookmark
from snet.engine.storage.storage import SavedLane
from snet.planner.fingerprint import Fingerprint
from snet.planner.layouts import Layout

FORMAT = 2


class SavedStep(Struct, kw_only=True):
    """The state of one step."""

    layout: Layout
    # How many batches it has taken.
    turns: int = 0
    watermark: dict[str, Any] | None = None
    lanes: list[SavedLane] = []


class Saved(Struct, kw_only=True):
    program: Fingerprint
    source: str
    # While `Source.quick_fingerprint` gives this, the source is the same and need not be hashed again.
    source_stamp: str | None = None
    # How many items of the source are done with.
    position: int = 0
    # What `Reader.position` gave for that point, if the source keeps a position of its own.
    source_position: Any = None
    # What `Reader.bookmark` gave for it. Without one, files are read from their start to get there.
    bookmark: Bookmark | None = None
    steps: list[SavedStep] = []
    # Of a job with a deadline that was stopped: each `Sampled` from beyond `position`, pickled. They only
    # save work, and suit only the release and number of lanes that `samples_for` names.
    samples: list[bytes] = []
    samples_for: str = ""
    # What `Sink.save` gave, for "errors", and for "sink" or each "sink-NAME".
    outputs: dict[str, Any] = {}
    # In object storage: the objects that hold the files which the source and sinks keep, by their paths.
    kept: dict[str, str] = {}
    # Whether any snapshot was taken, and whether the job has run to its end.
    has_begun: bool = False
    is_finished: bool = False

    @property
    def lanes(self) -> list[SavedLane]:
        return [lane for step in self.steps for lane in step.lanes]
