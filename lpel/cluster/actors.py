"""The Ray actors. Ray places, starts and restarts them; after that each talks only through its mailbox."""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Callable

from hwmodel import Chip
from lpel.wire.mailbox import Mailbox
from lpel.wire.messages import Hello, Message
from lpel.wire.sealed import Sealed


class Conductor:
    def listen(self, address: str, chip: Chip, period: float, slowdown: float) -> str:
        from lpel import conductor
        from lpel.cluster.hub import Hub

        self._hub = Hub(conductor.Conductor(chip, period, slowdown), address)
        return address

    def serve(self) -> None:
        self._hub.serve()


class Core:
    def serve(self, address: str, core: int, emulated: bool) -> None:
        from lpel.cluster.core import CoreProcess

        CoreProcess(address, core, emulated).serve()


class Governor:
    def serve(self, address: str, policy: bytes, module_paths: list[str]) -> None:
        from lpel.control.governing import Governing

        sys.path[:0] = module_paths
        _answer(address, "governor", Governing(Sealed(data=policy).open()).handle)


class Meter:
    def serve(self, address: str, chip: Chip, governor: str, slowdown: float) -> None:
        from lpel.control.metering import Metering

        _answer(address, "meter", Metering(chip, governor, slowdown).handle)


def _answer(address: str, role: str, handle: Callable[[Message], Message | None]) -> None:
    with contextlib.closing(Mailbox.connect(address)) as mailbox, contextlib.suppress(ConnectionError):
        mailbox.send(Hello(role, pid=os.getpid()))
        for message in mailbox:
            if reply := handle(message):
                mailbox.send(reply)
