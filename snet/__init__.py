"""What a stream program means: boxes, combinators, state, and the S-Net language."""

from snet.box import box
from snet.cell import sync
from snet.errors import BoxError, Error, MissingLabel, ProgramError, StateLimit
from snet.net import Net
from snet.patterns import Record
from snet.steps import branch, flat_map, map, tee, where

__all__ = [
    "BoxError",
    "Error",
    "MissingLabel",
    "Net",
    "ProgramError",
    "Record",
    "StateLimit",
    "box",
    "branch",
    "flat_map",
    "map",
    "sync",
    "tee",
    "where",
]
