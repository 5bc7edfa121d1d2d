"""The demo's program: for the longest word of each line of a text, the words that look most like it."""

from __future__ import annotations

import difflib
import re
from pydoc_data.topics import topics
from typing import Any

import snet

# The parts of Python's reference manual that `help()` shows, which every installation has.
TEXT = "\n".join(topics[topic] for topic in sorted(topics))


def words_of(text: str) -> list[str]:
    return re.findall(r"[a-z]+", text.lower())


@snet.box
def longest_word(line: str) -> dict[str, Any] | None:
    words = words_of(line)
    return {"word": max(words, key=len)} if words else None


class Lookalikes:
    def __init__(self) -> None:
        self._by_length: dict[int, list[str]] = {}
        for word in sorted(set(words_of(TEXT))):
            self._by_length.setdefault(len(word), []).append(word)

    def __call__(self, word: str) -> dict[str, Any]:
        others = [other for other in self._by_length.get(len(word), []) if other != word]
        return {"lookalikes": difflib.get_close_matches(word, others)}


net = longest_word >> snet.box(Lookalikes)
