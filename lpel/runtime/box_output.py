"""A core's standard output and error. Each job has a pipe of its own, which its subprocesses inherit."""

from __future__ import annotations

import contextlib
import ctypes
import io
import os
import sys
from collections.abc import Callable
from typing import Any

from lpel.wire.messages import Message, Piped
from lpel.wire.shared_buffer import SharedBuffer

_STDOUT, _STDERR = 1, 2
_LINE_BUFFERED = 1


class BoxOutput:
    """`whose` gives the job for which the calling thread works."""

    def __init__(self, send: Callable[[Message], None], whose: Callable[[], int]) -> None:
        self._send = send
        self._whose = whose
        self._pipes: dict[int, int] = {}
        # Between jobs, output goes where the core's own errors go.
        self._own = self._current = os.dup(_STDERR)
        self._libc = libc = ctypes.CDLL(None)
        self._c_stdout = ctypes.c_void_p.in_dll(libc, "__stdoutp" if sys.platform == "darwin" else "stdout")
        # C keeps what it writes to a pipe until it has some thousands of bytes.
        libc.setvbuf(self._c_stdout, None, _LINE_BUFFERED, ctypes.c_size_t(io.DEFAULT_BUFFER_SIZE))

    def switch_to(self, job: int) -> None:
        if job not in self._pipes:
            reading, self._pipes[job] = os.pipe()
            self._send(Piped(job, SharedBuffer(reading, 0)))
            # New ones, since an earlier job may have closed or replaced them.
            sys.stdout, sys.stderr = self._stream(_STDOUT, "<stdout>"), self._stream(_STDERR, "<stderr>")
        self._point_at(self._pipes[job])

    def flush(self) -> None:
        """Whole lines are written at once. This writes the rest."""
        for stream in (sys.stdout, sys.stderr, sys.__stdout__):
            try:  # noqa: SIM105 - this runs after every firing
                stream.flush()  # type: ignore[union-attr]
            except Exception:
                pass  # A box may have closed the stream, or put anything in its place.
        self._libc.fflush(self._c_stdout)

    def drop(self, job: int) -> None:
        self._point_at(self._own)
        os.close(self._pipes.pop(job))

    def _point_at(self, pipe: int) -> None:
        if pipe != self._current:
            self._current = pipe
            os.dup2(pipe, _STDOUT)
            os.dup2(pipe, _STDERR)

    def _stream(self, descriptor: int, name: str) -> io.TextIOWrapper[Any]:
        def destination() -> int:
            # The calls of an async box go on while another job has its turn.
            pipe = self._pipes.get(self._whose(), self._current)
            return descriptor if pipe == self._current else pipe

        raw = _Standard(descriptor, name, destination)
        return io.TextIOWrapper(io.BufferedWriter(raw), "utf-8", "backslashreplace", line_buffering=True)


class _Standard(io.FileIO):
    def __init__(self, descriptor: int, name: str, destination: Callable[[], int]) -> None:
        super().__init__(descriptor, "w", closefd=False)
        self.name = name
        self._destination = destination

    def write(self, data: Any) -> int:
        with contextlib.suppress(BrokenPipeError):
            return os.write(self._destination(), data)
        return len(data)

    def seekable(self) -> bool:
        return False
