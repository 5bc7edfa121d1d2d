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


def files_from(number: int) -> str:
    """The partition that stands for this file of a folder and all after it, until they are begun."""
    return f"files from {number}"


class Input(NamedTuple):
    """What is known of a job's source before it starts."""

    # The names of the sources that were merged into it.
    sources: tuple[str, ...] = ()
    is_live: bool = False
    is_paced: bool = False
    # By stage, for a paced input that has been read ahead: by how many microseconds it is out of order.
    disorder: tuple[tuple[int, int], ...] = ()
    # As `Rules.starts`, for a timed step that is the job's second stage.
    starts: tuple[float, ...] = ()
