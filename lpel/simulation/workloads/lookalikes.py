"""The demo's program: for the longest word of each line of a book, the words that look most like it."""

from __future__ import annotations

import difflib
import re
from pathlib import Path
from typing import Any

import snet

BOOK = Path(__file__).with_name("data") / "alice.txt"


def _words(text: str) -> list[str]:
    return re.findall(r"[a-z]+", text.lower())


@snet.box
def longest_word(line: str) -> dict[str, Any] | None:
    words = _words(line)
    return {"word": max(words, key=len)} if words else None


class Lookalikes:
    def __init__(self) -> None:
        self._by_length: dict[int, list[str]] = {}
        for word in sorted(set(_words(BOOK.read_text(encoding="ascii")))):
            self._by_length.setdefault(len(word), []).append(word)

    def __call__(self, word: str) -> dict[str, Any]:
        others = [other for other in self._by_length.get(len(word), []) if other != word]
        return {"lookalikes": difflib.get_close_matches(word, others)}


net = longest_word >> snet.box(Lookalikes)
