"""A folder that holds a job's place in its source, its state and its place in its sinks, in one file.

The file is a line with the format and a checksum, and then a `Saved` in MessagePack.
"""

from __future__ import annotations

import contextlib
import os
import re
from pathlib import Path
from typing import Any

import msgspec
import xxhash

from lpel.errors import CheckpointError

FORMAT = 1
_HEADER = re.compile(rb"ralpel checkpoint (\d+) (\w+)")


class Saved(msgspec.Struct, kw_only=True):
    # See `snet.planner.fingerprint`.
    shape: str
    code: str
    source: str
    lanes: int
    # How many items of the source are done with.
    position: int = 0
    # What `Reader.position` gave for that point, if the source keeps a position of its own.
    source_position: Any = None
    turns: dict[int, int] = {}
    states: dict[int, dict[int, bytes]] = {}
    # Of a job with a deadline that was stopped: each `Sampled` from beyond `position`, pickled.
    ahead: list[bytes] = []
    # What `Sink.save` gave, for "sink" and "errors".
    outputs: dict[str, Any] = {}
    # Whether any snapshot was taken, and whether the job has run to its end.
    has_begun: bool = False
    is_finished: bool = False


class CheckpointFolder:
    """Locked from when it is made until `close`, or until the process ends."""

    def __init__(self, path: str) -> None:
        self.name = path
        self._folder = Path(path).absolute()
        import filelock  # It is slow to import, and most jobs have no checkpoint.

        self._lock = filelock.FileLock(self._folder / "lock", blocking=False, mode=0o600, thread_local=False)
        try:
            self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._lock.acquire()
        except filelock.Timeout:
            raise CheckpointError(f"the checkpoint folder {path} is in use by another job") from None
        except OSError as error:
            raise CheckpointError(f"cannot use {path} for checkpoints: {error.strerror}") from None

    def read(self) -> Saved | None:
        try:
            line, _, body = (self._folder / "checkpoint").read_bytes().partition(b"\n")
        except FileNotFoundError:
            return None
        except OSError as error:
            raise self.refusal(f"it cannot be read ({error.strerror})") from None
        header = _HEADER.fullmatch(line)
        if header and int(header[1]) > FORMAT:
            raise self.refusal(
                f"it has format {int(header[1])}, from a newer release; this one reads {FORMAT}"
            )
        if header and header[2].decode() == xxhash.xxh3_128_hexdigest(body):
            with contextlib.suppress(msgspec.DecodeError):
                return msgspec.msgpack.decode(body, type=Saved)
        raise self.refusal("it is damaged")

    def write(self, saved: Saved) -> None:
        """After a crash at any point, the folder holds this checkpoint or the one before."""
        body = msgspec.msgpack.encode(saved)
        draft = self._folder / "checkpoint.new"
        try:
            with open(draft, "wb", opener=_private) as file:
                file.write(f"ralpel checkpoint {FORMAT} {xxhash.xxh3_128_hexdigest(body)}\n".encode())
                file.write(body)
                file.flush()
                os.fsync(file.fileno())
            draft.replace(self._folder / "checkpoint")
            folder = os.open(self._folder, os.O_RDONLY)
            try:
                os.fsync(folder)
            finally:
                os.close(folder)
        except OSError as error:
            raise CheckpointError(f"cannot write a checkpoint to {self.name}: {error.strerror}") from None

    def refusal(self, cause: str, advice: str = "") -> CheckpointError:
        return CheckpointError(
            f"cannot resume from the checkpoint in {self.name}: {cause}. "
            f"{advice}To start again, delete that folder."
        )

    def close(self) -> None:
        self._lock.release()


def _private(path: str, flags: int) -> int:
    """The folder may be one that the user made, and that others can enter."""
    return os.open(path, flags, 0o600)
