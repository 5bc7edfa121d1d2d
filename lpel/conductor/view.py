"""Shows a governor only the part of a chip whose nodes are there, so that it counts on no vacant core."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

from msgspec.structs import replace

from governor import Observation, Placement
from hwmodel import Chip, Setting
from hwmodel.linux.chip import side_by_side


class View:
    """`present` gives, for each node, its tiles within the `whole` and those as a chip."""

    def __init__(self, whole: Chip, present: Sequence[tuple[Sequence[int], Chip]]) -> None:
        self._whole = whole
        self._part = side_by_side([chip for _, chip in present])
        self._tiles = [tile for tiles, _ in present for tile in tiles]
        cores = [core for tile in self._tiles for core in whole.tiles[tile].cores]
        self._cores = cores
        self._places = {core: place for place, core in enumerate(cores)}

    def narrow(self, observation: Observation) -> Observation:
        places = self._places
        busy = [observation.busy[core] for core in places]
        jobs = [
            replace(
                job,
                running=[replace(run, core=places[run.core]) for run in job.running if run.core in places],
            )
            for job in observation.jobs
        ]
        setting = self._part.setting([observation.setting.mhz[tile] for tile in self._tiles])
        waiting = len(busy) - sum(busy)
        return dataclasses.replace(observation, setting=setting, busy=busy, waiting_cores=waiting, jobs=jobs)

    def widen_placement(self, placement: Placement) -> Placement:
        def whole(cores: tuple[int, ...]) -> tuple[int, ...]:
            return tuple([self._cores[core] for core in cores])

        costly = tuple((hint, whole(cores)) for hint, cores in placement.costly)
        return dataclasses.replace(
            placement, cores=whole(placement.cores), costly=costly, slow=whole(placement.slow)
        )

    def widen(self, setting: Setting) -> Setting:
        """Vacant tiles get their lowest frequency."""
        mhz = dict(zip(self._tiles, setting.mhz, strict=True))
        return self._whole.setting([mhz.get(tile, 0.0) for tile in range(len(self._whole.tiles))])
