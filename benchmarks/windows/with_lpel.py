"""python -m benchmarks.windows.with_lpel QUERY SHAPE INPUT OUTPUT"""

import sys
from typing import Any

import lpel
import snet


def net(query: str, shape: str) -> snet.Net:
    timing = {"time": "dateTime", "time_unit": "ms"} | ({"lateness": "4s"} if shape == "lateness" else {})
    if query == "sliding":
        return snet.window(snet.sliding("10s", every="2s"), "auction", n=snet.count(), **timing)
    if query == "maximum":
        return snet.window(snet.tumbling("10s"), high=snet.max("price"), **timing)
    if query == "sessions":
        return snet.window(snet.session("10s"), "bidder", n=snet.count(), **timing)
    statistics = {"low": snet.min("price"), "high": snet.max("price"), "mean": snet.mean("price")}
    return snet.window("1d", "auction", n=snet.count(), **statistics, total=snet.sum("price"), **timing)


if __name__ == "__main__":
    query, shape, source, sink = sys.argv[1:]
    # The mock cluster answers a fetch that finds nothing only after the full wait.
    settings: dict[str, Any] = (
        {"follow": False, "config": {"fetch.wait.max.ms": "10"}} if shape == "kafka" else {}
    )
    lpel.run(net(query, shape), lpel.read(source, **settings), lpel.write(sink, overwrite=True))
