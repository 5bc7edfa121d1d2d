"""The demo's measured program: a vector search, for the line of a text that is most like a query.

Like a neural model, it goes through a large matrix once for each call, however many rows the call has.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

import snet
from lpel.simulation.workloads.lookalikes import TEXT, words_of

_DIMENSIONS = 384


class Index:
    """A line's vector is the sum of random ones for its words. Whole numbers keep every product exact."""

    def __init__(self) -> None:
        self.lines = [line for line in TEXT.splitlines() if words_of(line)]
        self._numbers = {word: number for number, word in enumerate(sorted(set(words_of(TEXT))))}
        signs = np.array([-1, 1], np.float32)
        self._words = np.random.default_rng(0).choice(signs, (len(self._numbers), _DIMENSIONS))
        self._vectors = self._embedded(self.lines)
        self._scales = 1 / np.linalg.norm(self._vectors, axis=1)

    def nearest(self, queries: list[str]) -> list[int]:
        scores = self._embedded(queries) @ self._vectors.T * self._scales
        return list(map(int, scores.argmax(axis=1)))

    def _embedded(self, texts: list[str]) -> NDArray[np.float32]:
        return np.array(
            [self._words[[self._numbers[word] for word in words_of(text)]].sum(0) for text in texts]
        )


def search_in(index: Index) -> snet.Net:
    shared = snet.shared(index)

    @snet.box(batch=64)
    def search(query: list[str]) -> dict[str, Any]:
        return {"nearest": shared.value.nearest(query)}

    return search
