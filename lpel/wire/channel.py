"""Small messages straight between a client and a core, as datagrams.

It does much less than a mailbox, because after a sleep every call is made with cold caches.
"""

from __future__ import annotations

import os
import socket
from typing import Any

import msgspec

from lpel.wire.shared_buffer import SharedBuffer

_MOST_BYTES = 100_000
_encode = msgspec.msgpack.Encoder().encode


def one_way() -> tuple[SharedBuffer, SharedBuffer]:
    """The two ends of a socket. A thread that waits on one that it also writes to is woken for nothing."""
    reading, writing = socket.socketpair(socket.AF_UNIX, socket.SOCK_DGRAM)
    for end, option in ((reading, socket.SO_RCVBUF), (writing, socket.SO_SNDBUF)):
        end.setblocking(True)  # Whatever `socket.setdefaulttimeout` was told.
        end.setsockopt(socket.SOL_SOCKET, option, 4 * _MOST_BYTES)
    return SharedBuffer(reading.detach(), 0), SharedBuffer(writing.detach(), 0)


class Channel:
    """Its ends close when nobody refers to it, and so never under a thread that waits."""

    def __init__(self, reading: SharedBuffer, writing: SharedBuffer, receives: Any) -> None:
        self.reading = reading
        self._writing = writing
        self._decode = msgspec.msgpack.Decoder(receives).decode

    def send(self, message: object) -> bool:
        """False if the peer is gone, or if the message is large or holds a shared buffer."""
        try:
            data = _encode(message)
            return len(data) <= _MOST_BYTES and os.write(self._writing.descriptor, data) > 0
        except (OSError, TypeError):
            return False

    def receive(self) -> Any:
        return self._decode(os.read(self.reading.descriptor, _MOST_BYTES))
