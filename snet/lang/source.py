"""A program's text, and errors that point into it."""

from __future__ import annotations

import re
from bisect import bisect_right
from pathlib import Path

from snet.model.errors import ProgramError

MAX_BYTES = 1 << 20

_MARGIN = 60
_MAX_QUOTED = 60


class Source:
    """Places in the text are offsets, counted in characters."""

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            with path.open("rb") as file:
                data = file.read(MAX_BYTES + 1)
        except OSError as error:
            raise ProgramError(f"cannot read {path}: {error.strerror}") from None
        if len(data) > MAX_BYTES:
            raise ProgramError(f"{path} is too large: a program may have at most {MAX_BYTES:,} bytes")
        # Old programs have Latin-1 in their comments. Anywhere else, the scanner refuses what replaces it.
        self.text = re.sub(r"\r\n?", "\n", data.decode("utf-8-sig", "replace"))
        self._line_starts = [0, *(match.end() for match in re.finditer("\n", self.text))]

    def place(self, offset: int) -> str:
        line = bisect_right(self._line_starts, offset)
        return f"{self.path}:{line}:{offset - self._line_starts[line - 1] + 1}"

    def point(self, offset: int, message: str) -> str:
        """The place and the message, above the line itself and a caret."""
        before = self.text[max(0, offset - _MARGIN) : offset].rpartition("\n")[2]
        after = self.text[offset : offset + _MARGIN].partition("\n")[0]
        line = "".join(character if character.isprintable() else " " for character in before + after)
        return f"{self.place(offset)}: {message}\n    {line}\n    {' ' * len(before)}^"

    def error(self, offset: int, message: str) -> ProgramError:
        return ProgramError(self.point(offset, message))

    def quote(self, start: int, end: int) -> str:
        """A piece of the text on one short line."""
        text = " ".join(self.text[start:end].split())
        return text if len(text) <= _MAX_QUOTED else text[: _MAX_QUOTED - 4] + " ..."
