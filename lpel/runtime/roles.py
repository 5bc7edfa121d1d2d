"""The processes of an instance. An engine starts them; after that each talks only through its mailbox."""

from __future__ import annotations

import contextlib
import os
import socket
import sys
import traceback
from collections.abc import Iterator

from hwmodel.linux.cpus import pin
from lpel.conductor.conductor import Conductor
from lpel.conductor.meter_log import MeterLog
from lpel.conductor.router import Router
from lpel.energy.endpoint import Endpoint
from lpel.energy.governing import Governing
from lpel.energy.metering import Metering
from lpel.runtime.core import CoreProcess
from lpel.runtime.hub import Hub
from lpel.runtime.setup import Setup
from lpel.scheduler.at_hand import AtHand
from lpel.wire import messages as m
from lpel.wire.mailbox import Mailbox
from lpel.wire.pickled import Pickled

_MESSAGES_BETWEEN_SAVES = 500


def serve_conductor(listener: socket.socket, setup: Setup) -> None:
    conductor = Conductor(setup.chip, setup.period, setup.slowdown)
    conductor.scheduler.remote_budget = setup.remote_budget
    # An emulated core is held from the time at which its firing was sent.
    if setup.remote_budget and not setup.chip.emulated:
        conductor.scheduler.at_hand = AtHand()
    with contextlib.closing(Router(conductor, setup.site, MeterLog(), setup.daemons)) as router:
        Hub(router, listener).serve()


def serve_core(address: str, core: int, emulated: bool, cpu: int | None) -> None:
    if cpu is not None:
        pin(0, [cpu])
    process = CoreProcess(address, core, emulated)
    try:
        process.serve()
    except SystemExit:
        raise
    except BaseException:
        # Ray would keep the process and its mailbox, and jobs would wait for its answer for ever.
        try:
            traceback.print_exc()
            sys.stderr.flush()
        finally:
            os._exit(1)


def serve_governor(address: str, setup: Setup) -> None:
    sys.path[:0] = setup.module_paths
    governing = Governing(Pickled(data=setup.policy).open())
    with _joined(address, "governor") as mailbox:
        for message in mailbox:
            mailbox.send(governing.handle(message))


def serve_meter(address: str, setup: Setup) -> None:
    metering, handled = Metering(setup.chip, setup.governor, setup.slowdown), 0
    with _joined(address, "meter") as mailbox:
        endpoint = Endpoint(mailbox.send)
        for message in mailbox:
            if isinstance(message, m.MeterRestored):
                metering = message.state.open()
            elif isinstance(message, m.ToEndpoint):
                endpoint.handle(message, metering)
            else:
                if reply := metering.handle(message):
                    mailbox.send(reply)
                if (handled := handled + 1) == _MESSAGES_BETWEEN_SAVES:
                    mailbox.send(m.MeterSaved(Pickled(metering), handled))
                    handled = 0


@contextlib.contextmanager
def _joined(address: str, role: str) -> Iterator[Mailbox]:
    with contextlib.closing(Mailbox.connect(address)) as mailbox, contextlib.suppress(ConnectionError):
        mailbox.send(m.Hello(role, pid=os.getpid()))
        try:
            yield mailbox
        except Exception:
            # A successor would be told the same and fail alike, and jobs would wait for it for ever.
            mailbox.send(m.Crashed(f"The {role} failed:\n{traceback.format_exc()}"))
            raise
