"""The processes of an instance. An engine starts them; after that each talks only through its mailbox.

Each imports only the code of its own role.
"""

from __future__ import annotations

import contextlib
import gc
import os
import socket
import sys
import traceback
from collections.abc import Iterator
from functools import partial

from hwmodel.linux.cpus import pin
from lpel.runtime.hub import Hub, Send
from lpel.runtime.setup import Setup
from lpel.wire import messages as m
from lpel.wire.mailbox import Mailbox
from lpel.wire.pickled import Pickled

_MESSAGES_BETWEEN_SAVES = 500
OBJECTS_BETWEEN_COLLECTIONS = 50_000


def serve_conductor(listener: socket.socket, setup: Setup) -> None:
    from lpel.conductor.conductor import Conductor
    from lpel.conductor.meter_log import MeterLog
    from lpel.conductor.router import Router
    from lpel.scheduler.at_hand import AtHand

    # The supervisor has kept the collector out of the imports.
    gc.freeze()
    gc.enable()
    # Every part in flight is several objects, which the collector would go through again and again.
    gc.set_threshold(OBJECTS_BETWEEN_COLLECTIONS)
    conductor = Conductor(setup.chip, setup.period, setup.slowdown)
    conductor.scheduler.remote_budget = setup.remote_budget
    # An emulated core is held from the time at which its firing was sent.
    if setup.remote_budget and not setup.chip.emulated:
        conductor.scheduler.at_hand = AtHand()
    with contextlib.closing(Router(conductor, setup.site, MeterLog(), setup.daemons)) as router:
        hub = Hub(router, listener)
        if setup.is_compact:
            hub.lodge("governor", partial(_governor, setup))
            hub.lodge("meter", partial(_meter, setup))
        hub.serve()


def serve_core(address: str, core: int, emulated: bool, cpu: int | None) -> None:
    if cpu is not None:
        pin(0, [cpu])
    from lpel.runtime.core import CoreProcess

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
    from lpel.energy.governing import Governing

    # Before it joins, so that a policy which cannot be opened keeps the instance from starting.
    governing = Governing(Pickled(data=setup.policy).open())
    with _joined(address, "governor") as mailbox:
        for message in mailbox:
            mailbox.send(governing.handle(message))


def serve_meter(address: str, setup: Setup) -> None:
    with _joined(address, "meter") as mailbox:
        hear = _meter(setup, mailbox.send)
        for message in mailbox:
            hear(message)


def _governor(setup: Setup, send: Send) -> Send:
    from lpel.energy.governing import Governing

    governing = Governing(Pickled(data=setup.policy).open())
    return lambda message: send(governing.handle(message))


def _meter(setup: Setup, send: Send) -> Send:
    from lpel.energy.endpoint import Endpoint
    from lpel.energy.metering import Metering

    metering, endpoint, handled = Metering(setup.chip, setup.governor, setup.slowdown), Endpoint(send), 0

    def hear(message: m.Message) -> None:
        nonlocal metering, handled
        if isinstance(message, m.MeterRestored):
            metering = message.state.open()
        elif isinstance(message, m.ToEndpoint):
            endpoint.handle(message, metering)
        else:
            if reply := metering.handle(message):
                send(reply)
            if (handled := handled + 1) == _MESSAGES_BETWEEN_SAVES:
                send(m.MeterSaved(Pickled(metering), handled))
                handled = 0

    return hear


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
