"""The conductor, joined to real sensors and real frequencies."""

from __future__ import annotations

from hwmodel import Chip, Setting
from hwmodel.linux.cpus import pin
from lpel.conductor.conductor import Conductor
from lpel.energy.site import Site
from lpel.energy.station import Station
from lpel.wire import messages as m


def conductor_at(site: Site | None, chip: Chip, period: float, slowdown: float) -> Conductor:
    return HostConductor(site, chip, period, slowdown) if site else Conductor(chip, period, slowdown)


class RealConductor(Conductor):
    """Readings travel as messages, so a meter that replays them counts each joule once."""

    # None while no job runs.
    _applied: Setting | None = None

    def _has_new_setting(self) -> bool:
        """Brings `_applied` up to date."""
        if (wanted := self._setting if self._observer else None) is self._applied:
            return False
        self._applied = wanted
        if self.chip.controlled:
            self.scheduler.real_speeds = self._setting.speeds
        return True


class HostConductor(RealConductor):
    """For the machine that it runs on."""

    def __init__(self, site: Site, chip: Chip, period: float, slowdown: float) -> None:
        super().__init__(chip, period, slowdown)
        self._cpus = site.cpus
        self._station = Station(site)

    def step(self, event: m.Message, at: float) -> list[m.Message]:
        if type(event) is m.CoreJoined and self._cpus:
            pin(event.pid, [self._cpus[event.core]])
        out = super().step(event, at)
        if self._has_new_setting():
            self._station.steer(self._applied.mhz if self._applied else None)
        return out

    def close(self) -> None:
        self._station.close()

    def _meter(self, at: float) -> list[m.Message]:
        spent = super()._meter(at)
        return [self._station.sense(), *spent] if spent else spent
