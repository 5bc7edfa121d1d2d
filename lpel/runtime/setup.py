"""What an engine needs to know to start an instance, and how its owner waits for that."""

from __future__ import annotations

import os
import selectors
from collections.abc import Callable, Sequence

from msgspec import Struct

from governor import Policy
from hwmodel import Chip
from lpel.energy.site import Site
from lpel.errors import InstanceError, PicklingError
from lpel.wire import messages as m
from lpel.wire.mailbox import Mailbox
from lpel.wire.pickled import Pickled
from lpel.wire.program import module_paths

# How long class boxes have to close when the instance stops.
CLOSING_SECONDS = 2.0
_CHECK_SECONDS = 0.1


class Setup(Struct):
    chip: Chip
    governor: str
    period: float
    # Pickled apart, because the governor's process must know where the user's modules are to open it.
    policy: bytes
    module_paths: list[str]
    slowdown: float
    site: Site | None = None
    # Where cores are far away: how long a firing may be.
    remote_budget: float | None = None
    # The processes of a private Ray.
    daemons: Sequence[int] = ()
    # Whether Ray starts the cores. Otherwise the supervisor does.
    has_actors: bool = False
    # Whether the conductor's process is the governor and the meter too. They need processes of their own only
    # to run a policy, which may be the user's, and to answer a port.
    is_compact: bool = False

    @property
    def cpus(self) -> Sequence[int]:
        """With control, the CPU of each core."""
        return self.site.cpus if self.site else ()

    @classmethod
    def of(cls, chip: Chip, policy: Policy, slowdown: float, site: Site | None = None) -> Setup:
        try:
            pickled = Pickled(policy).pickled()
        except Exception as error:
            raise PicklingError(f"the governor {policy.name!r} cannot be pickled: {error}") from None
        return cls(chip, policy.name, policy.period, pickled, module_paths(), slowdown, site)


def await_ready(mailbox: Mailbox, check: Callable[[], None], look: Callable[[m.Vacant], None]) -> None:
    """Join as the owner, and wait for the other processes. `check` and `look` raise if one cannot start."""
    mailbox.send(m.Hello("owner", pid=os.getpid()))
    with selectors.DefaultSelector() as selector:
        selector.register(mailbox.socket, selectors.EVENT_READ)
        while True:
            while not selector.select(_CHECK_SECONDS):
                check()
            try:
                messages = mailbox.receive()
            except OSError:
                check()
                raise InstanceError("the conductor died while the instance started") from None
            for message in messages:
                if type(message) is m.Ready:
                    return
                if type(message) is m.Vacant:
                    look(message)
