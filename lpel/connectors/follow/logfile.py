"""One file of a log, whatever it is called by now."""

from __future__ import annotations

import os
import time

import msgspec
from msgspec.structs import replace
from xxhash import xxh3_64_hexdigest

from lpel.errors import InputError
from lpel.io.lines import MAX_LINE_BYTES

_CHUNK_BYTES = 1 << 18
_HEAD_BYTES = 1024


class Place(msgspec.Struct, frozen=True):
    """The start of a line. Inodes are reused and survive truncation, so a file is also known by its head."""

    inode: int
    offset: int = 0
    line: int = 1
    head_bytes: int = 0
    head_hash: str = xxh3_64_hexdigest(b"")
    # The start of the first line, if truncation cut that line in two.
    carried: bytes = b""
    # This is the copy that was made for a truncation, so its unfinished line goes on in the next file.
    is_copy: bool = False
    # For a file that has no head yet: the time of the newest rotated file, after which any is a copy of it.
    newest_rotated: int = 0


class LogFile:
    def __init__(self, path: str, place: Place | None = None) -> None:
        self.path = path
        self._file = open(path, "rb", buffering=0)  # noqa: SIM115
        self.inode = os.fstat(self._file.fileno()).st_ino
        self.place = replace(place, inode=self.inode) if place else Place(self.inode)
        # What followed the last line end, when the file was last read to its end.
        self.unfinished = b""
        self.active_at = time.monotonic()

    @property
    def size(self) -> int:
        return os.fstat(self._file.fileno()).st_size

    @property
    def unread_bytes(self) -> int:
        return max(self.size - self.place.offset - len(self.unfinished), 0)

    @property
    def is_intact(self) -> bool:
        """Whether the file still holds what has been read of it."""
        place = self.place
        return self.size >= place.offset and self._hash(place.head_bytes) == place.head_hash

    def learn_head(self) -> None:
        """Before it is read, so that a truncation is noticed even then."""
        if not self.place.head_bytes and (size := min(self.size, _HEAD_BYTES)):
            self.place = replace(self.place, head_bytes=size, head_hash=self._hash(size))

    def lines(self) -> bytes | None:
        """The next whole lines, if there are any. None if the file has been truncated."""
        data, end = self._read_to_line_end()
        # Checked after reading, so that bytes from after a truncation are never taken for the old file's.
        if not self.is_intact or (not end and not data.startswith(self.unfinished)):
            return None
        self.unfinished = b"" if end and len(data) >= _CHUNK_BYTES else data[end:]
        return self._advance(data[:end]) if end else b""

    def last_line(self) -> bytes:
        """What a file that will grow no more holds after its last line end, as a line."""
        rest, self.unfinished = self.unfinished, b""
        return self._advance(rest) + b"\n" if rest else b""

    def find_unfinished(self) -> bytes:
        """What follows the last line end, however much is unread before it."""
        size = self.size
        start = max(self.place.offset, size - _CHUNK_BYTES)
        return os.pread(self._file.fileno(), size - start, start).rpartition(b"\n")[2]

    def close(self) -> None:
        self._file.close()

    def _read_to_line_end(self) -> tuple[bytes, int]:
        size = _CHUNK_BYTES
        while True:
            data = os.pread(self._file.fileno(), size, self.place.offset)
            if data.startswith(b"\0"):
                # A writer that does not append leaves a hole where the truncated lines were.
                self.place = replace(
                    self.place, offset=self.place.offset + len(data) - len(data.lstrip(b"\0"))
                )
            elif (end := data.rfind(b"\n") + 1) or len(data) < size:
                return data, end
            elif size > MAX_LINE_BYTES:
                raise InputError(f"{self.path}, line {self.place.line}: over {MAX_LINE_BYTES:,} bytes")
            else:
                size = min(size * 8, MAX_LINE_BYTES + 1)

    def _advance(self, data: bytes) -> bytes:
        was = self.place
        offset, line = was.offset + len(data), was.line + data.count(b"\n")
        head_bytes = max(min(offset, _HEAD_BYTES), was.head_bytes)
        head_hash = was.head_hash if head_bytes == was.head_bytes else self._hash(head_bytes)
        self.place = Place(self.inode, offset, line, head_bytes, head_hash, is_copy=was.is_copy)
        self.active_at = time.monotonic()
        return was.carried + data

    def _hash(self, size: int) -> str:
        return xxh3_64_hexdigest(os.pread(self._file.fileno(), size, 0))
