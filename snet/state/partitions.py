"""What a source tells the watermarks about each batch."""

from __future__ import annotations

from typing import NamedTuple

# The name of a merged source, and of a partition or file within it. Each is "" where there is only one.
PartitionName = tuple[str, str]


class Partitions(NamedTuple):
    # Those that the batch's records are from.
    reading: tuple[PartitionName, ...] = (("", ""),)
    # Those that have unread records after it.
    backlog: tuple[PartitionName, ...] = ()


ONE_PARTITION = Partitions()
