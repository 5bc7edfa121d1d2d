"""An alert for each sensor whose mean temperature over ten seconds is too high.

Sensors publish messages such as {"time": 1767225600.5, "celsius": 21.5} to sensors/NAME.

lpel run examples/sensor_alerts.py --checkpoint saved \\
    --input 'mqtt://localhost/sensors/+?client_id=alerts&add=topic' --output 'mqtt://localhost/alerts/{sensor}'
"""

import snet

LIMIT_CELSIUS = 30


@snet.box
def name_sensor(topic):
    return {"sensor": topic.rpartition("/")[2]}


summary = snet.window(
    "10s", "sensor", time="time", lateness="2s", mean=snet.mean("celsius"), readings=snet.count()
)

net = name_sensor >> summary >> snet.where(lambda window: window["mean"] > LIMIT_CELSIUS)
