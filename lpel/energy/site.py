"""Makes this machine ready for an instance."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence

from msgspec import Struct

from hwmodel import Chip
from hwmodel.linux.chip import controlled_chip, discovered_chip
from hwmodel.linux.custody import restore_abandoned
from hwmodel.linux.remedies import ControlError
from hwmodel.linux.sensors import Sensor, find_sensors
from hwmodel.linux.tree import system_root


class Site(Struct, frozen=True):
    """What the conductor needs of the machine, in whichever process it runs."""

    sensors: Sequence[Sensor]
    # With control: the CPU of each core, and the keeper's address.
    cpus: Sequence[int] = ()
    keeper: str | None = None


@contextlib.contextmanager
def prepared(chip: Chip, *, control: bool) -> Iterator[tuple[Chip, Site | None]]:
    """The chip to run on. There is no site if nothing real is measured or controlled."""
    if chip.emulated and not control:
        yield chip, None
        return
    root = system_root()
    sensors = find_sensors(root).sensors
    if not control:
        # The settings may be a live instance's, or not this user's to restore.
        with contextlib.suppress(ControlError, OSError):
            restore_abandoned(root)
        yield discovered_chip(root, chip.cores), Site(sensors) if sensors else None
        return
    from hwmodel.linux.control import controlling

    profile = chip if chip.emulated else None
    cores = None if profile else chip.cores
    from lpel.scratch import scratch_folder

    with controlling(root, cores, profile, lambda: scratch_folder("/tmp")) as (policies, keeper):
        cpus = [cpu for policy in policies for cpu in policy.cpus]
        yield controlled_chip(policies, profile), Site(sensors, cpus, keeper)
