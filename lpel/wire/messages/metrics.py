"""To and from the metrics endpoint."""

from __future__ import annotations

from lpel.wire.messages.base import Message
from lpel.wire.pickled import Pickled
from lpel.wire.shared_buffer import Payload


class ToEndpoint(Message):
    """For the meter's process, but not part of the history from which a new meter is restored."""


class Expose(ToEndpoint):
    """From the owner, by way of the conductor: a listening socket, which travels as a shared buffer does."""

    listener: Payload


class Served(Message):
    """From `lpel serve`: the samples that must outlast a conductor."""

    samples: Pickled


class Scrape(Message):
    pass


class Counted(ToEndpoint):
    samples: Pickled


class MeterJoined(Message):
    pass
