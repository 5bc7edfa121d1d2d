"""Each engine is a context manager that starts it, and gives a function that runs one `Task`."""

from __future__ import annotations

import contextlib
import socket
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from benchmarks.work import WORKS, Work


@dataclass(frozen=True)
class Task:
    job: str
    count: int
    # For a job on files: `whole/` and `shards/` hold the same input, and results go into `out/`.
    folder: Path

    @property
    def work(self) -> Work:
        return WORKS[self.job]

    @property
    def input(self) -> Path:
        return self.folder / "whole" / f"0.{self.job}"

    @property
    def output(self) -> Path:
        return self.folder / "out" / f"0.{self.job}"


# It returns the checksum of the results, or None if they are in files.
Run = Callable[[Task], list[float] | None]


def loopback_addresses(count: int) -> list[str]:
    with contextlib.ExitStack() as stack:
        listeners = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [f"127.0.0.1:{listener.getsockname()[1]}" for listener in listeners]
