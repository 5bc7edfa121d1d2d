"""The conductor, joined to real sensors and real frequencies."""

from __future__ import annotations

from hwmodel import Chip, Setting
from hwmodel.linux.cpus import pin
from hwmodel.linux.meter import MachineMeter
from hwmodel.linux.remote import Remote
from lpel.conductor import Conductor
from lpel.host.site import Site
from lpel.wire import messages as m


def conductor_at(site: Site | None, chip: Chip, period: float, slowdown: float) -> Conductor:
    return HostConductor(site, chip, period, slowdown) if site else Conductor(chip, period, slowdown)


class HostConductor(Conductor):
    """Sensors are read here and travel as messages, so a meter that replays them counts each joule once.

    While no job runs, sensors are not read and the machine has its own settings back.
    """

    def __init__(self, site: Site, chip: Chip, period: float, slowdown: float) -> None:
        super().__init__(chip, period, slowdown)
        self._cpus = site.cpus
        self._sensors = MachineMeter(site.sensors) if site.sensors else None
        self._remote = Remote(site.keeper) if site.keeper else None
        self._applied: Setting | None = None
        self._warnings: dict[str, None] = {}

    def step(self, event: m.Message, at: float) -> list[m.Message]:
        if type(event) is m.CoreJoined and self._cpus:
            pin(event.pid, [self._cpus[event.core]])
        out = super().step(event, at)
        if (wanted := self._setting if self._observer else None) is not self._applied:
            self._apply(wanted)
        return out

    def close(self) -> None:
        if self._sensors:
            self._sensors.stop()
        if self._remote:
            self._remote.close()

    def _apply(self, setting: Setting | None) -> None:
        was_idle, self._applied = self._applied is None, setting
        if self._sensors and was_idle:
            self._sensors.start()
        elif self._sensors and setting is None:
            self._sensors.stop()
        if not self._remote:
            return
        if was_idle:
            # These are about jobs that have ended.
            self._remote.warnings()
            self._warnings.clear()
        self._remote.set([round(mhz * 1000) for mhz in setting.mhz] if setting else None)
        self.scheduler.real_speeds = self._setting.speeds

    def _meter(self, at: float) -> list[m.Message]:
        if not (spent := super()._meter(at)):
            return spent
        if self._remote:
            self._warnings |= dict.fromkeys(self._remote.warnings())
        return [m.Sensed(self._sensors.take() if self._sensors else None, list(self._warnings)), *spent]
