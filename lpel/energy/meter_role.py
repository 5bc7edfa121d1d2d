"""The meter and the metrics endpoint behind one mailbox, in whichever process they run."""

from __future__ import annotations

from collections.abc import Callable

from lpel.energy.endpoint import Endpoint
from lpel.energy.metering import Metering
from lpel.wire import messages as m
from lpel.wire.pickled import Pickled

_MESSAGES_BETWEEN_SAVES = 500


class MeterRole:
    """Now and then it sends its state, so that the conductor can forget the messages that led to it."""

    def __init__(
        self, metering: Metering, send: Callable[[m.Message], None], endpoint: Endpoint | None
    ) -> None:
        self.metering = metering
        self._send = send
        self._endpoint = endpoint
        self._handled = 0

    def handle(self, message: m.Message) -> None:
        if type(message) is m.MeterRestored:
            self.metering = message.state.open()
        elif isinstance(message, m.ToEndpoint):
            assert self._endpoint
            self._endpoint.handle(message, self.metering)
        else:
            if reported := self.metering.handle(message):
                self._send(reported)
            self._handled += 1
            if self._handled == _MESSAGES_BETWEEN_SAVES:
                self._send(m.MeterSaved(Pickled(self.metering), self._handled))
                self._handled = 0
