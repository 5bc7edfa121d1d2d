"""Pages: pieces of state that never change once written, so a snapshot has only to name them."""

from __future__ import annotations

import os
from collections import Counter

from snet.engine.storage.codec import Codec
from snet.engine.storage.page_file import PageFile

PAGE_BYTES = 4_000_000
# State that takes less memory than this is saved whole, inside the snapshot.
SMALL_BYTES = 4_000_000


class Pages:
    """The pages of one lane. If it `is_saved`, each new one is also put in `unsent`, to be kept elsewhere.

    So is the name of a page that no snapshot needs any more, with no bytes, unless a checkpoint may need it.
    """

    def __init__(self, *, is_saved: bool = False) -> None:
        self.is_saved = is_saved
        self.codec = Codec()
        self.file = PageFile()
        self.unsent: dict[str, bytes] = {}
        # A page is named after its writer and its number, so no two are ever alike.
        self.writer = os.urandom(6).hex()
        self.written = 0
        self.users: Counter[str] = Counter()
        # Pages written since the last snapshot, and since the last one for a checkpoint.
        self._in_no_snapshot: set[str] = set()
        self._in_no_checkpoint: set[str] = set()
        # Released pages that only the last snapshot needs.
        self._released: list[str] = []

    def write(self, data: bytes, *, is_read_here: bool = True) -> str:
        name = f"{self.writer}-{self.written}"
        if is_read_here:
            self.file.write(name, data)
        if self.is_saved:
            self.unsent[name] = data
            self._in_no_snapshot.add(name)
            self._in_no_checkpoint.add(name)
        self.written += 1
        self.users[name] = 1
        return name

    def take_unsent(self) -> dict[str, bytes]:
        unsent, self.unsent = self.unsent, {}
        return unsent

    def use(self, name: str) -> None:
        """Go on using a page of a snapshot."""
        self.users[name] += 1

    def release(self, name: str) -> None:
        self.users[name] -= 1
        if self.users[name]:
            return
        del self.users[name]
        if name in self.file:
            self.file.remove(name)
        if name in self._in_no_snapshot:
            if self.unsent.pop(name, None) is None:
                self.unsent[name] = b""
        elif name in self._in_no_checkpoint:
            self._released.append(name)
        self._in_no_snapshot.discard(name)
        self._in_no_checkpoint.discard(name)

    def note_saved(self, *, for_checkpoint: bool) -> None:
        self.unsent.update(dict.fromkeys(self._released, b""))
        self._released, self._in_no_snapshot = [], set()
        if for_checkpoint:
            self._in_no_checkpoint = set()
