"""Finds the payloads in a firing and in its result that may be references, so that they can be replaced."""

from __future__ import annotations

from collections.abc import Callable
from typing import Literal

from lpel.wire import messages as m
from lpel.wire.shared_buffer import Payload

# What a payload of a result is for: a lane by its number, whichever core runs next, or recovery.
Use = int | Literal["onward", "saved", "page"]


def replace_inputs(fire: m.Fire, replace: Callable[[Payload], Payload]) -> None:
    for each in (fire, *(fire.following or ())):
        each.payloads = list(map(replace, each.payloads))
    if visit := fire.visit:
        visit.saved = replace(visit.saved)
        visit.pages = visit.pages and {name: replace(page) for name, page in visit.pages.items()}


def replace_outputs(result: m.Result, replace: Callable[[Payload, Use], Payload], sink: int = -1) -> None:
    """What goes to the stage `sink` is left as it is."""
    for each in (result, *(result.following or ())):
        for piece in each.pieces:
            if piece.stage != sink:
                piece.payloads = [replace(payload, "onward") for payload in piece.payloads]
                piece.parts = piece.parts and {n: replace(part, n) for n, part in piece.parts.items()}
        if state := each.state:
            for outputs in state.slices:
                outputs.payload = replace(outputs.payload, "onward")
            state.saved = state.saved and replace(state.saved, "saved")
            state.pages = state.pages and {name: replace(page, "page") for name, page in state.pages.items()}
