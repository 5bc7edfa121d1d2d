"""python -m benchmarks.windows.with_duckdb QUERY SHAPE INPUT OUTPUT"""

import sys

from benchmarks.windows.inputs import connect

# Each gives `start` and `end` in milliseconds.
QUERIES = {
    "sliding": """select auction, (pane - back) * 2000 as start, start + 10000 as end, sum(n)::bigint n
        from (select auction, ms // 2000 pane, count(*) n from bid group by all), range(5) as backs(back)
        group by 1, 2""",
    "maximum": """select ms // 10000 * 10000 as start, start + 10000 as end, max(price) high
        from bid group by 1""",
    "sessions": """select bidder, min(ms) as start, max(ms) + 10000 as end, count(*) n from (
        select *, sum(opens) over (partition by bidder order by ms) as session from (
            select bidder, ms,
                coalesce(ms - lag(ms) over (partition by bidder order by ms) >= 10000, true)::int opens
            from bid))
        group by bidder, session""",
    "statistics": """select auction, ms // 86400000 * 86400000 as start, start + 86400000 as end, count(*) n,
        min(price) low, max(price) high, avg(price) mean, sum(price)::bigint total from bid group by 1, 2""",
}

if __name__ == "__main__":
    query, shape, source, sink = sys.argv[1:]
    time = "epoch_ms(dateTime::timestamp)" if shape == "iso-times" else "dateTime"
    bids = f"with bid as (select *, {time} as ms from query_table($source))"
    connect().execute(
        f"copy ({bids} {QUERIES[query]}) to $sink (format json)", {"source": source, "sink": sink}
    )
