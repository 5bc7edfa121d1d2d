"""The offsets at which a later run would go on."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from lpel.connectors.ledger import Ledger


class _Run(NamedTuple):
    """Messages of one partition. Transactions' markers and aborted messages may lie before `following`."""

    topic_id: str
    partition: int
    offsets: Sequence[int]
    following: int


class FinishedOffsets:
    """For each partition, the offset of the first message that the job has not finished.

    One thread may `add` while another asks. The counts that it asks for must never fall.
    """

    def __init__(self, *, is_kept: bool) -> None:
        self._ledger = Ledger[_Run](is_kept=is_kept)
        self._topic_id = ""
        self._offsets: dict[int, int] = {}

    @property
    def total(self) -> int:
        return self._ledger.total

    def add(self, topic_id: str, partition: int, offsets: Sequence[int], following: int) -> None:
        """The next items. Without `offsets`, the partition has moved on past no message of the user's."""
        self._ledger.add(len(offsets), _Run(topic_id, partition, offsets, following))

    def after(self, count: int) -> dict[str, Any]:
        for run, part in self._ledger.settle(count):
            if self._topic_id not in ("", run.topic_id):
                self._offsets.clear()
            self._topic_id = run.topic_id
            is_whole = part.stop == len(run.offsets)
            self._offsets[run.partition] = run.following if is_whole else run.offsets[part.stop]
        return {"topic_id": self._topic_id, "offsets": sorted(self._offsets.items())}
