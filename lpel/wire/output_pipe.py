"""The reading end of the pipe into which a job prints on one core."""

from __future__ import annotations

import codecs
import os

from lpel.wire.messages import Piped, Printed

# As much as a pipe holds, so one read takes all that has been written.
_READ_BYTES = 16 * os.sysconf("SC_PAGE_SIZE")


class OutputPipe:
    """The core cannot read it: native code that holds the interpreter's lock would fill it and wait for ever,
    and a crash would take its own explanation with it."""

    def __init__(self, piped: Piped) -> None:
        self._piped = piped
        self._decode = codecs.getincrementaldecoder("utf-8")("backslashreplace").decode
        os.set_blocking(self.fileno(), False)

    def fileno(self) -> int:
        return int(self._piped.pipe.descriptor)

    def read(self) -> Printed | None:
        """What has come, which may be no text. None once every writer has gone."""
        try:
            data = os.read(self.fileno(), _READ_BYTES)
        except BlockingIOError:
            return Printed(self._piped.job, "")
        return Printed(self._piped.job, self._decode(data)) if data else None
