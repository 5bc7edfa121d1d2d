"""Gives each core random numbers of its own, although all load the same program with the same generators."""

from __future__ import annotations

import contextlib
import copy
import functools
import gc
import os
import random
import sys
from collections.abc import Iterator
from importlib import import_module
from typing import Any

from lpel.wire.generators import generator_types, generators_in
from lpel.wire.program import Program

# NumPy takes 128 bits from the system for a generator that is given no seed.
_MAX_SEED_BITS = 96


class RandomStreams:
    """A generator's new stream depends on its old state, so a seed still decides what each core draws."""

    def __init__(self, core: int) -> None:
        self._core = core
        self._life = 0

    def note_replacement(self) -> None:
        """This core takes the place of one that has drawn from the same streams."""
        self._life = int.from_bytes(os.urandom(8))

    @contextlib.contextmanager
    def watching(self) -> Iterator[list[Any]]:
        """Gathers the generators that come into being: by unpickling, by an import, or in a box's `__init__`.

        Every new object is in the collector's youngest generation until the next collection.
        """
        found: dict[int, Any] = {}
        initial_states: list[Any] = []

        def look(phase: str = "start", details: object = None) -> None:
            types = generator_types()
            for each in gc.get_objects(0) if phase == "start" else ():
                if issubclass(type(each), types):
                    found[id(each)] = each
                elif type(each) is functools.partial and each.func is copy.deepcopy:
                    initial_states.append(each.args)

        generators: list[Any] = []
        gc.collect(0)
        gc.callbacks.append(look)
        try:
            yield generators
        finally:
            gc.callbacks.remove(look)
        look()
        # A key's state must start alike on whichever core it lives.
        with contextlib.suppress(Exception):
            for generator in generators_in(initial_states) if found else ():
                found.pop(id(generator), None)
        generators += found.values()

    def split(self, generators: list[Any], program: Program) -> None:
        """Call once the program is built, so that what boxes drew until then is the same on every core."""
        stream = [self._core, self._life, program.times_sent]
        is_only_stream = program.lanes == 1 and not any(stream)
        shared = [random._inst]
        if "numpy.random" in sys.modules:
            # Importing waits for a box's thread that is half way through it.
            shared.append(import_module("numpy.random").get_bit_generator())
        for generator in {id(each): each for each in (*generators, *shared)}.values():
            if isinstance(generator, random.SystemRandom):
                continue
            if isinstance(generator, random.Random):
                if not is_only_stream:
                    generator.seed(repr([generator.getrandbits(256), *stream]))
            elif not (is_only_stream and _is_seeded(generator)):
                seeds = import_module("numpy.random").SeedSequence(
                    [*generator.random_raw(8).tolist(), *stream]
                )
                generator.__setstate__(type(generator)(seeds).__getstate__())


def _is_seeded(bits: Any) -> bool:
    entropy = getattr(bits.seed_seq, "entropy", None)
    return not isinstance(entropy, int) or entropy.bit_length() <= _MAX_SEED_BITS
