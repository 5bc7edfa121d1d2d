"""One ordered file that the cores write. The client only says where each batch's bytes go."""

from __future__ import annotations

import os
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass

from lpel.io.errands import Errand, Errands, Kept, Outcome
from lpel.io.file_sink import FileSink
from lpel.io.sink import Sink
from lpel.wire.payloads import data_bytes

# An errand costs the conductor as much as a batch does, so it writes several.
_ERRAND_BYTES = 12 << 20
_ERRAND_PAYLOADS = 64


@dataclass
class _Write(Errand):
    """Gives how many values were altered. Running it twice, or after the job has failed, does no harm."""

    path: str
    # The file's device and inode.
    identity: tuple[int, int]
    start: int
    stop: int
    trailer_bytes: int

    def can_run_here(self) -> bool:
        status = os.stat(self.path)
        return (status.st_dev, status.st_ino) == self.identity

    def run(self, payloads: Sequence[bytes]) -> int:
        altered = 0
        with open(self.path, "r+b") as file:
            file.seek(self.start)
            for payload in payloads:
                end = len(payload) - self.trailer_bytes
                file.write(memoryview(payload)[:end])
                altered += int.from_bytes(payload[end:])
            assert file.tell() == self.stop
        return altered


class SharedSink(Sink):
    """Stands for a `file` whose payloads go where it says, in a job without checkpoints."""

    has_errands = True

    def __init__(self, file: FileSink) -> None:
        self.errands = Errands()
        self._file = file
        self._gathered: list[Kept] = []
        self._bytes = 0
        self._under_way: deque[Outcome] = deque()

    def open(self) -> None:
        self._file.open()

    def take(self, payload: Kept) -> None:  # type: ignore[override]
        self._gathered.append(payload)
        self._bytes += data_bytes(len(payload)) - self._file.trailer_bytes
        if self._bytes >= _ERRAND_BYTES or len(self._gathered) >= _ERRAND_PAYLOADS:
            self._pass_on()

    def on_idle(self) -> None:
        while self._under_way and self._under_way[0].is_done():
            self._wait(len(self._under_way) - 1)

    def end(self, is_complete: bool) -> None:
        """No more records come, and the cores are about to leave."""
        if is_complete:
            self._pass_on()
            self._wait(0)

    def close(self) -> None:
        self._file.close()

    def abort(self) -> None:
        self._file.abort()

    def warnings(self) -> list[str]:
        return self._file.warnings()

    def _pass_on(self) -> None:
        if self._gathered:
            self._wait(self.errands.most - 1)
            path, identity, start = self._file.reserve(self._bytes)
            errand = _Write(path, identity, start, start + self._bytes, self._file.trailer_bytes)
            self._under_way.append(self.errands.start(errand, self._gathered))
            self._gathered, self._bytes = [], 0

    def _wait(self, most: int) -> None:
        while len(self._under_way) > most:
            self._file.note_written(self._under_way.popleft().result)
