"""Inputs for the five batch jobs, in blocks of equal size whose contents differ by Zipf's law.

Every line of a file has the same length, and is either rich or plain. In the block of rank r, the share
r^-skew of the lines is rich. So at skew 0 all lines are, and at skew 2 few are outside one block.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.random import Generator

BLOCKS = 16
ORDERS = {
    "shuffled": (np.random.default_rng(1).permutation(BLOCKS) + 1).tolist(),
    "costly-last": list(range(BLOCKS, 0, -1)),
}
# Lines are drawn from so many of each kind, which is more than a firing sees.
_DISTINCT_LINES = 30_000
_SHIP_MODES = ("AIR", "FOB", "MAIL", "RAIL", "REG AIR", "SHIP", "TRUCK")


@dataclass(frozen=True)
class Data:
    suffix: str
    lines: int
    # Makes a rich or a plain line.
    line: Callable[[Generator, bool], str]
    header: str = ""

    @cached_property
    def _pool(self) -> np.ndarray:
        random = np.random.default_rng(1)
        kinds = [[self.line(random, rich) for _ in range(_DISTINCT_LINES)] for rich in (False, True)]
        width = max(len(line) for lines in kinds for line in lines)
        return np.array([[f"{line:{width}}\n" for line in lines] for lines in kinds], "S")

    def write(self, stem: Path, skew: float, ranks: Sequence[int], scale: float = 1.0) -> Path:
        """The blocks of these ranks, in this order."""
        random, pool = np.random.default_rng(list(ranks)), self._pool
        size, path = int(self.lines * scale) // BLOCKS, stem.with_suffix(self.suffix)
        with path.open("wb") as file:
            file.write(self.header.encode())
            for rank in ranks:
                is_rich = random.random(size) < float(rank) ** -skew
                file.write(pool[is_rich.astype(int), random.integers(_DISTINCT_LINES, size=size)].tobytes())
        return path


def _words(random: Generator, count: int) -> list[str]:
    """Of five letters, from 10,000 whose frequencies fall with their rank."""
    return [f"w{rank:04}" for rank in (10_000 ** random.random(count)).astype(int)]


def _text(random: Generator, rich: bool, words: int) -> str:
    """So many words, or one link of the same length."""
    return (
        " ".join(_words(random, words))
        if rich
        else f"https://example.org/{random.integers(100):0{words * 6 - 21}}"
    )


def _prose(random: Generator, rich: bool) -> str:
    """Capitals throughout and a name at the end, or neither."""
    words = ["".join(map(chr, random.integers(97, 123, 5))) for _ in range(13)]
    return ", ".join(words[:11]).title() + " March Hare" if rich else " ".join(words)


def _document(random: Generator, rich: bool) -> str:
    return json.dumps({"id": int(random.integers(10**6, 10**7)), "text": _text(random, rich, 40)})


def _line_item(random: Generator, rich: bool) -> str:
    """The columns of TPC-H that matter here. The comment has commas and quotes to be escaped, or none."""
    comment = '"' + ', ""x""' * 6 + '"' if rich else "x" * 44
    price, discount = random.uniform(10_000, 99_999), random.integers(11) / 100
    mode = random.choice(_SHIP_MODES)
    return (
        f"{random.integers(10**6, 10**7)},{price:.2f},{discount:.2f},{mode},{comment},{'N' * (8 - len(mode))}"
    )


def _review(random: Generator, rich: bool) -> str:
    """Of a product in one of 5,000 niches, or in one of five large categories."""
    category = f"c{random.integers(5000 if rich else 5):04}"
    return json.dumps({"category": category, "rating": int(random.integers(1, 6))})


DATA = {
    "word_count": Data(".txt", 3_000_000, lambda random, rich: _text(random, rich, 13)),
    "grep": Data(".txt", 5_000_000, _prose),
    "inverted_index": Data(".jsonl", 500_000, _document),
    "ship_mode_average": Data(
        ".csv", 7_000_000, _line_item, "l_orderkey,l_extendedprice,l_discount,l_shipmode,l_comment,l_flags\n"
    ),
    "rating_sums": Data(".jsonl", 10_000_000, _review),
}
