"""Processes that join and leave an instance, and what a guest may ask of it."""

from __future__ import annotations

from msgspec import Struct

from lpel.wire.messages.base import Message, ToClient, ToCore, ToMeter
from lpel.wire.pickled import Pickled


class Hello(Message):
    role: str
    core: int = -1
    # 0 for a process on another node.
    pid: int = 0
    # The number of a core's or a depot's node. 0 stands for no cluster.
    node: int = 0


class Ready(Message):
    """Every process has joined."""


class Vacant(Message):
    """For the owner, at each look: the cores that are slow to join, and how often each has joined before."""

    cores: dict[int, int]


class Stop(Message):
    pass


class Crashed(Message):
    """The last words of the conductor, governor, meter or engine, which end the instance."""

    traceback: str


class Malformed(Message):
    """Stands for a client's message that has a field of the wrong type."""

    job: int
    kind: str
    cause: str


class CoreJoined(Message):
    core: int
    node: int = 0


class Replacing(ToCore):
    """The first that a core hears, if another has had its number before."""


class CoreLost(Message):
    core: int


class Grown(ToMeter):
    """Nodes have joined, and the host now has more cores. They have yet to start."""

    chip: Pickled


class GovernorLost(Message):
    pass


class GovernorJoined(Message):
    pass


class Wake(Message):
    """A time that the conductor asked for has come."""


class Described(ToClient):
    """The instance's chip: the first that a guest hears, and again whenever it grows."""

    chip: Pickled
    # Whether the instance is not on a cluster.
    is_local: bool = False


class ListJobs(Message):
    pass


class Restart(Struct):
    # In seconds since the epoch.
    at: float
    cause: str


class Listing(Struct, array_like=True):
    job: int
    name: str
    # Of its client.
    pid: int
    status: str = "running"
    error: str | None = None
    # Of a detached job.
    restarts: int = 0
    causes: list[Restart] = []
    is_restarting: bool = False


class Listed(ToClient):
    jobs: list[Listing]
