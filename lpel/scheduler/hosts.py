"""Which cores have a copy of each box that was given `instances=`, `threads=` or `gpus=`."""

from __future__ import annotations

from collections.abc import Collection
from math import ceil

from lpel.scheduler.stage import Stage
from lpel.wire.messages import StageShape
from snet.model.allotment import Allotment


class Hosts:
    """Such a box is a stage of its own, which runs only on its `hosts`.

    A core that has loaded the job offers itself. It stays a host for as long as it lives.
    """

    def __init__(self, stages: list[Stage], shapes: list[StageShape]) -> None:
        self._allotments = {stages[n]: shape.allotment for n, shape in enumerate(shapes) if shape.allotment}
        for stage in self._allotments:
            stage.hosts = 0
        # How many GPUs each core is to look for.
        self.gpus = ceil(max((each.gpus for each in self._allotments.values()), default=0))
        # And how many all copies can use, unless some box has one on every GPU.
        needs = [ceil(each.instances * each.gpus) for each in self._allotments.values() if each.gpus]
        self.most_gpus = sum(needs) if all(needs) else 0
        # The cores that have yet to build their copies.
        self.building: set[int] = set()
        self._offers: dict[int, str | None] = {}
        # On a cluster: the cores whose GPUs have gone back to Ray, and those that are asked for them again.
        self._spared: set[int] = set()
        self._asked: set[int] = set()
        self._has_lost_gpus = False

    def __bool__(self) -> bool:
        return bool(self._allotments)

    @property
    def is_lacking(self) -> bool:
        """Whether some box has no copy."""
        return not all(stage.hosts for stage in self._allotments)

    def lack_of_gpus(self, cores: int) -> str | None:
        """Why the job cannot run, if every core of the instance has looked in vain."""
        if not (self.is_lacking and len(self._offers) == cores) or self._asked:
            return None
        name = next(stage.name for stage in self._allotments if not stage.hosts)
        wanted = f"{self.gpus} GPUs" if self.gpus > 1 else "a GPU"
        return (
            f"the box {name!r} needs a machine with {wanted}, but no core is on one. "
            "RALPEL takes those in CUDA_VISIBLE_DEVICES, or else finds NVIDIA's with its extra 'gpu'. "
            "On a Ray cluster, they must be free."
        )

    def note_loaded(self, core: int, gpus: str | None) -> None:
        """See `Loaded.gpus`."""
        if core in self._asked and gpus is not None:
            self._asked.remove(core)
            self._offers[core] = gpus
        self._offers.setdefault(core, gpus)
        self.building.discard(core)

    def lose(self, core: int) -> None:
        self._has_lost_gpus |= self._uses_gpus(core)
        self._offers.pop(core, None)
        for cores in (self.building, self._spared, self._asked):
            cores.discard(core)
        for stage in self._allotments:
            stage.hosts &= ~(1 << core)

    def fill(self, cores: int) -> dict[int, list[int]]:
        """Find hosts for the copies that are lacking, among so many cores. Gives each one's new stages."""
        gained: dict[int, list[int]] = {}
        # Boxes with GPUs have the least choice.
        for stage, allotment in sorted(self._allotments.items(), key=lambda item: not item[1].gpus):
            for core in sorted(self._offers, key=self._load):
                if stage.hosts.bit_count() < allotment.most_copies(cores) and self._fits(
                    core, stage, allotment
                ):
                    stage.hosts |= 1 << core
                    gained.setdefault(core, []).append(stage.index)
        self.building.update(gained)
        return gained

    def need_gpus(self, stages: Collection[int]) -> bool:
        return any(each.gpus and stage.index in stages for stage, each in self._allotments.items())

    def spare(self) -> list[int]:
        """The cores that have offered GPUs in vain. Those no longer count as having any."""
        spared = [core for core, gpus in self._offers.items() if gpus and not self._uses_gpus(core)]
        self._offers.update(dict.fromkeys(spared, ""))
        self._spared.update(spared)
        return spared

    def ask_again(self) -> list[int]:
        """After a copy on a GPU was lost: the spared cores, which are to offer theirs once more."""
        if not self._has_lost_gpus:
            return []
        asked, self._spared, self._has_lost_gpus = sorted(self._spared), set(), False
        self._asked.update(asked)
        return asked

    def _uses_gpus(self, core: int) -> bool:
        return any(each.gpus and stage.hosts >> core & 1 for stage, each in self._allotments.items())

    def _load(self, core: int) -> tuple[int, int]:
        """Other work goes to the lowest cores first, so copies go to the highest."""
        return sum(stage.hosts >> core & 1 for stage in self._allotments), -core

    def _fits(self, core: int, stage: Stage, allotment: Allotment) -> bool:
        if stage.hosts >> core & 1:
            return False
        if not allotment.gpus or (gpus := self._offers[core]) is None:
            return True
        sharers = sum(stage.hosts >> other & 1 for other, theirs in self._offers.items() if theirs == gpus)
        return bool(gpus) and sharers < allotment.copies_per_gpu
