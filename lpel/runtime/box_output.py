"""A core's standard output and error. Each job has a pipe of its own, which its subprocesses inherit."""

from __future__ import annotations

import contextlib
import ctypes
import io
import os
import sys
import threading
from collections.abc import Callable
from typing import Any, NamedTuple

from lpel.wire.messages import Message, Piped
from lpel.wire.shared_buffer import SharedBuffer

_STDOUT, _STDERR = 1, 2
_LINE_BUFFERED = 1


class BoxOutput:
    """`whose` gives the job for which the calling thread works."""

    def __init__(self, send: Callable[[Message], None], whose: Callable[[], int]) -> None:
        self._send = send
        self._whose = whose
        self._jobs: dict[int, _Destination] = {}
        self._thread: int | None = None
        self._streams: tuple[object, ...] = ()
        self._was_written = False
        # Between jobs, output goes where the core's own errors go.
        self._own = self._current = self._destination(os.dup(_STDERR))
        self._libc = libc = ctypes.CDLL(None)
        self._c_stdout = ctypes.c_void_p.in_dll(libc, "__stdoutp" if sys.platform == "darwin" else "stdout")
        # C keeps what it writes to a pipe until it has some thousands of bytes.
        libc.setvbuf(self._c_stdout, None, _LINE_BUFFERED, ctypes.c_size_t(io.DEFAULT_BUFFER_SIZE))

    def switch_to(self, job: int) -> None:
        self._thread = threading.get_ident()
        if job not in self._jobs:
            reading, writing = os.pipe()
            self._jobs[job] = self._destination(writing)
            self._send(Piped(job, SharedBuffer(reading, 0)))
            # New ones, since an earlier job may have closed or replaced them.
            sys.stdout, sys.stderr = self._stream(_STDOUT, "<stdout>"), self._stream(_STDERR, "<stderr>")
            self._streams = (sys.stdout, sys.stderr)
        self._point_at(self._jobs[job])

    def flush(self) -> None:
        """Whole lines are written at once. This writes the rest."""
        is_untouched = not self._was_written and (sys.stdout, sys.stderr) == self._streams
        for stream in (sys.__stdout__,) if is_untouched else (sys.stdout, sys.stderr, sys.__stdout__):
            try:  # noqa: SIM105 - this runs after every firing
                stream.flush()  # type: ignore[union-attr]
            except Exception:
                pass  # A box may have closed the stream, or put anything in its place.
        self._was_written = False
        self._libc.fflush(self._c_stdout)

    def drop(self, job: int) -> None:
        self._point_at(self._own)
        pipe, buffers = self._jobs.pop(job)
        for buffer in buffers.values():
            buffer.flush()
        os.close(pipe)

    def _point_at(self, destination: _Destination) -> None:
        if destination is not self._current:
            self._current = destination
            os.dup2(destination.pipe, _STDOUT)
            os.dup2(destination.pipe, _STDERR)

    def _stream(self, descriptor: int, name: str) -> io.TextIOWrapper[Any]:
        def buffer() -> io.BufferedWriter[Any]:
            # The calls of an async box go on while another job has its turn.
            self._was_written = True
            return self._jobs.get(self._whose(), self._current).buffers[descriptor]

        standard: Any = _Standard(descriptor, name, buffer)
        return io.TextIOWrapper(
            standard, "utf-8", "backslashreplace", line_buffering=True, write_through=True
        )

    def _destination(self, pipe: int) -> _Destination:
        def raw(descriptor: int) -> _Raw:
            def target() -> int:
                # A box may have redirected the descriptor. To any other thread, a turn can end in mid-write.
                has_turn = pipe == self._current.pipe and threading.get_ident() == self._thread
                return descriptor if has_turn else pipe

            return _Raw(target)

        return _Destination(pipe, {each: io.BufferedWriter(raw(each)) for each in (_STDOUT, _STDERR)})


class _Destination(NamedTuple):
    """A job's pipe, and the unfinished lines that wait for it."""

    pipe: int
    buffers: dict[int, io.BufferedWriter[Any]]


class _Standard(io.BufferedIOBase):
    def __init__(self, descriptor: int, name: str, buffer: Callable[[], io.BufferedWriter[Any]]) -> None:
        self.name = name
        self._descriptor = descriptor
        self._buffer = buffer

    def write(self, data: Any) -> int:
        return self._buffer().write(data)

    def flush(self) -> None:
        self._buffer().flush()

    def fileno(self) -> int:
        return self._descriptor

    def writable(self) -> bool:
        return True


class _Raw(io.RawIOBase):
    def __init__(self, target: Callable[[], int]) -> None:
        self._target = target

    def write(self, data: Any) -> int:
        with contextlib.suppress(BrokenPipeError):
            return os.write(self._target(), data)
        return len(data)

    def writable(self) -> bool:
        return True
