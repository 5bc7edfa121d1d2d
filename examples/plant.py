"""Sensor readings from MQTT to PostgreSQL, with alerts: python examples/plant.py BROKER_URL DATABASE_URL"""

import sys

import lpel
import snet

broker, database = sys.argv[1:] if len(sys.argv) == 3 else sys.exit(__doc__)
reading = lpel.read(f"{broker}/readings", client_id="plant-readings")  # id, name, at, value
device = lpel.read(f"{broker}/devices", client_id="plant-devices")  # name, at, room
timing = {"time": "at", "lateness": "2min"}

once = snet.dedupe("id", within="1h", sources=["reading"], **timing)
fresh = snet.branch(lambda record: record["source"] == "reading", once)
located = snet.asof("reading", "device", key="name", how="inner", **timing)
flat = snet.map(lambda pair: pair["reading"] | {"room": pair["device"]["room"]})
figures = {"n": snet.count(), "mean": snet.mean("value"), "p95": snet.quantile("value", 0.95)}
outputs = snet.tee(
    snet.window("1h", "room", time="at", **figures) >> snet.to("hourly"),
    snet.window(snet.tumbling("1d", zone="Europe/Berlin"), "room", time="at", **figures) >> snet.to("daily"),
    snet.window("1h", time="at", ids=snet.top(3, by="value", of="id")) >> snet.to("highest"),
    snet.silence("5min", "name", time="at", idle="1min") >> snet.to("alerts"),
)
keys = {"hourly": ["room", "start"], "daily": ["room", "start"], "highest": ["start"]}
sinks = {table: lpel.write(database, table=table, key=key) for table, key in keys.items()}
sinks["alerts"] = lpel.write(f"{broker}/alerts")
source = lpel.merge(reading=reading, device=device, by="at")
lpel.run(fresh >> located >> flat >> outputs, source, sinks, checkpoint="plant-checkpoint")
