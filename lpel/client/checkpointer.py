"""Decides whether a job may resume, and keeps its checkpoints."""

from __future__ import annotations

import pickle
from pathlib import Path

from msgspec.structs import replace

from lpel.client.checkpoint import CheckpointFolder, Saved
from lpel.errors import CheckpointError
from lpel.io.sink import Sink
from lpel.io.source import Reader, Source
from lpel.wire.messages import Snapshot
from lpel.wire.payloads import as_bytes, as_payload
from snet.planner.fingerprint import code_of, shape_of
from snet.planner.plan import Plan

# Such a class would be a stranger to its namesake in the next run, so a sample that holds one runs again.
_CLASS_BY_VALUE = b"_make_skeleton_"


class Checkpointer:
    """`outputs` holds the job's "sink" and, if it has one, that for "errors"."""

    def __init__(
        self, path: str, plan: Plan, source: Source, outputs: dict[str, Sink], accept_changes: bool
    ) -> None:
        if "sink" not in outputs or not all(output.can_resume for output in outputs.values()):
            raise CheckpointError(
                "a job with checkpoints must write to files or brokers, or to sinks that have save() and "
                "resume(): what went to a loop, a function or a pipe cannot be taken back"
            )
        fingerprint = source.fingerprint()
        if fingerprint is None:
            raise CheckpointError(
                "a job with checkpoints needs a source that can be replayed, such as a file or a list; "
                "a generator, a pipe, a camera, MQTT without client_id, or a live merge inside a merge "
                "cannot be"
            )
        self._outputs = outputs
        source.use_folder(Path(path, "input").absolute())
        for role, output in outputs.items():
            output.use_folder(Path(path, f"output-{role}").absolute())
        self._saved = Saved(shape=shape_of(plan), code=code_of(plan), source=fingerprint, lanes=0)
        self._folder = CheckpointFolder(path)
        try:
            self.earlier = self._folder.read()
            if self.earlier:
                self._require_same_job(self.earlier, accept_changes)
                ahead = self.earlier.ahead if self.earlier.code == self._saved.code else []
                self._saved = replace(self.earlier, code=self._saved.code, ahead=ahead)
        except BaseException:
            self.close()
            raise
        self.position = self._saved.position
        # Items that the reader must pass over, because it cannot start behind them.
        self.to_skip = self.position if self._saved.source_position is None else 0
        self._reader = Reader(iter(()))

    def open_reader(self, source: Source) -> Reader:
        self._reader = source.resume(self._saved.source_position)
        if not self._saved.is_finished:
            # Where a source starts may depend on when: the next run must start there too.
            self._saved.source_position = self._reader.position(0)
        return self._reader

    def lanes(self, cores: int) -> int:
        self._saved.lanes = self._saved.lanes or cores
        return self._saved.lanes

    def snapshot(self) -> Snapshot | None:
        """What the job starts from. Its positions count from there."""
        saved = self._saved
        states = {
            stage: {n: as_payload(data) for n, data in lanes.items()} for stage, lanes in saved.states.items()
        }
        ahead = list(map(pickle.loads, saved.ahead))
        return Snapshot(0, saved.turns, states, ahead) if saved.has_begun else None

    def save(self, snapshot: Snapshot | None = None, *, is_finished: bool = False) -> None:
        saved = self._saved
        if snapshot:
            saved.position, saved.turns, saved.has_begun = (
                self.position + snapshot.position,
                snapshot.turns,
                True,
            )
            saved.states = {
                stage: {lane: as_bytes(payload) for lane, payload in lanes.items()}
                for stage, lanes in snapshot.states.items()
            }
            saved.source_position = self._reader.position(snapshot.position)
            ahead = (pickle.dumps(replace(s, first=s.first - snapshot.position)) for s in snapshot.ahead)
            saved.ahead = [pickled for pickled in ahead if _CLASS_BY_VALUE not in pickled]
        if is_finished:
            saved.is_finished, saved.states, saved.ahead = True, {}, []
        saved.outputs = {role: output.save() for role, output in self._outputs.items()}
        self._folder.write(saved)
        for role, output in self._outputs.items():
            output.checkpointed(saved.outputs[role])
        if snapshot:
            self._reader.acknowledge(snapshot.position)

    def close(self) -> None:
        self._folder.close()

    def _require_same_job(self, earlier: Saved, accept_changes: bool) -> None:
        now, refusal = self._saved, self._folder.refusal
        if earlier.source != now.source:
            raise refusal("the input has changed")
        if earlier.shape != now.shape:
            raise refusal(
                f"the program is incompatible. Its state was [{earlier.shape}], and is now [{now.shape}]"
            )
        if earlier.code != now.code and not accept_changes:
            advice = "To go on with the new code, pass accept_changes=True or --accept-changes. "
            raise refusal("the program has changed", advice)
        if "errors" in earlier.outputs and "errors" not in self._outputs:
            raise refusal("the earlier run had a sink for errors, and this one has none")
