"""The queries in Flink SQL: streaming mode, parallelism 2, heap state, object reuse and no checkpoints.

python -m benchmarks.nexmark.with_flink QUERY FOLDER OUTPUT

Flink gets every advantage that leaves the results equal. It reads two shards, since it does not split a local
file. Times stay text unless the query needs them. Where the suite's SQL would write a stream of updates, a
window gives only the final rows, as our programs do. Auctions are known to last under four seconds.
Mini-batches are off: windows do not use them, and they made q3, q13 and q20 no cheaper.
"""

import os
import re
import sys

from benchmarks.nexmark.schema import BIDS, DISTINCT, LABELS

SETTINGS = {
    "parallelism.default": "2",
    "pipeline.object-reuse": "true",
    "state.backend.type": "hashmap",
    "table.local-time-zone": "UTC",
    "table.optimizer.agg-phase-strategy": "TWO_PHASE",
}
WINDOW = "window_start, window_end"
SPAN = "window_start `start`, window_end `end`"
BID = "auction, bidder, price, channel, url, dateTime, extra"
SECONDS, DAY, EVER = "'10' second", "'1' day", "'9999' day(4)"


def tumble(table, size, time="dateTime"):
    return f"table(tumble(table {table}, descriptor({time}), interval {size}))"


def ranked(table, keys, order, most=1):
    partition = ", ".join([WINDOW, *keys])
    number = f"row_number() over (partition by {partition} order by {order}) rank_number"
    return f"(select * from (select *, {number} from {table}) where rank_number <= {most})"


VIEWS = {
    "offers": """select a.id, itemName, seller, category, expires, bidder, price, a.dateTime,
        cast(b.dateTime as timestamp(3)) bid_dateTime from timed_auction a, timed_bid b where a.id = b.auction
        and b.dateTime between a.dateTime and a.dateTime + interval '4' second and b.dateTime <= a.expires""",
    "sales": f"""select id, seller, category, max(price) price, window_time sold
        from {tumble("offers", SECONDS)} group by id, seller, category, {WINDOW}, window_time""",
    "counts": f"""select auction, count(*) num, {WINDOW}
        from table(hop(table timed_bid, descriptor(dateTime), interval '2' second, interval {SECONDS}))
        group by auction, {WINDOW}""",
    "highest": f"""select max(price) price, window_time
        from {tumble("timed_bid", SECONDS)} group by {WINDOW}, window_time""",
}
QUERIES = [
    "select auction, bidder, price, dateTime, extra from bid",
    "select auction, bidder, 0.908e0 * price price, dateTime, extra from bid",
    "select auction, price from bid where mod(auction, 123) = 0",
    """select name, city, state, a.id from auction a join person p on seller = p.id
        where category = 10 and state in ('OR', 'ID', 'CA')""",
    f"""select category, avg(cast(price as double)) average from {tumble("sales", EVER, "sold")}
        group by category, {WINDOW}""",
    f"""select auction, num, c.window_end `end` from counts c
        join (select max(num) most, {WINDOW} from counts group by {WINDOW}) m
        on c.window_start = m.window_start and c.window_end = m.window_end and num = most""",
    """select seller, avg(cast(price as double)) over (partition by seller order by sold rows 9 preceding)
        average from sales""",
    """select auction, b.price, bidder, dateTime, extra from timed_bid b, highest h where b.price = h.price
        and dateTime between window_time - interval '9.999' second and window_time""",
    f"""select id, name, p.window_start `start`
        from (select id, name, {WINDOW} from {tumble("timed_person", SECONDS)} group by id, name, {WINDOW}) p
        join (select seller, {WINDOW} from {tumble("timed_auction", SECONDS)} group by seller, {WINDOW}) a
        on id = seller and p.window_start = a.window_start and p.window_end = a.window_end""",
    f"""select id, itemName, seller, category, expires, bidder, price, bid_dateTime
        from {ranked(tumble("offers", SECONDS), ["id"], "price desc, bid_dateTime")}""",
    """select auction, bidder, price, dateTime, extra, substr(dateTime, 1, 10) dt, substr(dateTime, 12, 5) hm
        from bid""",
    f"""select bidder, {SPAN}, count(*) bid_count
        from table(session(table timed_bid partition by bidder, descriptor(dateTime), interval {SECONDS}))
        group by bidder, {WINDOW}""",
    f"""select bidder, {SPAN}, count(*) bid_count from {tumble("arriving_bid", SECONDS, "arrival")}
        group by bidder, {WINDOW}""",
    "select auction, bidder, price, dateTime, `value` from bid join side on mod(auction, 10000) = slot",
    """select auction, bidder, 0.908e0 * price price, dateTime, extra,
        case when substr(dateTime, 12, 2) between '08' and '18' then 'dayTime'
            when substr(dateTime, 12, 2) in ('07', '19') then 'otherTime' else 'nightTime' end bidTimeType,
        char_length(extra) - char_length(replace(extra, 'c', '')) c_counts
        from bid where 0.908e0 * price > 1e6 and 0.908e0 * price < 5e7""",
    f"select {SPAN}, {BIDS}, {DISTINCT} from {tumble('timed_bid', DAY)} group by {WINDOW}",
    f"""select channel, {SPAN}, date_format(max(dateTime), 'HH:mm') `minute`, {BIDS}, {DISTINCT}
        from {tumble("timed_bid", DAY)} group by channel, {WINDOW}""",
    f"""select auction, {SPAN}, {BIDS}, min(price) min_price, max(price) max_price,
        avg(cast(price as double)) avg_price, sum(price) sum_price
        from {tumble("timed_bid", DAY)} group by auction, {WINDOW}""",
    f"select {BID} from {ranked(tumble('timed_bid', EVER), ['bidder', 'auction'], 'dateTime desc')}",
    f"""select {BID}, rank_number
        from {ranked(tumble("timed_bid", EVER), ["auction"], "price desc, dateTime", 10)}""",
    """select auction, bidder, price, b.dateTime, itemName, seller, category, expires
        from bid b join auction a on b.auction = a.id where category = 10""",
    """select * from (select auction, bidder, price, channel,
        case lower(channel) when 'apple' then '0' when 'google' then '1' when 'facebook' then '2'
            when 'baidu' then '3' else regexp_extract(url, '(&|^)channel_id=([^&]*)', 2) end channel_id
        from bid) where channel_id is not null""",
    """select auction, bidder, price, channel,
        split_index(url, '/', 3) dir1, split_index(url, '/', 4) dir2, split_index(url, '/', 5) dir3
        from bid""",
]


def files(path, form="json"):
    path = str(path).replace("'", "''")
    times = ", 'json.timestamp-format.standard' = 'ISO-8601'" if form == "json" else ""
    return f"with ('connector' = 'filesystem', 'path' = '{path}', 'format' = '{form}'{times})"


def tables(folder):
    """Each table's and view's definition, by name. A definition uses only those before it."""

    def columns(kind, times=()):
        types = {label: "bigint" if of is int else "string" for label, of in LABELS[kind].items()}
        return ", ".join(
            f"`{label}` {'timestamp(3)' if label in times else of}" for label, of in types.items()
        )

    known = {"side": f"table side (slot bigint, `value` string) {files(f'{folder}/side.jsonl')}"}
    for kind in LABELS:
        shards = files(f"{folder}/shards/{kind}")
        timed = f"{columns(kind, ('dateTime', 'expires'))}, watermark for dateTime as dateTime"
        known[kind] = f"table {kind} ({columns(kind)}) {shards}"
        known[f"timed_{kind}"] = f"table timed_{kind} ({timed}) {shards}"
    known["arriving_bid"] = f"table arriving_bid ({columns('bid')}, arrival as proctime()) {shards}"
    return known | {name: f"view {name} as {sql}" for name, sql in VIEWS.items()}


def run(name, folder, output):
    from pyflink.table import EnvironmentSettings, TableEnvironment

    flink, sql = TableEnvironment.create(EnvironmentSettings.in_streaming_mode()), QUERIES[int(name[1:])]
    for key, value in SETTINGS.items():
        flink.get_config().set(key, value)

    def execute(statement):
        # A reserved word.
        return flink.execute_sql(re.sub(r"(?<![`\w])dateTime", "`dateTime`", statement))

    needed, text = [], sql
    for table, definition in reversed(tables(folder).items()):
        if table in text:
            needed, text = [definition, *needed], text + definition
    for definition in needed:
        execute(f"create temporary {definition}")
    sink = f"partitioned by (dt, hm) {files(output, 'csv')}" if name == "q10" else files(output)
    execute(f"create table results {sink} as {sql}").wait()


if __name__ == "__main__":
    # The JVM's collector for throughput.
    os.environ["JVM_ARGS"] = "-XX:+UseParallelGC"
    run(*sys.argv[1:])
