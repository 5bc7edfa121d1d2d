"""The files that a log consists of as it is rotated: renamed and begun again, or copied and truncated."""

from __future__ import annotations

import contextlib
import os
import time
from collections.abc import Sequence
from itertools import pairwise

from msgspec.structs import replace

from lpel.connectors.follow.logfile import LogFile, Place
from lpel.errors import CheckpointError
from lpel.io.compression import codec_of
from snet.model.warning import warn

# A server's workers turn to the new file one by one, so the old one is read until it has rested this long.
GRACE_SECONDS = 2.0


class RotatingLog:
    """`files` are open, oldest first. The last is, or was last seen, under the log's own name."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.files: list[LogFile] = []

    @property
    def places(self) -> list[Place]:
        self.files[-1].learn_head()
        places = [file.place for file in self.files]
        if not places[-1].head_bytes and (rotated := self._rotated()):
            places[-1] = replace(places[-1], newest_rotated=[*rotated.values()][-1].st_mtime_ns)
        return places

    @property
    def is_retiring(self) -> bool:
        """Whether an old file will be done with once it has rested."""
        return len(self.files) > 1 and any(file.size for file in self.files[1:])

    def resume(self, places: Sequence[Place]) -> None:
        for place in places:
            if not (file := self._find(place)):
                raise CheckpointError(
                    f"cannot resume {self.path}: the file that was being read is gone, changed or "
                    "compressed. Put it back beside the log, or delete the checkpoint to start again."
                )
            self.files.append(file)
        last, place = self.files[-1], places[-1]
        if last.path != self.path:
            self.files += self._rotated_since(os.stat(last.path).st_mtime_ns)
            self.notice_new_file()
        elif not place.head_bytes and (copies := self._rotated_since(place.newest_rotated)):
            copies[0].place = replace(copies[0].place, carried=place.carried)
            self.files[-1:] = [*copies, last]
        if self.files[-1].inode == place.inode:
            for copy, following in pairwise(self.files[len(places) - 1 :]):
                _join_cut_line(copy, following)

    def notice_new_file(self) -> None:
        with contextlib.suppress(FileNotFoundError):
            if os.stat(self.path).st_ino not in (file.inode for file in self.files):
                for file in self.files:
                    file.active_at = time.monotonic()
                self.files.append(LogFile(self.path))
            self.files[-1].learn_head()

    def read(self) -> tuple[LogFile, Place, bytes] | None:
        """The next whole lines, with their file and the place where they start."""
        index = 0
        while index < len(self.files):
            file = self.files[index]
            start, data = file.place, file.lines()
            if data is None:
                self._begin_again(index)
                continue
            is_done = not data and index == 0 and self._is_done(file)
            if data or (is_done and not start.is_copy and (data := file.last_line())):
                return file, start, data
            if is_done:
                self.files.pop(0).close()
            else:
                index += 1
        return None

    def close(self) -> None:
        while self.files:
            self.files.pop().close()

    def _is_done(self, file: LogFile) -> bool:
        has_rested = time.monotonic() >= file.active_at + GRACE_SECONDS
        return file.place.is_copy or (has_rested and self.is_retiring)

    def _begin_again(self, index: int) -> None:
        file = self.files[index]
        copy = self._find(file.place) if file.place.head_bytes else None
        if copy and copy.inode == file.inode:
            copy.close()
            copy = None
        file.place, file.unfinished = Place(file.inode, carried=file.unfinished), b""
        if copy:
            self.files.insert(index, copy)
            _join_cut_line(copy, file)
        else:
            warn(f"{self.path} was truncated, and is read again from its start")

    def _find(self, place: Place) -> LogFile | None:
        """The file itself under any name in the log's folder, or else a copy that is named after the log."""
        same = [path for path, status in self._neighbours().items() if status.st_ino == place.inode]
        with contextlib.suppress(FileNotFoundError):
            same = [self.path] if os.stat(self.path).st_ino == place.inode else same
        for path in [*same, *reversed(self._rotated() if place.head_bytes else {})]:
            with contextlib.suppress(FileNotFoundError):
                if (file := LogFile(path, place)).is_intact:
                    return file
                file.close()
        return None

    def _rotated_since(self, since: int) -> list[LogFile]:
        unread = []
        for path, status in self._rotated().items():
            if status.st_mtime_ns > since and status.st_ino not in (file.inode for file in self.files):
                if codec_of(path):
                    raise CheckpointError(f"cannot resume {self.path}: decompress {path}, which is unread")
                unread.append(path)
        return list(map(LogFile, unread))

    def _rotated(self) -> dict[str, os.stat_result]:
        """Such as access.log.1 and access.log-20260101, oldest first."""
        real = os.path.realpath(self.path)
        found = [
            (path, status)
            for path, status in self._neighbours().items()
            if path.startswith(real) and path[len(real) :][1:2].isdigit()
        ]
        return dict(sorted(found, key=lambda each: each[1].st_mtime_ns))

    def _neighbours(self) -> dict[str, os.stat_result]:
        """Any of them may be compressed or removed at any moment."""
        found = {}
        with os.scandir(os.path.dirname(os.path.realpath(self.path))) as entries:
            for entry in filter(os.DirEntry.is_file, entries):
                with contextlib.suppress(FileNotFoundError):
                    found[entry.path] = entry.stat()
        return found


def _join_cut_line(copy: LogFile, following: LogFile) -> None:
    copy.place = replace(copy.place, is_copy=True)
    following.place = replace(following.place, carried=copy.find_unfinished())
