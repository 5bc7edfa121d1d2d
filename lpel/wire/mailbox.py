"""Messages over a Unix socket, each after its length. Shared buffers travel as file descriptors."""

from __future__ import annotations

import contextlib
import errno
import mmap
import os
import select
import socket
import struct
import threading
import time
from array import array
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any, Union

import msgspec

from lpel.wire.messages import Malformed, Message, kinds_of
from lpel.wire.pickled import Pickled
from lpel.wire.reference import Reference
from lpel.wire.shared_buffer import SharedBuffer

_LENGTH = struct.Struct("<Q")
_LENGTH_BYTES = _LENGTH.size
_CREDENTIALS = struct.Struct("iII")
_BUFFER_BYTES = 1 << 20
# Linux takes 253 at once. On macOS they must fit into the 2 kB that a writable socket has free.
_MAX_DESCRIPTORS = 200
# Where descriptors do not fit, macOS answers with one of the first two even on a blocking socket.
_NO_ROOM = (errno.EMSGSIZE, errno.ENOBUFS, errno.ETOOMANYREFS)
_RETRY_SECONDS = 0.001
_CONTROL_BYTES = socket.CMSG_SPACE(_MAX_DESCRIPTORS * array("i").itemsize)
_NOT_INHERITED = getattr(socket, "MSG_CMSG_CLOEXEC", 0)
# A plain number, since an `IntFlag` does its arithmetic in Python.
_WERE_TRUNCATED = int(socket.MSG_CTRUNC)
_BUFFER_MARK = msgspec.msgpack.Ext(1, b"")
_REFERENCE_CODE = 2
_ANY_MESSAGE: Any = Union[tuple(kinds_of(Message))]  # noqa: UP007


def listening_at(address: str) -> socket.socket:
    """A socket that only this user can connect to."""
    listener = socket.socket(socket.AF_UNIX)
    listener.bind(address)
    os.chmod(address, 0o600)
    listener.listen(socket.SOMAXCONN)
    return listener


def is_own_user(connection: socket.socket) -> bool:
    """Whether the other end is a process of this user. Only Linux is asked."""
    if not hasattr(socket, "SO_PEERCRED"):
        return True
    credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
    return bool(_CREDENTIALS.unpack(credentials)[1] == os.geteuid())


class Mailbox:
    """One end of a connection. One thread may receive while any others `send`."""

    def __init__(self, connection: socket.socket) -> None:
        self.socket = connection
        # Whether a job's message with a field of the wrong type is received as `Malformed`, or raises.
        self.forgives = False
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 4 * _BUFFER_BYTES)
        self._unsent_buffers: list[SharedBuffer] = []
        self._unread_buffers: deque[SharedBuffer] = deque()
        self._encoder = msgspec.msgpack.Encoder(enc_hook=self._encode)
        self._decoder = msgspec.msgpack.Decoder(
            _ANY_MESSAGE,
            dec_hook=lambda kind, data: Pickled(data=data),
            ext_hook=lambda code, data: (
                Reference(*msgspec.msgpack.decode(data))
                if code == _REFERENCE_CODE
                else self._unread_buffers.popleft()
            ),
        )
        self._sending = threading.Lock()
        self._unsent = bytearray()
        self._unread = bytearray()
        # Mapped, so that only the pages that are used take memory.
        self._scratch = memoryview(mmap.mmap(-1, _BUFFER_BYTES, mmap.MAP_PRIVATE))

    @classmethod
    def connect(cls, address: str) -> Mailbox:
        connection = socket.socket(socket.AF_UNIX)
        try:
            connection.setblocking(True)  # Whatever `socket.setdefaulttimeout` was told.
            connection.connect(address)
            # Once an instance has died, anyone may listen at its address, and send pickles.
            if not is_own_user(connection):
                raise ConnectionRefusedError(errno.ECONNREFUSED, "another user listens there", address)
        except OSError:
            connection.close()
            raise
        return cls(connection)

    def post(self, message: Message) -> None:
        """Queue a message for the next `flush`."""
        start, buffers = len(self._unsent), len(self._unsent_buffers)
        try:
            self._encoder.encode_into(message, self._unsent, start + _LENGTH_BYTES)
        except BaseException:
            del self._unsent[start:], self._unsent_buffers[buffers:]
            raise
        _LENGTH.pack_into(self._unsent, start, len(self._unsent) - start - _LENGTH_BYTES)

    def flush(self) -> bool:
        """Send what is queued. On a non-blocking socket, False means that some must wait."""
        try:
            while self._unsent_buffers:
                self._send_buffers()
            while self._unsent:
                del self._unsent[: self.socket.send(self._unsent)]
        except BlockingIOError:
            return False
        return True

    def send(self, message: Message) -> None:
        with self._sending:
            self.post(message)
            self.flush()

    def receive(self) -> list[Message]:
        """The messages that one read completes, maybe none. Raises ConnectionError once the peer is gone."""
        received, control, flags, _ = self.socket.recvmsg_into(
            [self._scratch], _CONTROL_BYTES, _NOT_INHERITED
        )
        for _, _, descriptors in control:
            self._unread_buffers += (
                SharedBuffer(each, os.fstat(each).st_size) for each in array("i", descriptors)
            )
        if flags & _WERE_TRUNCATED:
            raise ConnectionAbortedError("this process has too many open files")
        if not received:
            raise ConnectionResetError("the other end has closed")
        view = self._scratch[:received]
        if self._unread:
            self._unread += view
            view = memoryview(self._unread)
        messages: list[Message] = []
        start, size = 0, len(view)
        while (body := start + _LENGTH_BYTES) <= size:
            end = body + _LENGTH.unpack_from(view, start)[0]
            if end > size:
                break
            messages.append(self._decode(view[body:end]))
            start = end
        if size > received:
            view.release()
            del self._unread[:start]
        elif start < size:
            self._unread += view[start:]
        return messages

    def __iter__(self) -> Iterator[Message]:
        """Every message until the peer is gone."""
        # A thread that waits in `receive` itself is woken whenever the peer reads, too.
        poll = select.poll()
        if (descriptor := self.socket.fileno()) >= 0:
            poll.register(descriptor, select.POLLIN)
        with contextlib.suppress(OSError):
            while self.socket.fileno() >= 0 and poll.poll():
                yield from self.receive()

    def listen(self, receive: Callable[[Message], None]) -> None:
        for message in self:
            receive(message)

    def close(self) -> None:
        # Shutting down wakes a thread that is blocked in `receive`; closing would not.
        with contextlib.suppress(OSError):
            self.socket.shutdown(socket.SHUT_RDWR)
        self.socket.close()
        self._unsent_buffers.clear()
        self._unread_buffers.clear()

    def _send_buffers(self) -> None:
        buffers = self._unsent_buffers[:_MAX_DESCRIPTORS]
        descriptors = [buffer.descriptor for buffer in buffers]
        # No descriptor may come after its message, so while more wait, one byte carries these.
        data = self._unsent if len(buffers) == len(self._unsent_buffers) else self._unsent[:1]
        while True:
            try:
                sent = socket.send_fds(self.socket, [data], descriptors)
                break
            except OSError as error:
                if error.errno not in _NO_ROOM:
                    raise
            if len(data) > 1:
                data = data[:1]
            elif self.socket.getblocking():
                time.sleep(_RETRY_SECONDS)
            else:
                raise BlockingIOError
        del self._unsent[:sent], self._unsent_buffers[: len(buffers)]

    def _decode(self, data: memoryview) -> Message:
        waiting = len(self._unread_buffers)
        try:
            message: Message = self._decoder.decode(data)
        except msgspec.ValidationError as error:
            if not self.forgives:
                raise
            marks: list[int] = []
            kind, *fields = msgspec.msgpack.decode(data, ext_hook=lambda code, data: marks.append(code))
            # The next message must not get this one's buffers.
            while len(self._unread_buffers) > waiting - len(marks):
                self._unread_buffers.popleft()
            if not (fields and type(fields[0]) is int):
                raise
            return Malformed(fields[0], kind, str(error))
        return message

    def _encode(self, value: object) -> object:
        if isinstance(value, Pickled):
            return value.pickled()
        if isinstance(value, Reference):
            fields = value.key, value.size, value.holders
            return msgspec.msgpack.Ext(_REFERENCE_CODE, msgspec.msgpack.encode(fields))
        if not isinstance(value, SharedBuffer):
            raise TypeError(f"a message cannot hold a {type(value).__name__}")
        self._unsent_buffers.append(value)
        return _BUFFER_MARK
