"""A node agent: reads one machine's sensors and sets its frequencies, as the conductor says."""

from __future__ import annotations

from collections.abc import Sequence

from hwmodel.linux.meter import MachineMeter
from hwmodel.linux.remote import Remote
from lpel.energy.site import Site
from lpel.wire import messages as m


class NodeAgent:
    """While no job runs, sensors are not read and the machine has its own settings back."""

    def __init__(self, site: Site) -> None:
        self._sensors = MachineMeter(site.sensors) if site.sensors else None
        self._remote = Remote(site.keeper) if site.keeper else None
        self._is_idle = True
        self._warnings: dict[str, None] = {}

    def handle(self, order: m.Message) -> m.Reading | None:
        match order:
            case m.Steer(mhz=mhz):
                self._steer(mhz)
            case m.Read():
                return m.Reading(order.agent, order.round, self._sense())
        return None

    def close(self) -> None:
        if self._sensors:
            self._sensors.stop()
        if self._remote:
            self._remote.close()

    def _steer(self, mhz: Sequence[float] | None) -> None:
        is_waking, self._is_idle = self._is_idle and mhz is not None, mhz is None
        if self._sensors and is_waking:
            self._sensors.start()
        elif self._sensors and mhz is None:
            self._sensors.stop()
        if not self._remote:
            return
        if is_waking:
            # These are about jobs that have ended.
            self._remote.warnings()
            self._remote.take_readings()
            self._warnings.clear()
        self._remote.set(None if mhz is None else [round(one * 1000) for one in mhz])

    def _sense(self) -> m.Sensed:
        """Since the last call, or since it woke."""
        if self._remote:
            self._warnings |= dict.fromkeys(self._remote.warnings())
        clocks = self._remote.take_readings() if self._remote else []
        return m.Sensed(self._sensors.take() if self._sensors else None, list(self._warnings), clocks)
