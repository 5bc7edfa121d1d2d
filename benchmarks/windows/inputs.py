"""Bids of about 226 bytes as JSON, 10,000 for each second of event time, in several shapes."""

from pathlib import Path

import duckdb

# As in NEXMark, half the bids are on one recent auction, and three in four are by one recent bidder.
USUAL = {
    "auction": "1000 + if(hash(n, 1) % 2 = 0, n * 3 // 4600 * 100, n * 3 // 46 + hash(n, 2) % 100)::bigint",
    "bidder": "1000 + if(hash(n, 3) % 4 > 0, n // 4600 * 100, n // 46 + hash(n, 4) % 1000)::bigint",
    "price": "(100 * 10 ** (hash(n, 5) % 6000 / 1000))::bigint",
    "channel": "'channel-' || hash(n, 6) % 10000",
    "url": "'https://example.com/' || md5(n::text)[:17] || '/item.htm?query=1&channel_id=' || n % 10000",
    "dateTime": "1752537570000 + n // 10",
    "extra": "md5(n::text)",
}
KEYS = ("auction", "bidder")
SHAPES = {
    "usual": {},
    "lateness": {},
    "parquet": {},
    "csv": {},
    "kafka": {},
    "iso-times": {"dateTime": f"strftime(epoch_ms({USUAL['dateTime']}), '%Y-%m-%dT%H:%M:%S.%g')"},
    "text-keys": {key: f"'id-' || ({USUAL[key]})" for key in KEYS},
    "million-keys": {key: f"(hash(n, '{key}') % 1000000)::bigint" for key in KEYS},
    "hot-key": {key: f"if(hash(n, 7) % 10 > 0, 1, {USUAL[key]})" for key in KEYS},
    "shuffled": {},
}


def connect() -> duckdb.DuckDBPyConnection:
    return duckdb.connect(config={"autoinstall_known_extensions": False})


def bids(folder: Path, shape: str, count: int) -> Path:
    """The file is made unless it is there."""
    suffix = shape if shape in ("parquet", "csv") else "jsonl"
    name = shape if SHAPES[shape] or shape == "shuffled" else "usual"
    if not (path := folder / f"{name}-{count}.{suffix}").exists():
        # A large prime takes each number to a distant one, and no two to the same.
        number = f"range * 2654435761 % {count}" if shape == "shuffled" else "range"
        columns = ", ".join(f'{value} as "{label}"' for label, value in (USUAL | SHAPES[shape]).items())
        rows = f"select {columns} from (select {number} as n from range({count}))"
        connect().execute(f"copy ({rows}) to ? (format {suffix.removesuffix('l')})", [str(path)])
    return path
