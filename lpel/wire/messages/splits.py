"""Splits whose file a core cannot see."""

from __future__ import annotations

from lpel.wire.messages.base import Message, ToClient
from lpel.wire.shared_buffer import Payload


class Unread(ToClient):
    number: int
    split: bytes


class Refill(Message):
    job: int
    number: int
    contents: Payload
