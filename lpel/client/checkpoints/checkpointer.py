"""Decides whether a job may resume, and keeps its checkpoints."""

from __future__ import annotations

import contextlib
import os
import pickle

import msgspec
from msgspec.structs import replace

from lpel.client.checkpoints.folder import CheckpointFolder
from lpel.client.checkpoints.saved import FORMAT, Saved, SavedStep
from lpel.client.checkpoints.steps import match
from lpel.errors import CheckpointError
from lpel.io.names import is_object
from lpel.io.routing import title_of
from lpel.io.sink import REPEATS, Sink
from lpel.io.source import Reader, Source
from lpel.wire.hashing import hash_print
from lpel.wire.messages import Sampled, Snapshot
from lpel.wire.payloads import as_bytes, as_payload
from lpel.wire.saved_lanes import decode_lanes, encode_lanes
from snet.model.keys import groups_of_lane, overlap
from snet.model.warning import warn
from snet.planner.fingerprint import changes, fingerprint, renamed
from snet.planner.fingerprint.parts import HASH_SEED
from snet.planner.layouts import layouts
from snet.planner.plan import Plan

# Such a class would be a stranger to its namesake in the next run, so a sample that holds one runs again.
_CLASS_BY_VALUE = b"_make_skeleton_"


def _folder_at(path: str) -> CheckpointFolder:
    if not is_object(path):
        return CheckpointFolder(path)
    from lpel.client.checkpoints.stored import StoredCheckpoints

    return StoredCheckpoints(path)


class Checkpointer:
    """`outputs` holds the job's sinks by their roles."""

    def __init__(
        self,
        path: str,
        plan: Plan,
        source: Source,
        outputs: dict[str, Sink],
        accept_changes: bool,
        *,
        travels: bool,
    ) -> None:
        unfit = next((role for role, output in outputs.items() if not output.can_resume), None)
        if unfit or outputs.keys() <= {"errors"}:
            which = f"{title_of(unfit)} cannot resume. A" if unfit and unfit != "sink" else "a"
            raise CheckpointError(
                f"{which} job with checkpoints must write to what lpel.write gives, or to sinks that have "
                "save() and resume(): what went to a loop, a function or a pipe cannot be taken back. "
                "If writing a record again does no harm, wrap your function or sink in lpel.idempotent."
            )
        # The stamp comes first, so that it is out of date if the source changes while it is being read.
        stamp = source.quick_fingerprint()
        source_print = "" if stamp else source.fingerprint()
        if source_print is None:
            raise CheckpointError(
                "a job with checkpoints needs a source that can be replayed, such as a file or a list; "
                "a generator, a pipe, a camera, MQTT without client_id, or a live merge inside a merge "
                "cannot be"
            )
        self._outputs = outputs
        self._layouts = layouts(plan)
        self._saved = Saved(program=fingerprint(plan, source.functions), source=source_print)
        self._saved.source_stamp = stamp
        if hashing := [parts for parts in self._saved.program.values() if HASH_SEED in parts]:
            seed = hash_print(of_cores=travels)
            for parts in hashing:
                parts[HASH_SEED] = seed
        self._has_passing_seed = bool(hashing) and not travels and seed != hash_print(of_cores=True)
        # By stage.
        self._steps: dict[int, SavedStep] = {}
        self._effects: list[str] = []
        self._lanes = 0
        self._folder = _folder_at(os.fspath(path))
        self.pages = self._folder.pages
        try:
            self._folder.lend_to(source, outputs)
            self.earlier = self._read(plan, source, accept_changes)
            if self.earlier:
                self._go_on_from(self.earlier, accept_changes)
                self._folder.restore(self.earlier)
        except BaseException:
            self.close()
            raise
        self.position = self._saved.position
        # Items that the reader must pass over, because it cannot start behind them.
        self.to_skip = self.position if self._saved.source_position is None else 0
        self.bookmark = self._saved.bookmark
        self._by_offset = False
        self._reader = Reader(iter(()))

    def open_reader(self, source: Source) -> Reader:
        for effect in self._effects:
            warn(effect)
        if self._has_passing_seed:
            warn(
                "the program calls hash(), which differs in each Python process, so no later run can resume "
                "this inline job. Start Python with PYTHONHASHSEED=0, or run the job on cores."
            )
        self._reader = source.resume(self._saved.source_position)
        self._reader.use_bookmarks(self.bookmark)
        if not self._saved.is_finished:
            # Where a source starts may depend on when: the next run must start there too.
            self._saved.source_position = self._reader.position(0)
        return self._reader

    def snapshot(self, lanes: int, *, by_offset: bool = False) -> Snapshot | None:
        """What the job starts from, on so many lanes. Its positions count from there.

        `by_offset` says that it takes samples, from a source whose items may stand for bytes.
        """
        self._lanes, self._by_offset = lanes, by_offset
        if not self._saved.has_begun:
            return None
        snapshot = Snapshot(ahead=self._samples())
        for stage, step in self._steps.items():
            snapshot.turns[stage] = step.turns
            if step.watermark is not None:
                snapshot.watermarks[stage] = step.watermark
            for lane in range(lanes):
                groups = groups_of_lane(lane, lanes)
                if inherited := [each for each in step.lanes if overlap(each.groups, groups)]:
                    snapshot.states.setdefault(stage, {})[lane] = as_payload(encode_lanes(inherited))
        return snapshot

    def save(self, snapshot: Snapshot | None = None, *, is_finished: bool = False) -> None:
        saved = self._saved
        if snapshot:
            saved.position, saved.has_begun = self.position + snapshot.position + snapshot.surplus, True
            saved.steps = [self._saved_step(snapshot, stage) for stage in self._layouts]
            saved.source_position = self._reader.position(snapshot.position)
            saved.bookmark = self._reader.bookmark(snapshot.position)
            ahead = (pickle.dumps(replace(s, first=s.first - snapshot.position)) for s in snapshot.ahead)
            saved.samples = [pickled for pickled in ahead if _CLASS_BY_VALUE not in pickled]
            saved.samples_for = self._samples_for() if saved.samples else ""
        if is_finished:
            saved.is_finished, saved.steps, saved.samples = True, [], []
        saved.outputs = {role: output.save() for role, output in self._outputs.items()}
        self._folder.write(saved)
        for role, output in self._outputs.items():
            output.checkpointed(saved.outputs[role])
        if snapshot:
            self._reader.acknowledge(snapshot.position)

    def close(self) -> None:
        self._folder.close()

    def _read(self, plan: Plan, source: Source, accept_changes: bool) -> Saved | None:
        found, now = self._folder.read(), self._saved
        try:
            earlier = msgspec.msgpack.decode(found[1], type=Saved) if found and found[0] == FORMAT else None
            if now.source_stamp:
                is_untouched = earlier and earlier.source_stamp == now.source_stamp
                now.source = earlier.source if earlier and is_untouched else source.fingerprint() or ""
            if earlier or not found:
                return earlier
            from lpel.client.format1.upgrade import upgrade

            return upgrade(found[1], now, plan, source, self._folder, accept_changes)
        except msgspec.DecodeError:
            raise self._folder.refusal("it is damaged") from None

    def _go_on_from(self, earlier: Saved, accept_changes: bool) -> None:
        now, refusal = self._saved, self._folder.refusal
        if earlier.source != now.source:
            raise refusal("the input has changed")
        if "errors" in earlier.outputs and "errors" not in self._outputs:
            raise refusal("the earlier run had a sink for errors, and this one has none")
        if lost := [name for lane in earlier.lanes for name in lane.pages if name not in self.pages]:
            raise refusal(f"it is damaged: the file pages/{lost[0]} is missing")
        matching = match(
            earlier.steps, self._layouts if earlier.has_begun and not earlier.is_finished else {}
        )
        if matching.obstacles:
            raise refusal("; ".join(matching.obstacles))
        effects = [*matching.effects, *self._changes_of_sinks(earlier)]
        changed = changes(renamed(earlier.program, matching.new_titles), now.program)
        if (changed or effects) and not accept_changes:
            unsaid = [text for text in changed if not any(each.startswith(f"{text}, ") for each in effects)]
            raise self._folder.refusal_of_changes([*unsaid, *effects])
        self._steps, self._effects = matching.steps, effects
        samples = [] if changed else earlier.samples
        self._saved = replace(earlier, program=now.program, source_stamp=now.source_stamp, samples=samples)

    def _changes_of_sinks(self, earlier: Saved) -> list[str]:
        before, now = earlier.outputs, self._outputs
        for role in before.keys() & now.keys():
            if (before[role] == REPEATS) != now[role].resumes_by_repeating:
                raise self._folder.refusal(f"{title_of(role)} is of another kind than in the earlier run")
        gone = [title_of(role) for role in before if role not in now]
        new = [title_of(role) for role in now if role not in before and role != "errors"]
        if earlier.is_finished and (gone or new):
            raise self._folder.refusal("the earlier run has finished, and it had other sinks")
        return [
            *(f"what {title} has written stays unfinished" for title in gone),
            *(f"{title} gets only the results from here on" for title in new),
        ]

    def _saved_step(self, snapshot: Snapshot, stage: int) -> SavedStep:
        states = snapshot.states.get(stage, {})
        return SavedStep(
            layout=self._layouts[stage],
            turns=snapshot.turns.get(stage, 0),
            watermark=snapshot.watermarks.get(stage),
            lanes=[lane for n in sorted(states) for lane in decode_lanes(as_bytes(states[n]))],
        )

    def _samples(self) -> list[Sampled]:
        """Those that cannot be used run again."""
        if self._saved.samples and self._saved.samples_for == self._samples_for():
            with contextlib.suppress(Exception):
                return list(map(pickle.loads, self._saved.samples))
        return []

    def _samples_for(self) -> str:
        from importlib.metadata import version

        lanes = self._lanes if self._layouts else "any"
        return f"{version('ralpel')} on {lanes} lanes, by {'bookmark' if self._by_offset else 'count'}"
