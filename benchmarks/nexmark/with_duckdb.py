"""The queries in DuckDB, a batch engine. Its results are the ones that all others must equal.

python -m benchmarks.nexmark.with_duckdb QUERY FOLDER OUTPUT
"""

import sys

import duckdb

from benchmarks.nexmark.schema import BIDS, DISTINCT, LABELS

DAY = "iso(ms // 86400000 * 86400000) as start, iso(ms // 86400000 * 86400000 + 86400000) as end"
BID = "auction, bidder, price, channel, url, dateTime, extra"
WINNERS = """(select a.id, itemName, seller, category, expires, bidder, price, b.dateTime bid_dateTime
    from auction a join bid b on a.id = b.auction and b.dateTime between a.dateTime and a.expires
    qualify row_number() over (partition by a.id order by price desc, b.ms) = 1)"""
QUERIES = [
    "select auction, bidder, price, dateTime, extra from bid",
    "select auction, bidder, 0.908::double * price price, dateTime, extra from bid",
    "select auction, price from bid where auction % 123 = 0",
    """select name, city, state, a.id from auction a join person p on seller = p.id
        where category = 10 and state in ('OR', 'ID', 'CA')""",
    f"select category, avg(price) average from {WINNERS} group by all",
    """select auction, count(*) num, iso((ms // 2000 + n) * 2000) as end from bid, range(1, 6) as panes(n)
        group by auction, 3 qualify num = max(num) over (partition by "end")""",
    f"""select seller, avg(price) over (partition by seller order by expires, id rows 9 preceding) average
        from {WINNERS}""",
    """select auction, price, bidder, dateTime, extra from bid
        qualify price = max(price) over (partition by ms // 10000)""",
    """select distinct p.id, name, iso(p.ms // 10000 * 10000) as start
        from person p join auction a on seller = p.id and p.ms // 10000 = a.ms // 10000""",
    f"from {WINNERS}",
    "select auction, bidder, price, dateTime, extra, dateTime[:10] dt, dateTime[12:16] hm from bid",
    """select bidder, iso(min(ms)) as start, iso(max(ms) + 10000) as end, count(*) bid_count from (
        select *, sum(opens) over (partition by bidder order by ms) as session from (
            select *, coalesce(ms - lag(ms) over (partition by bidder order by ms) >= 10000, true)::int opens
            from bid))
        group by bidder, session""",
    "select bidder, count(*) bid_count from bid group by all",
    "select auction, bidder, price, dateTime, (auction % 10000)::text as value from bid",
    """select auction, bidder, 0.908::double * bid.price price, dateTime, extra,
        case when hour(dateTime::timestamp) between 8 and 18 then 'dayTime'
            when hour(dateTime::timestamp) in (7, 19) then 'otherTime' else 'nightTime' end bidTimeType,
        len(extra) - len(replace(extra, 'c', '')) c_counts
        from bid where 0.908 * bid.price > 1e6 and 0.908 * bid.price < 5e7""",
    f"select {DAY}, {BIDS}, {DISTINCT} from bid group by 1, 2",
    f"select channel, {DAY}, max(dateTime[12:16]) as minute, {BIDS}, {DISTINCT} from bid group by 1, 2, 3",
    f"""select auction, {DAY}, {BIDS}, min(price) min_price, max(price) max_price, avg(price) avg_price,
        sum(price) sum_price from bid group by 1, 2, 3""",
    f"select {BID} from bid qualify row_number() over (partition by bidder, auction order by ms desc) = 1",
    f"""select {BID}, row_number() over (partition by auction order by price desc, ms) rank_number from bid
        qualify rank_number <= 10""",
    """select auction, bidder, price, b.dateTime, itemName, seller, category, expires
        from bid b join auction a on b.auction = a.id where category = 10""",
    """select auction, bidder, price, channel,
        coalesce((list_position(['apple', 'google', 'facebook', 'baidu'], lower(channel)) - 1)::text,
            nullif(regexp_extract(url, '(&|^)channel_id=([^&]*)', 2), '')) channel_id
        from bid where channel_id is not null""",
    """select auction, bidder, price, channel,
        split_part(url, '/', 4) dir1, split_part(url, '/', 5) dir2, split_part(url, '/', 6) dir3 from bid""",
]


def connect(folder=None):
    """With a view of each of the folder's files. `ms` is an event's time in milliseconds."""
    database = duckdb.connect(config={"autoinstall_known_extensions": False})
    database.execute("create macro iso(ms) as strftime(epoch_ms(ms::bigint), '%Y-%m-%dT%H:%M:%S.%g')")
    for kind, labels in LABELS.items() if folder else ():
        types = {label: "bigint" if of is int else "text" for label, of in labels.items()}
        events = database.read_json(f"{folder}/{kind}.jsonl", columns=types, format="newline_delimited")
        events.select("*, epoch_ms(dateTime::timestamp) ms").create_view(kind)
    return database


if __name__ == "__main__":
    name, folder, output = sys.argv[1:]
    form = "format csv, partition_by (dt, hm)" if name == "q10" else "format json"
    connect(folder).execute(f"copy ({QUERIES[int(name[1:])]}) to ? ({form})", [output])
