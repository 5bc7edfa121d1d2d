"""The whole pipeline on real servers, with repeats, jitter, a day of 25 hours and a kill midway."""

import contextlib
import json
import random
import signal
import subprocess
import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path

import duckdb
import pyarrow as pa

from tests.lpel.connectors.brokers import Mosquitto
from tests.lpel.connectors.postgres import postgres, postgres_server  # noqa: F401

PLANT = Path(__file__).parents[2] / "examples" / "plant.py"
# Berlin's clocks go back on the 26th, which lasts from minute 120 to minute 1620.
START, MINUTES, MIDWAY = datetime(2025, 10, 25, 20, tzinfo=UTC), 1700, 900
NAMES = ["a", "b", "c"]
SILENCES = {"a": range(200, 220), "c": range(1000, 1010)}

LOCATED = """(select r.*, room, epoch(r.at::timestamptz) as t from (select distinct * from readings) r
    asof join devices d on r.name = d.name and r.at::timestamptz >= d.at::timestamptz)"""
FIGURES = "count(*), round(avg(value), 9), round(quantile_cont(value, 0.95), 9)"
ROUNDED = "n, round(mean::numeric, 9)::float, round(p95::numeric, 9)::float"


def at(minute):
    return (START + timedelta(minutes=minute)).isoformat()


def events():
    """Rows and readings, each with the minute in which it is sent."""
    chance = random.Random(0)
    moves = [(minute, name) for minute in range(-5, MINUTES, 173) for name in NAMES]
    rows = [(minute, {"name": name, "at": at(minute), "room": chance.choice("XY")}) for minute, name in moves]
    readings = []
    for minute in range(0, MINUTES, 2):
        for name in (name for name in NAMES if minute not in SILENCES.get(name, ())):
            time = minute + chance.random()
            reading = {"id": f"{name}{minute}", "name": name, "at": at(time), "value": chance.gauss(20, 5)}
            readings += [(time + chance.random() * 1.5, reading) for _ in range(chance.choice([1, 1, 2]))]
    return rows, sorted(readings, key=lambda each: each[0])


def subscribe(mqtt, topic):
    """Makes the job's session, so that the broker keeps what is sent before the job is up."""
    from paho.mqtt.packettypes import PacketTypes
    from paho.mqtt.properties import Properties

    client, session, done = mqtt.client(f"plant-{topic}"), Properties(PacketTypes.CONNECT), []
    session.SessionExpiryInterval, client.on_subscribe = 600, lambda *_: done.append(True)
    client.connect("127.0.0.1", mqtt.port, clean_start=False, properties=session)
    client.subscribe(topic, 1)
    while not done:
        client.loop()
    client.disconnect()


def test_the_tables_equal_sql(postgres, tmp_path, eventually):  # noqa: F811
    rows, readings = events()
    oracle = duckdb.connect(config={"autoinstall_known_extensions": False})
    oracle.register("readings", pa.Table.from_pylist([reading for _, reading in readings]))
    oracle.register("devices", pa.Table.from_pylist([row for _, row in rows]))

    def stored(table, columns):
        exists = postgres.query("select to_regclass(%s)", [table]) != [(None,)]
        epoch = "extract(epoch from start::timestamptz)::bigint"
        return sorted(postgres.query(f"select {epoch}, {columns} from {table}")) if exists else []

    with contextlib.closing(Mosquitto(tmp_path)) as mqtt:
        alerts = mqtt.listen("alerts")
        subscribe(mqtt, "devices")
        subscribe(mqtt, "readings")
        for minutes, hours, ending in (
            (range(-5, MIDWAY), 13, signal.SIGKILL),
            (range(MIDWAY, MINUTES + 9), 28, signal.SIGTERM),
        ):
            for topic, sent in ("devices", rows), ("readings", readings):
                mqtt.publish(topic, [record for minute, record in sent if int(minute) in minutes])
            with subprocess.Popen([sys.executable, PLANT, mqtt.url, postgres.url], cwd=tmp_path) as job:
                try:
                    eventually(lambda: job.poll() is not None or len(stored("highest", "ids")) >= hours, 90)  # noqa: B023
                    assert job.poll() is None
                finally:
                    job.send_signal(ending)
        eventually(lambda: len({message.payload for message in alerts}) >= len(SILENCES))

    def expected(query):
        return sorted(oracle.execute(query).fetchall())

    hours = f"from {LOCATED} where t < {(START + timedelta(hours=28)).timestamp()} group by all"
    assert stored("hourly", f"room, {ROUNDED}") == expected(
        f"select floor(t / 3600) * 3600, room, {FIGURES} {hours}"
    )
    assert stored("highest", "ids") == expected(
        f"select floor(t / 3600) * 3600, max_by(id, value, 3) {hours}"
    )
    day = (
        "epoch(timezone('Europe/Berlin', date_trunc('day', timezone('Europe/Berlin', \"at\"::timestamptz))))"
    )
    days = f"from {LOCATED} where t < {(START + timedelta(hours=27)).timestamp()} group by all"
    assert stored("daily", f"room, {ROUNDED}") == expected(f"select {day}, room, {FIGURES} {days}")
    lengths = postgres.query('select distinct "end"::timestamptz - start::timestamptz from daily order by 1')
    assert lengths == [(timedelta(hours=24),), (timedelta(hours=25),)]
    last_heard = {json.loads(message.payload)["last"]["id"] for message in alerts}
    assert last_heard == {f"{name}{minutes.start - 2}" for name, minutes in SILENCES.items()}
