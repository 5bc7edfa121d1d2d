"""A followed log's lines on their way to a core, which need not import what watches the file."""

from __future__ import annotations

from lpel.errors import MalformedRecord
from lpel.io.block import Reject
from lpel.io.formats import TextLines
from lpel.io.lines import escaped
from snet import Record
from snet.model.warning import warn


class LogLines(TextLines):
    """A program may write anything into its log, and a stray byte is no reason to stop watching it."""

    def malformed(self, item: bytes, error: MalformedRecord, reject: Reject) -> Record | None:
        try:
            reject(error)
        except MalformedRecord:
            warn(
                f"{self.name} has lines that are not {self.encoding} text. Their bad bytes are read as "
                "escapes such as \\xe9. Name the log's encoding with encoding= or --encoding."
            )
            return {"line": escaped(item)}
        return None
