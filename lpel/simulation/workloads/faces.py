"""The boxes of `faces.snet`. It has the work of a face detector, but finds no faces: as in the paper, whether
a predictor matches is drawn at random."""

from __future__ import annotations

import random
from dataclasses import dataclass
from itertools import cycle
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

import snet
from snet import Record

Integral = NDArray[np.int32]

_MATCH_CHANCE = 0.2
_SIDE = 96
_FRAMES = 16


def integrate(frame: NDArray[np.uint8]) -> Record:
    """Each cell is the sum of the pixels above and to its left."""
    sums = frame.cumsum(axis=0, dtype=np.int32).cumsum(axis=1, dtype=np.int32)
    return {"integral": np.pad(sums, (1, 0)), "score": 0.0}


@dataclass(frozen=True)
class Classifier:
    """Tries its predictors until one matches. Predictor n looks for an edge between bars n pixels high."""

    predictors: int
    bar_width: int
    is_last: bool = False

    def __call__(self, integral: Integral, score: float, seed: int) -> Record:
        tried, has_matched = self.draw(seed)
        score += sum(self._strongest_edge(integral, height) for height in range(1, tried + 1))
        if has_matched and not self.is_last:
            return {"integral": integral, "score": score}
        return {"score": score, "<is_face>": int(has_matched)}

    def draw(self, seed: int) -> tuple[int, bool]:
        """How many predictors this frame takes, and whether the last of them matches."""
        chance = random.Random(f"{seed} {self.predictors} {self.bar_width}")
        for tried in range(1, self.predictors + 1):
            if chance.random() < _MATCH_CHANCE:
                return tried, True
        return self.predictors, False

    def _strongest_edge(self, integral: Integral, height: int) -> float:
        """The largest difference in mean brightness between a bar and the one below it, anywhere."""
        strips = integral[:, self.bar_width :] - integral[:, : -self.bar_width]
        bars = strips[height:] - strips[:-height]
        return float(np.abs(bars[height:] - bars[:-height]).max(initial=0)) / (height * self.bar_width)


CLASSIFIERS = {
    "outline": Classifier(predictors=8, bar_width=24),
    "eyes": Classifier(predictors=10, bar_width=6),
    "mouth": Classifier(predictors=12, bar_width=12, is_last=True),
}


def messages(count: int) -> list[Record]:
    frames = np.random.default_rng(0).integers(256, size=(_FRAMES, _SIDE, _SIDE), dtype=np.uint8)
    return [{"frame": frame, "<seed>": seed} for seed, frame in zip(range(count), cycle(frames))]


def work(box: str, record: Record) -> float:
    """The sweeps that a box makes over a frame: one for each predictor, or for each axis."""
    return CLASSIFIERS[box].draw(record["<seed>"])[0] if box in CLASSIFIERS else 2


net = snet.load(Path(__file__).with_suffix(".snet"), boxes={"integrate": integrate, **CLASSIFIERS})
