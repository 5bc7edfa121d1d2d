"""Reads the splits that cores have found they cannot."""

from __future__ import annotations

from collections.abc import Callable
from contextvars import Context
from typing import TYPE_CHECKING

from msgspec import Struct

from lpel.client.threads import CallThread
from lpel.wire import messages as m
from lpel.wire.payloads import pack, unpack

if TYPE_CHECKING:
    from lpel.io.chunk import Chunk


class Carrier(Struct):
    """It has a thread of its own from the first such split on, since all others may be blocked."""

    context: Context
    send: Callable[[m.Message], None]
    fail: Callable[[BaseException], None]
    _thread: CallThread | None = None
    _is_closed: bool = False

    def carry(self, unread: m.Unread) -> None:
        if not self._is_closed:
            self._thread = self._thread or CallThread(self.context, "lpel-source")
            self._thread.submit(self._answer, unread)
        if self._is_closed:
            self.close()  # Another thread may have closed it just before it had this one.

    def close(self) -> None:
        self._is_closed = True
        if self._thread:
            self._thread.close()

    def _answer(self, unread: m.Unread) -> None:
        try:
            if not self._is_closed:
                split: Chunk = unpack(unread.split)
                contents = pack(split.carried(lambda: self._is_closed), (), "the source")
                self.send(m.Refill(unread.job, unread.number, contents))
        except Exception as error:
            self.fail(error)
