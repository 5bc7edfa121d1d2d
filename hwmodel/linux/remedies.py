"""What stands in the way of measuring or controlling a machine, and what to do about it."""

from __future__ import annotations

from msgspec import Struct

from hwmodel.chip import ChipError

GRANT_ACCESS = (
    "From a checkout of RALPEL, run this and log in again: sudo groupadd -f lpel"
    " && sudo usermod -aG lpel $USER && sudo cp deploy/90-lpel.rules /etc/udev/rules.d/"
    " && sudo udevadm control --reload && sudo udevadm trigger -s cpu -s powercap"
)


class Obstacle(Struct, frozen=True):
    cause: str
    remedy: str

    def __str__(self) -> str:
        return f"{self.cause}. {self.remedy}"


NO_SENSORS = Obstacle(
    "this machine shows no RAPL package, power monitor or battery",
    "On Intel or AMD hardware, run: sudo modprobe intel_rapl_msr. A virtual machine usually has none.",
)
MASKED = Obstacle(
    "/sys/devices/virtual/powercap is masked, as Docker and Podman do in a container",
    "Mount it at another path: -v /sys/devices/virtual/powercap:/host/powercap:ro, with --group-add and the "
    "number of the host's group lpel. deploy/compose.energy.yaml does both.",
)


class ControlError(ChipError):
    """The machine's frequencies cannot be controlled."""

    def __init__(self, cause: str, remedy: str) -> None:
        super().__init__(cause, remedy)
        self.obstacle = Obstacle(cause, remedy)

    def __str__(self) -> str:
        return f"cannot control this machine: {self.obstacle}"
