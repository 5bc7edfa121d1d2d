"""Ordered files that the cores write. The client hears a summary of each batch, and says where it goes."""

from __future__ import annotations

import contextlib
import os
from collections import deque
from collections.abc import Iterator, Mapping, Sequence

import msgspec
from msgspec import Struct

from lpel.errors import OutputError
from lpel.io.errands import Errand, Errands, Kept, Outcome
from lpel.io.file_sink import FileSink, Opener
from lpel.io.routing import is_named, shares_in
from lpel.wire.shared_buffer import Payload

# An errand costs the conductor as much as a batch does, so it writes several.
_ERRAND_BYTES = 12 << 20
_ERRAND_PAYLOADS = 64

# By the role of each file that has a share: its head, and the size of its body.
_Summary = dict[str, tuple[bytes, int]]
# An unfinished file's path, and its device and inode.
_Place = tuple[str, tuple[int, int]]


class Summariser(Struct):
    """It runs on the cores, on what the job's encoder has given."""

    openers: dict[str, Opener]

    def __call__(self, payload: Payload) -> bytes:
        return msgspec.msgpack.encode({role: (head, len(body)) for role, head, body in self.opened(payload)})

    def shares(self, payload: Payload) -> Iterator[tuple[str, bytes]]:
        if any(map(is_named, self.openers)):
            return shares_in(payload)  # type: ignore[return-value]
        return zip(self.openers, [payload], strict=True)

    def opened(self, payload: Payload) -> Iterator[tuple[str, bytes, memoryview]]:
        return ((role, *self.openers[role](share)) for role, share in self.shares(payload))


class _Write(Errand):
    """Running it twice, or after the job has failed, does no harm. `starts` are by payload and role."""

    def __init__(self, summariser: Summariser, places: dict[str, _Place], starts: list[dict[str, int]]):
        self._summariser = summariser
        self._places = places
        self._starts = starts

    def can_run_here(self) -> bool:
        found = ((os.stat(path), identity) for path, identity in self._places.values())
        return all((status.st_dev, status.st_ino) == identity for status, identity in found)

    def run(self, payloads: Sequence[bytes]) -> None:
        with contextlib.ExitStack() as stack:
            files = {role: stack.enter_context(open(path, "r+b")) for role, (path, _) in self._places.items()}
            for payload, starts in zip(payloads, self._starts, strict=True):
                for role, _, body in self._summariser.opened(payload):
                    files[role].seek(starts[role])
                    files[role].write(body)


class _Fetch(Errand):
    def can_run_here(self) -> bool:
        return True

    def run(self, payloads: Sequence[bytes]) -> bytes:
        return payloads[0]


class SharedWriter:
    """Takes the batches for `files`, by role, in a job without checkpoints. Each must have an `opener`."""

    def __init__(self, files: Mapping[str, FileSink]) -> None:
        self.errands = Errands()
        self.summariser = Summariser({role: file.opener for role, file in files.items() if file.opener})
        self._files = files
        self._gathered: list[Kept] = []
        self._starts: list[dict[str, int]] = []
        self._places: dict[str, _Place] = {}
        self._under_way: deque[Outcome] = deque()

    def take(self, payload: Kept) -> None:
        summary = msgspec.msgpack.decode(payload.summary, type=_Summary)
        if not all(self._files[role].fits(head) for role, (head, _) in summary.items()):
            self._pass_on()
            for role, share in self.summariser.shares(self.errands.start(_Fetch(), [payload]).result()):
                self._files[role].take(share)
            return
        self._gathered.append(payload)
        self._starts.append(starts := {})
        for role, (head, size) in summary.items():
            path, identity, starts[role] = self._files[role].reserve(head, size)
            self._places[role] = path, identity
        if sum(map(len, self._gathered)) >= _ERRAND_BYTES or len(self._gathered) >= _ERRAND_PAYLOADS:
            self._pass_on()

    def on_idle(self) -> None:
        while self._under_way and self._under_way[0].is_done():
            self._wait(len(self._under_way) - 1)

    def end(self, is_complete: bool) -> None:
        """No more records come, and the cores are about to leave."""
        if is_complete:
            self._pass_on()
            self._wait(0)

    def _pass_on(self) -> None:
        if self._gathered:
            self._wait(self.errands.most - 1)
            errand = _Write(self.summariser, self._places, self._starts)
            self._under_way.append(self.errands.start(errand, self._gathered))
            self._gathered, self._starts, self._places = [], [], {}

    def _wait(self, most: int) -> None:
        while len(self._under_way) > most:
            try:
                self._under_way.popleft().result()
            except OSError as error:
                names = " or ".join(file.name for file in self._files.values())
                raise OutputError(f"cannot write {names}: {error.strerror or error}") from error
