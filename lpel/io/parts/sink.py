"""A sink that decides which parts there are, has cores write them, and commits them. It opens no payload.

Payloads are gathered until they make a part. If a checkpoint comes sooner, or they belong to many partitions,
they are *spooled*, and their pieces wait for more. A part is first *staged*, and gets its name only from this
sink: after the checkpoint that lists it, when its time is up, or at the end.
"""

from __future__ import annotations

import contextlib
import os
import time
from collections import Counter, deque
from collections.abc import Iterable
from math import inf
from typing import Any

from lpel.errors import OutputError
from lpel.io.errands import Errand, Errands, Kept, Outcome
from lpel.io.file_sink import FileSink
from lpel.io.names import is_object
from lpel.io.parts.folder import Folder
from lpel.io.parts.formats import Notes, PartFormat
from lpel.io.parts.staging import Piece, Staging
from lpel.io.parts.writing import Compose, Reshape, Spool, StagedPart, Written
from lpel.io.source import Source
from snet.model.shared_buffer import WORTH_SHARING

MAX_PARTITIONS = 100_000
# As the cores have encoded it, which for Parquet is before compression.
PART_BYTES = 64 << 20
# A core holds all that it spools, and the cores that made it hold it too until then.
_SPOOLED_BYTES = 16 << 20
# With checkpoints, unless the user has said how long a record may wait for its part to fill.
_ROLL_SECONDS = 60.0
# Each large payload holds a file descriptor while it waits.
_MOST_LARGE_PAYLOADS, _MOST_PAYLOADS = 128, 8192
_MOST_PARTS_AT_ONCE = 128


class FolderSink(FileSink):
    has_errands = True

    def __init__(self, folder: Folder, format: PartFormat, roll: float | None) -> None:
        super().__init__(folder.name, "text", folder.overwrite)
        self._folder, self._format, self._roll = folder, format, roll
        self.encoder, self.alteration = format.encoder, format.alteration
        self.errands: Errands = Errands()
        folder.rolls = roll is not None
        self._begin({"parts": 0})

    @property
    def can_resume(self) -> bool:
        return True

    @property
    def can_start_over(self) -> bool:
        return self._roll is None

    @property
    def place(self) -> str:
        return self._folder.path if is_object(self._name) else os.path.realpath(self._folder.path)

    def expect(self, source: Source) -> None:
        self._format.expect(source)
        self.encoder, self._folder.is_live = self._format.encoder, source.live

    def use_checkpoint(self, name: str) -> None:
        self._folder.checkpoint = name

    def check(self) -> None:
        with self._explaining():
            self._folder.check()

    def open(self) -> None:
        self.check()
        with self._explaining(), contextlib.ExitStack() as unless_opened:
            unless_opened.callback(self._folder.abort)
            self._begin({"parts": self._folder.open()})
            self._claim_staging()
            unless_opened.pop_all()

    def take(self, payload: bytes | Kept) -> None:
        if self._finished:
            raise self._gone()
        self._gathered.append(payload)
        self._gathered_bytes += len(payload)
        self._large += len(payload) > WORTH_SHARING
        if self._rolls_at == inf:
            self._set_alarm()
        with self._explaining():
            if self._gathered_bytes + self._sizes[""] >= min(PART_BYTES, self._folder.part_bytes):
                self._pass_on(is_part=True)
            elif self._has_enough_to_spool():
                self._pass_on(is_part=False)
        self.on_idle()

    def on_idle(self) -> None:
        with self._explaining():
            while self._under_way and self._under_way[0].is_done():
                self._note(self._under_way.popleft().result())
            if self._full:
                self._compose(self._full)
            if self._is_durable:
                if self._asks_at <= time.monotonic():
                    self.errands.want_checkpoint()
                    self._set_alarm(is_late=True)
            elif self._rolls_at <= time.monotonic():
                self._roll_all()
                self._commit()
            elif not self._under_way:
                self._sweep()

    def end(self, is_complete: bool) -> None:
        """No more records come, and the cores are about to leave."""
        if (is_complete or self._folder.is_live) and not self._finished:
            with self._explaining():
                self._roll_all(is_last=is_complete or not self._is_durable)

    def show(self) -> None:
        self.end(is_complete=False)

    def close(self) -> None:
        if self._finished:
            return
        with self._explaining():
            self._roll_all(is_last=True)
            self._commit(is_last=True)
            self._folder.close()

    def save(self) -> dict[str, Any]:
        if self._finished:
            return self._finished
        self._is_durable, self._is_clear = True, False
        with self._explaining():
            if self._rolls_at <= time.monotonic():
                self._roll_all()
            else:
                self._pass_on(is_part=False)
                self._settle()
            return self._folder.save() | {
                "parts": self._number,
                "files": self._files,
                "shape": self._shape,
                "notes": self._notes,
                "altered": self.altered,
                "pieces": {folder: list(pieces) for folder, pieces in self._pieces.items()},
                "staged": dict(self._staged),
            }

    def checkpointed(self, saved: Any) -> None:
        if not self._finished:
            with self._explaining():
                self._commit()
            self._is_clear = self._folder.is_shown and not self._needed()

    def resume(self, saved: dict[str, Any]) -> None:
        if self.place != saved["path"]:
            raise self._of_another_path(saved)
        if "parts" not in saved:
            raise OutputError(f"the checkpoint is of a job that wrote {self._name} as one file, not in parts")
        self._begin(saved)
        self._is_durable = True
        with self._explaining(), contextlib.ExitStack() as unless_resumed:
            unless_resumed.callback(self._folder.suspend)
            if self._folder.is_finished(saved):
                self._finished = saved
                return
            try:
                self._folder.resume(saved)
            except FileNotFoundError:
                raise self._gone() from None
            self._claim_staging()
            self._find_what_was_saved(saved)
            self._has_litter = True
            self._commit()
            unless_resumed.pop_all()
        if self._pieces or self._staged:
            self._set_alarm()

    def suspend(self) -> None:
        if self._is_clear:
            self.abort()
        self._folder.suspend()

    def abort(self) -> None:
        with contextlib.suppress(OSError):
            # In object storage, staging may by now be another job's.
            if not self._finished and (not is_object(self._name) or self._staging.is_claimed()):
                self._folder.abort()

    def _begin(self, saved: dict[str, Any]) -> None:
        self._is_durable = self._folder.checkpoint is not None
        self._gathered: list[bytes | Kept] = []
        self._gathered_bytes = self._large = 0
        self._under_way: deque[Outcome] = deque()
        self._is_spooling = self._has_litter = False
        # Whether the last checkpoint needs nothing from staging.
        self._is_clear = False
        self._finished = None
        # By partition: what has been spooled, and its size. Those that are full make a part at once.
        self._pieces: dict[str, list[Piece]] = {}
        self._sizes = Counter[str]()
        self._full: list[str] = []
        for folder, pieces in saved.get("pieces", {}).items():
            for piece in pieces:
                self._add_piece(folder, Piece(*piece))
        self._staged = {name: StagedPart(*part) for name, part in saved.get("staged", {}).items()}
        # The number of the next part, how many have been begun, and the shape of those that are committed.
        self._number: int = saved["parts"]
        self._files: int = saved.get("files", saved["parts"] if "path" in saved else 0)
        self._shape: str | None = saved.get("shape")
        self._notes: Notes = saved.get("notes", {})
        self.altered = saved.get("altered", 0)
        self._rolls_at = self._asks_at = inf
        self._holds_back: bool | None = None

    def _has_enough_to_spool(self) -> bool:
        """Partitions are always spooled. Where there are many, more is gathered, to keep pieces large."""
        enough = max(_SPOOLED_BYTES, len(self._pieces) * WORTH_SHARING) if self._format.partition_by else inf
        is_many = self._large >= _MOST_LARGE_PAYLOADS or len(self._gathered) >= _MOST_PAYLOADS
        return is_many or self._gathered_bytes >= enough

    def _claim_staging(self) -> None:
        self._staging = Staging(self._folder.staging)
        self._staging.claim()

    def _find_what_was_saved(self, saved: dict[str, Any]) -> None:
        """Some of the staged parts may have been committed since."""
        waiting, parts = self._staging.names(), self._folder.parts()
        moved = {name for name, part in self._staged.items() if part.file not in waiting}
        self._staged = {name: part for name, part in self._staged.items() if name not in moved}
        # Whoever uses the output of an endless job may take old parts away.
        is_whole = self._folder.is_live or len(parts.keys() | self._staged.keys()) == self._files
        if not (is_whole and waiting >= self._needed()):
            raise self._gone()
        if "notes" not in saved:
            self._notes = self._format.notes_of_format_1(saved, [str(self._folder.file(p)) for p in parts])
            self._shape = "" if parts else None

    def _set_alarm(self, *, is_late: bool = False) -> None:
        if seconds := self._roll or (_ROLL_SECONDS if self._is_durable else None):
            self._asks_at = time.monotonic() + seconds
            self._rolls_at = self._rolls_at if is_late else self._asks_at
            self.errands.wake_in(seconds)

    def _pass_on(self, *, is_part: bool) -> None:
        """Has what is gathered written: with `is_part` and one partition, as a part that its pieces begin."""
        payloads = self._gathered
        self._gathered, self._gathered_bytes, self._large = [], 0, 0
        if is_part and not self._format.partition_by:
            # Parts are in order, so this one needs all that was spooled before it.
            if self._is_spooling:
                self._wait(0)
            if payloads or self._pieces:
                self._compose([""], payloads)
        elif payloads:
            self._start(Spool(self._format, self._staging, self._is_durable), payloads)
            self._is_spooling = True

    def _compose(self, folders: Iterable[str], payloads: list[bytes | Kept] = []) -> None:  # noqa: B006
        """One part for each. An errand gets about as much as one full part."""
        name = f"part-{self._number:06}{self._format.suffix}"
        groups: list[dict[str, list[Piece]]] = [{}]
        size = 0
        for folder in list(folders):
            if size >= PART_BYTES or len(groups[-1]) >= _MOST_PARTS_AT_ONCE:
                groups, size = [*groups, {}], 0
            groups[-1][f"{folder}/{name}".lstrip("/")] = pieces = self._pieces.pop(folder, [])
            size += self._sizes.pop(folder, 0)
            self._files += 1
            self._has_litter |= bool(pieces)
        self._number, self._full = self._number + 1, []
        for group in groups:
            self._start(Compose(self._format, self._staging, self._is_durable, group, self._notes), payloads)

    def _start(self, errand: Errand, payloads: list[bytes | Kept]) -> None:
        self._wait(self.errands.most - 1)
        self._under_way.append(self.errands.start(errand, payloads))

    def _wait(self, most: int) -> None:
        while len(self._under_way) > most:
            self._note(self._under_way.popleft().result())
        self._is_spooling &= bool(self._under_way)

    def _note(self, written: Written) -> None:
        """In the order in which the errands were started."""
        self._notes = self._format.merged(self._notes, written.notes)
        self._staged |= written.parts
        self.altered += written.altered
        for folder, piece in written.pieces.items():
            self._add_piece(folder, piece)
        if len(self._pieces) > MAX_PARTITIONS:
            raise OutputError(
                f"cannot write {self._name}: partition_by= gives over {MAX_PARTITIONS:,} folders. "
                "Partition by labels with fewer values."
            )

    def _add_piece(self, folder: str, piece: Piece) -> None:
        self._pieces.setdefault(folder, []).append(piece)
        before = self._sizes[folder]
        self._sizes[folder] += piece.stop - piece.start
        if folder and before < PART_BYTES <= self._sizes[folder]:
            self._full.append(folder)

    def _roll_all(self, *, is_last: bool = False) -> None:
        """Stages all that has been taken."""
        self._rolls_at = self._asks_at = inf
        self._pass_on(is_part=True)
        self._wait(0)
        # An empty folder would not be a dataset.
        if self._pieces or (is_last and not self._files):
            self._compose(self._pieces or [""])
        self._settle()

    def _settle(self) -> None:
        """Waits for all errands. Readers of a folder take one part's schema for that of all."""
        self._wait(0)
        if not self._staged:
            return
        shape = self._format.shape(self._notes)
        committed = self._folder.parts() if self._shape not in (None, shape) else ()
        stale = {name: self._folder.file(name) for name in committed if name not in self._staged}
        stale |= {name: self._staging.place / p.file for name, p in self._staged.items() if p.shape != shape}
        for name, part in stale.items():
            self._start(Reshape(self._format, self._staging, self._is_durable, name, part, self._notes), [])
            self._has_litter = True
        self._wait(0)
        self._shape = shape

    def _commit(self, *, is_last: bool = False) -> None:
        """An earlier output stays until the end, unless there is no end."""
        if self._holds_back is None:
            self._holds_back = not self._folder.is_live and self._folder.replaces()
        if is_last or (not self._holds_back and (self._staged or self._may_show_empty())):
            if not self._staging.is_claimed():
                raise OutputError(f"cannot write {self._name}: another job has taken it over, or removed it")
            self._folder.commit({name: part.file for name, part in self._staged.items()})
            self._staged = {}
        self._sweep()

    def _may_show_empty(self) -> bool:
        return not (self._folder.is_shown or self._folder.replaces())

    def _sweep(self) -> None:
        """Only when no errand is under way, and no checkpoint needs more than there is now."""
        if self._has_litter:
            self._staging.keep_only(self._needed())
            self._has_litter = False

    def _needed(self) -> set[str]:
        spools = {piece.file for pieces in self._pieces.values() for piece in pieces}
        return spools | {part.file for part in self._staged.values()}
