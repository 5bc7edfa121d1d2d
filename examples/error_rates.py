"""The share of server errors in each minute of an Apache or nginx access log, as it is written.

lpel run examples/error_rates.py --input /var/log/nginx/access.log --follow

A line of another format ends the job, unless you add --errors bad.jsonl.
"""

import re
from datetime import datetime

import snet

REQUEST = re.compile(r'\[(?P<time>[^\]]+)\] "(?:[^"\\]|\\.)*" (?P<status>\d{3}) ')


@snet.box(drop=["line"])
def parse(line):
    if not line.strip():
        return None
    request = REQUEST.search(line)
    if request is None:
        raise ValueError("this is not a line of the common or combined log format")
    time = datetime.strptime(request["time"], "%d/%b/%Y:%H:%M:%S %z")
    return {"time": time, "failed": int(request["status"].startswith("5"))}


@snet.box
def rate(requests, errors):
    return {"error_rate": round(errors / requests, 4)}


# Servers log a request when it ends, so the times are a little out of order.
per_minute = snet.window(
    "1min", time="time", lateness="10s", requests=snet.count(), errors=snet.sum("failed")
)

net = parse >> per_minute >> rate
