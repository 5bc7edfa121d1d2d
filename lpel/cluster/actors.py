"""The roles of an instance as Ray actors, which Ray places, starts and restarts."""

from __future__ import annotations

from lpel.runtime import roles
from lpel.runtime.setup import Setup
from lpel.wire.mailbox import listening_at


class Conductor:
    def listen(self, address: str) -> str:
        self._listener = listening_at(address)
        return address

    def serve(self, setup: Setup) -> None:
        roles.serve_conductor(self._listener, setup)


class Core:
    def serve(self, address: str, core: int, emulated: bool, cpu: int | None) -> None:
        roles.serve_core(address, core, emulated, cpu)


class Governor:
    def serve(self, address: str, setup: Setup) -> None:
        roles.serve_governor(address, setup)


class Meter:
    def serve(self, address: str, setup: Setup) -> None:
        roles.serve_meter(address, setup)
