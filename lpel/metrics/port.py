"""The endpoint's port. The owner opens it and lends it to the meter, so it outlasts a meter that dies."""

from __future__ import annotations

import contextlib
import errno
import os

from lpel.errors import OptionError
from lpel.wire.messages import Expose
from lpel.wire.shared_buffer import SharedBuffer

LOOPBACK = "127.0.0.1"


class Port:
    def __init__(self, host: str, port: int) -> None:
        if type(port) is not int or not 0 <= port <= 65535:
            raise OptionError(f"metrics_port must be from 1 to 65535, or 0 for any free port, not {port!r}")
        # To `bind`, an empty host means every address, which nobody should get by accident.
        if not (isinstance(host, str) and host):
            raise OptionError(f"metrics_host must be an address, such as '0.0.0.0' for all, not {host!r}")
        import socket

        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        try:
            self._socket = socket.create_server((host, port), family=family)
        except OSError as error:
            cause = str(error.strerror).partition(" (while")[0]
            advice = " Choose another port, or 0 for any free one." * (error.errno == errno.EADDRINUSE)
            raise OptionError(f"cannot serve metrics on port {port} of {host}: {cause}.{advice}") from None
        address, port = self._socket.getsockname()[:2]
        address = {"0.0.0.0": LOOPBACK, "::": "::1"}.get(address, address)
        self.url = f"http://{f'[{address}]' if ':' in address else address}:{port}/metrics"

    def lend(self) -> Expose:
        return Expose(SharedBuffer(os.dup(self._socket.fileno()), 0))

    def close(self) -> None:
        # Shutting down frees the port at once, whichever processes still hold its descriptor.
        import socket

        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)
        self._socket.close()


def open_port(host: str, port: int | None) -> Port | None:
    if port is None and host != LOOPBACK:
        raise OptionError("metrics_host says where metrics_port listens, so it needs a metrics_port")
    return None if port is None else Port(host, port)
