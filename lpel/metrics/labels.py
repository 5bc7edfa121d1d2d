"""Makes users' text fit to be a label: printable, short, and of few kinds."""

from __future__ import annotations

OTHER = "(other)"
_LONGEST = 100


def label(text: str) -> str:
    """Control characters would act on a terminal, and lone surrogates cannot be encoded."""
    short = text if len(text) <= _LONGEST else text[: _LONGEST - 1] + "…"
    return "".join(character if character.isprintable() else "\ufffd" for character in short)


class Vocabulary:
    """The first so many combinations of labels stand for themselves, and all later ones for `OTHER`."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._known: set[tuple[str, ...]] = set()

    def admit(self, *texts: str) -> tuple[str, ...]:
        labels = tuple(map(label, texts))
        if len(self._known) < self._size:
            self._known.add(labels)
        return labels if labels in self._known else (OTHER,) * len(labels)
