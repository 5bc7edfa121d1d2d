"""The boxes of `des.snet`. Each works on all the blocks of a message at once."""

from __future__ import annotations

import random
import sys
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

import snet
from lpel.simulation.workloads import des_tables as tables
from snet import Record

Halves = NDArray[np.uint32]
Bytes = NDArray[np.uint8]

_BLOCK_BYTES = 8
_ROUNDS_AT_A_TIME = 4
_MESSAGE_BLOCKS = (128, 512)

_INITIAL = np.array(tables.INITIAL_PERMUTATION) - 1
_FINAL = np.argsort(_INITIAL)


def _subkey_positions() -> NDArray[np.intp]:
    """Where in the key each bit of each round's subkey comes from, in eight groups of six."""
    halves = np.reshape(tables.KEY_CHOICE, (2, 28)) - 1
    rotated = [np.roll(halves, -turns, axis=1).ravel() for turns in np.cumsum(tables.KEY_ROTATIONS)]
    return np.array(rotated)[:, np.array(tables.SUBKEY_CHOICE) - 1].reshape(16, 8, 6)


def _substitutions() -> Halves:
    """For each S-box and each group of six bits, its share of the round's output, already permuted."""
    shares = np.zeros((8, 64), dtype=np.uint32)
    for box, group in np.ndindex(shares.shape):
        row, column = (group >> 4 & 2) | (group & 1), group >> 1 & 15
        bits = f"{int(tables.S_BOXES[box][row][column], 16) << 28 - 4 * box:032b}"
        shares[box, group] = int("".join(bits[position - 1] for position in tables.ROUND_PERMUTATION), 2)
    return shares


_SUBKEY_POSITIONS = _subkey_positions()
_SUBSTITUTIONS = _substitutions()
_EACH_S_BOX = np.arange(8).reshape(8, 1)


def permute_and_split(key: bytes, text: bytes, decrypt: int) -> Record:
    if len(key) != _BLOCK_BYTES or len(text) % _BLOCK_BYTES:
        raise ValueError(f"DES takes a key of 8 bytes and whole blocks of 8, not {len(key)} and {len(text)}")
    left, right = np.frombuffer(_permuted(text, _INITIAL), ">u4").reshape(-1, 2).T.astype(np.uint32)
    groups = np.unpackbits(np.frombuffer(key, np.uint8))[_SUBKEY_POSITIONS]
    subkeys = np.packbits(groups, axis=2) >> 2
    return {"left": left, "right": right, "subkeys": subkeys[::-1] if decrypt else subkeys, "<round>": 0}


def rounds(left: Halves, right: Halves, subkeys: Bytes, done: int) -> Record:
    for subkey in subkeys[done : done + _ROUNDS_AT_A_TIME]:
        left, right = right, left ^ _scrambled(right, subkey)
    return {"left": left, "right": right, "<round>": done + _ROUNDS_AT_A_TIME}


def join_and_permute(left: Halves, right: Halves, subkeys: Bytes, done: int) -> Record:
    # The last round does not swap the halves.
    return {"text": _permuted(np.column_stack([right, left]).astype(">u4").tobytes(), _FINAL)}


def _permuted(blocks: bytes, positions: NDArray[np.intp]) -> bytes:
    bits = np.unpackbits(np.frombuffer(blocks, np.uint8)).reshape(-1, 64)
    return np.packbits(bits.take(positions, axis=1)).tobytes()


def _scrambled(halves: Halves, subkey: Bytes) -> Halves:
    # With its end bits wrapped around, a half's eight overlapping groups start four bits apart.
    wide = halves.astype(np.int64)
    wrapped = (wide & 1) << 33 | wide << 1 | wide >> 31
    groups = (wrapped >> 28 - 4 * _EACH_S_BOX & 63) ^ subkey
    scrambled: Halves = np.bitwise_or.reduce(_SUBSTITUTIONS[_EACH_S_BOX, groups])
    return scrambled


def messages(count: int) -> list[Record]:
    chance = random.Random(0)
    sizes = (chance.randint(*_MESSAGE_BLOCKS) * _BLOCK_BYTES for _ in range(count))
    return [
        {"key": chance.randbytes(_BLOCK_BYTES), "text": chance.randbytes(size), "<decrypt>": 0}
        for size in sizes
    ]


def work(box: str, record: Record) -> float:
    """The blocks that a box handles, once for each round or permutation."""
    if box == "permute_and_split":
        return len(record["text"]) // _BLOCK_BYTES
    return len(record["left"]) * (_ROUNDS_AT_A_TIME if box == "rounds" else 1)


net = snet.load(Path(__file__).with_suffix(".snet"), boxes=sys.modules[__name__])
