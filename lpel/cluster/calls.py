"""How bytes go into a Ray call, and how long that may take."""

from __future__ import annotations

# Ray sends a value of up to 100 kB, and up to 10 MB of them, inside the call. Anything larger goes through
# the object stores of both nodes, which costs about twice as much for each byte, and more for each call.
PIECE_BYTES, _MOST_PIECES = 96_000, 104
_SLOWEST_BYTES_PER_SECOND = 5_000_000


def piece_count(size: int) -> int:
    count = size // PIECE_BYTES + 1
    return count if count <= _MOST_PIECES else 1


def in_pieces(data: bytes, count: int = 0) -> list[bytes]:
    count = count or piece_count(len(data))
    return [data[len(data) * n // count : len(data) * (n + 1) // count] for n in range(count)]


def transfer_seconds(size: int) -> float:
    return size / _SLOWEST_BYTES_PER_SECOND
