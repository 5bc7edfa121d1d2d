"""What folds, windows and joins should give, worked out in SQL from the table `input`."""

import json

import duckdb

import snet

STATISTICS = {
    "records": snet.count(),
    "known": snet.count("v"),
    "total": snet.sum("v"),
    "mean": snet.mean("v"),
    "low": snet.min("v"),
    "high": snet.max("v"),
}
_STATISTICS = """count(*) AS records, count(v) AS known, coalesce(sum(v), 0) AS total,
    sum(v) / count(v) AS mean, min(v) AS low, max(v) AS high"""
_COLUMNS = '[{"n": "BIGINT", "k": "VARCHAR", "t": "BIGINT", "v": "DOUBLE", "source": "VARCHAR"}]'

_database = duckdb.connect(config={"threads": 1})


def query(sql, records):
    load = "CREATE OR REPLACE TABLE input AS SELECT unnest(from_json(?, ?), recursive := true)"
    _database.execute(load, [json.dumps(records), _COLUMNS])
    rows = _database.execute(sql).fetchall()
    return [dict(zip((column[0] for column in _database.description), row, strict=True)) for row in rows]


def fold(records):
    return query(f"SELECT k, {_STATISTICS} FROM input GROUP BY k ORDER BY min(n)", records)


def _placed(size, every, origin, lateness):
    """Each record in each of its windows, and whether that had closed when the record came."""
    return f"""
        WITH marked AS (SELECT *, max(t) OVER (ORDER BY n) - {lateness} AS mark FROM input),
        starts AS (SELECT {origin} + range * {every} AS start FROM range(-200, 1500)),
        placed AS (
            SELECT *, start + {size} <= mark AS missed
            FROM marked JOIN starts ON start <= t AND t < start + {size}
        )"""


def fixed_windows(records, size, every, origin=0, lateness=0):
    select = f"""
        SELECT k, start, start + {size} AS "end", {_STATISTICS}
        FROM placed WHERE NOT missed GROUP BY k, start ORDER BY start, min(n)"""
    return query(_placed(size, every, origin, lateness) + select, records)


def late_for_fixed_windows(records, *window):
    select = "SELECT DISTINCT n FROM placed WHERE missed ORDER BY n"
    return [row["n"] for row in query(_placed(*window) + select, records)]


def sessions(records, gap):
    sql = f"""
        WITH gaps AS (SELECT *, t - lag(t) OVER (PARTITION BY k ORDER BY t, n) >= {gap} AS new FROM input),
        runs AS (SELECT *, count(*) FILTER (new) OVER (PARTITION BY k ORDER BY t, n) AS run FROM gaps)
        SELECT k, min(t) AS start, max(t) + {gap} AS "end", {_STATISTICS}
        FROM runs GROUP BY k, run ORDER BY "end", min(n)"""
    return query(sql, records)


def counted_windows(records, size, every):
    sql = f"""
        WITH numbered AS (SELECT *, row_number() OVER (PARTITION BY k ORDER BY n) - 1 AS i FROM input)
        SELECT k, {_STATISTICS}
        FROM numbered JOIN range(0, {len(records)}, {every}) ON range <= i AND i < range + {size}
        GROUP BY k, range ORDER BY count(*) < {size}, if(count(*) < {size}, min(n), max(n))"""
    return query(sql, records)


def pairs(records, before, after, how):
    """The numbers of the records in each pair, with -1 for a missing partner."""
    sql = f"""
        SELECT coalesce(a.n, -1) AS a, coalesce(b.n, -1) AS b
        FROM (FROM input WHERE source = 'a') a {"FULL" if how == "outer" else how}
        JOIN (FROM input WHERE source = 'b') b
        ON a.k = b.k AND b.t BETWEEN a.t - {before} AND a.t + {after}"""
    return sorted((row["a"], row["b"]) for row in query(sql, records))


def numbers_of_pairs(outputs):
    return sorted(tuple(output[side]["n"] if output[side] else -1 for side in "ab") for output in outputs)
