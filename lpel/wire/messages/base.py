"""The kinds of message, by where they go."""

from __future__ import annotations

from collections.abc import Iterator

from msgspec import Struct


# One that carries a job's error needs `gc=True`: inline, that error's traceback leads back to the message.
class Message(Struct, tag=True, array_like=True, gc=False):
    pass


class ToCore(Message):
    core: int


class ToClient(Message):
    job: int


class ToGovernor(Message):
    pass


class ToMeter(Message):
    pass


def kinds_of(base: type[Message]) -> Iterator[type[Message]]:
    for kind in base.__subclasses__():
        yield kind
        yield from kinds_of(kind)
