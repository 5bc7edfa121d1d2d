"""Each script has a private Ray, in a network namespace of its own that nothing can leave."""

import subprocess
import sys

import pytest

from benchmarks import enclosure

# The second address stands for a machine's outside one.
ENCLOSED = enclosure.enclosed(setup="ip address add 192.0.2.1/32 dev lo")

pytestmark = pytest.mark.skipif(
    sys.platform != "linux" or subprocess.run([*ENCLOSED, "true"]).returncode != 0,
    reason="needs network namespaces and iproute2",
)


def enclosed(script):
    words = [*ENCLOSED, sys.executable, "-c", script]
    done = subprocess.run(words, capture_output=True, text=True, timeout=150)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_a_ray_that_would_not_stay_on_loopback_is_refused_and_stopped():
    said = enclosed("""
import psutil, ray, lpel

# As a later release might, it no longer heeds the setting.
ray.util.get_node_ip_address = lambda: "192.0.2.1"
try:
    lpel.launch(engine="ray", cores=1)
except lpel.InstanceError as error:
    print(error)
psutil.wait_procs(psutil.Process().children(recursive=True), timeout=10)
print([each.laddr for each in psutil.net_connections() if each.status == "LISTEN"], ray.is_initialized())
""")

    assert "must listen on loopback alone, but this one listened on " in said
    assert "192.0.2.1" in said
    assert said.endswith("[] False\n")


def test_launching_leaves_the_caller_and_its_other_threads_alone():
    said = enclosed("""
import os, random, threading, time, lpel

def meanwhile():
    # The last of those that the launch sets.
    while "RAY_AUTH_TOKEN_PATH" not in os.environ:
        time.sleep(0.001)
    os.environ["MINE"] = os.environ["RAY_enable_metrics_collection"] = "0.0"
    drawn.append(random.getrandbits(32))

os.environ.pop("RAY_AUTH_TOKEN_PATH", None)
before, drawn, twin = dict(os.environ), [], random.Random(1)
random.seed(1)
threading.Thread(target=meanwhile).start()
lpel.launch(engine="ray", cores=1).close()
print([*drawn, random.getrandbits(32)] == [twin.getrandbits(32), twin.getrandbits(32)])
print(sorted(os.environ.items() ^ before.items()))
""")

    assert said == "True\n[('MINE', '0.0'), ('RAY_enable_metrics_collection', '0.0')]\n"
