"""Each day's lowest, mean and highest temperature in a greenhouse, from a year of made-up hourly readings."""

import csv
from pathlib import Path

import lpel
import snet

READINGS = Path(__file__).parent / "data" / "greenhouse.csv"


@snet.box
def parse(value):
    return {"degrees": float(value)}


net = parse >> snet.window(
    snet.tumbling("1d"),
    time="timestamp",
    readings=snet.count(),
    low=snet.min("degrees"),
    mean=snet.mean("degrees"),
    high=snet.max("degrees"),
)

if __name__ == "__main__":
    print("day         readings   low  mean  high")
    with READINGS.open(newline="") as file:
        for day in lpel.stream(net, list(csv.DictReader(file))):
            print("{start:.10}  {readings:8}  {low:.1f}  {mean:.1f}  {high:.1f}".format(**day))
