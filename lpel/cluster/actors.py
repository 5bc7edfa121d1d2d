"""The Ray actors. Ray places, starts and restarts them; after that each talks only through its mailbox."""

from __future__ import annotations

import contextlib
import os
import sys
import threading
from collections.abc import Iterator
from functools import partial

from hwmodel import Chip
from hwmodel.linux.cpus import pin
from lpel.energy.site import Site
from lpel.wire.mailbox import Mailbox
from lpel.wire.messages import Hello, Message, MeterRestored, MeterSaved, ToEndpoint
from lpel.wire.pickled import Pickled

_MESSAGES_BETWEEN_SAVES = 500


class Conductor:
    def listen(
        self,
        address: str,
        chip: Chip,
        period: float,
        slowdown: float,
        remote_budget: float | None,
        site: Site | None,
    ) -> str:
        from lpel.conductor.host import conductor_at
        from lpel.conductor.nodes import ClusterConductor
        from lpel.runtime.hub import Hub

        has_stewards = remote_budget and not chip.emulated
        pure = (ClusterConductor if has_stewards else partial(conductor_at, site))(chip, period, slowdown)
        pure.scheduler.remote_budget = remote_budget
        self._hub = Hub(pure, address)
        return address

    def serve(self) -> None:
        self._hub.serve()


class Core:
    def serve(self, address: str, core: int, emulated: bool, cpu: int | None) -> None:
        from lpel.runtime.core import CoreProcess

        if cpu is not None:
            pin(0, [cpu])
        CoreProcess(address, core, emulated).serve()


class Governor:
    def serve(self, address: str, policy: bytes, module_paths: list[str]) -> None:
        from lpel.energy.governing import Governing

        sys.path[:0] = module_paths
        governing = Governing(Pickled(data=policy).open())
        with _joined(address, "governor") as mailbox:
            for message in mailbox:
                mailbox.send(governing.handle(message))


class Meter:
    def serve(self, address: str, chip: Chip, governor: str, slowdown: float) -> None:
        from lpel.energy.endpoint import Endpoint
        from lpel.energy.metering import Metering

        metering, handled = Metering(chip, governor, slowdown), 0
        with _joined(address, "meter") as mailbox:
            sending = threading.Lock()

            def send(message: Message) -> None:
                with sending:
                    mailbox.send(message)

            endpoint = Endpoint(send)
            for message in mailbox:
                if isinstance(message, MeterRestored):
                    metering = message.state.open()
                    continue
                if isinstance(message, ToEndpoint):
                    endpoint.handle(message, metering)
                    continue
                if reply := metering.handle(message):
                    send(reply)
                if (handled := handled + 1) == _MESSAGES_BETWEEN_SAVES:
                    send(MeterSaved(Pickled(metering), handled))
                    handled = 0


@contextlib.contextmanager
def _joined(address: str, role: str) -> Iterator[Mailbox]:
    with contextlib.closing(Mailbox.connect(address)) as mailbox, contextlib.suppress(ConnectionError):
        mailbox.send(Hello(role, pid=os.getpid()))
        yield mailbox
