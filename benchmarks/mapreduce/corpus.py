"""Seeded text whose words follow Zipf's law, as those of real text do."""

from __future__ import annotations

import os
from dataclasses import dataclass
from pathlib import Path

import msgspec
import numpy as np

VOCABULARY = 100_000
WORDS_PER_LINE = 12
WORDS_PER_DOCUMENT = 300
_WORDS_PER_DRAW = 60_000


@dataclass(frozen=True)
class Corpus:
    """`whole/` has one file, and `shards/` the same text in one file for each core."""

    job: str
    folder: Path

    @property
    def whole(self) -> Path:
        return self.folder / "whole" / ("0.txt" if self.job == "word_count" else "0.jsonl")

    @property
    def shards(self) -> Path:
        return self.folder / "shards"

    def write(self, size: int) -> None:
        random = np.random.default_rng(1)
        words, odds = _vocabulary(random), 1 / np.arange(1, VOCABULARY + 1)
        lines: list[bytes] = []
        while size > 0:
            drawn = random.choice(words, _WORDS_PER_DRAW, p=odds / odds.sum())
            for row in drawn.reshape(-1, WORDS_PER_LINE if self.job == "word_count" else WORDS_PER_DOCUMENT):
                text = " ".join(row)
                record = {"id": len(lines), "text": text}
                lines.append(
                    (text.encode() if self.job == "word_count" else msgspec.json.encode(record)) + b"\n"
                )
                size -= len(lines[-1])
        self.whole.parent.mkdir(parents=True)
        self.whole.write_bytes(b"".join(lines))
        self.shards.mkdir()
        cores = len(os.sched_getaffinity(0))
        for shard in range(cores):
            share = lines[len(lines) * shard // cores : len(lines) * (shard + 1) // cores]
            (self.shards / f"{shard}{self.whole.suffix}").write_bytes(b"".join(share))


def _vocabulary(random: np.random.Generator) -> np.ndarray:
    """The commonest word has two letters, and the rarest nine."""
    words: dict[str, None] = {}
    while len(words) < VOCABULARY:
        letters = random.integers(ord("a"), ord("z") + 1, 2 + int(np.log10(len(words) + 1) * 1.5))
        words["".join(map(chr, letters))] = None
    return np.array(list(words), object)
