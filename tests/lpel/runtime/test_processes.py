"""Users' scripts in processes of their own, watched from outside."""

import contextlib
import ipaddress
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil
import pytest

from tests.lpel.client.processes import is_alive

ENDLESS = """
import itertools, sys, lpel, snet
source = ({"x": x} for x in itertools.count())
for record in lpel.stream(snet.box(lambda x: {"y": x}), source, cores=1, engine=%r):
    if record["x"] == 0:
        print("running", flush=True)
        sys.stdin.readline()
    %s
"""


@pytest.fixture
def start(tmp_path):
    """Starts a script with an empty home and an empty temporary folder, which must stay so."""
    # A short path, or the instance would choose another.
    temporary = Path(tempfile.mkdtemp(prefix="t", dir="/tmp"))
    (tmp_path / "home").mkdir()
    environment = os.environ | {"TMPDIR": str(temporary), "HOME": str(tmp_path / "home")}
    started = []

    def start(script, *wrapper):
        (tmp_path / "script.py").write_text(script)
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        command = [*wrapper, sys.executable, tmp_path / "script.py"]
        started.append(psutil.Popen(command, env=environment, text=True, start_new_session=True, **pipes))
        return started[-1]

    yield start
    for process in started:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()
    left = [*temporary.iterdir(), *(tmp_path / "home").iterdir()]
    shutil.rmtree(temporary)
    assert left == []


@pytest.mark.parametrize("engine", ["processes", "ray"])
@pytest.mark.parametrize(
    ("body", "sent", "succeeds"),
    [
        ("break", None, True),
        ("1 / 0", None, False),
        ("pass", signal.SIGINT, False),
        ("pass", signal.SIGTERM, False),
    ],
    ids=["break", "exception", "ctrl-c", "sigterm"],
)
def test_however_a_loop_is_left_no_process_or_file_remains(start, eventually, engine, body, sent, succeeds):
    script = start(ENDLESS % (engine, body))
    assert script.stdout.readline() == "running\n"
    family = script.children(recursive=True)
    listening = [address for process in [script, *family] for address in listened_on(process)]

    if sent == signal.SIGINT:
        os.killpg(script.pid, sent)  # As a terminal does.
    elif sent:
        script.send_signal(sent)
    script.communicate("\n", timeout=60)

    assert (script.returncode == 0) == succeeds
    assert len(family) >= 3
    # Left to themselves, some of Ray's would stay for a minute.
    eventually(lambda: not any(map(is_alive, family)), seconds=20)
    assert bool(listening) == (engine == "ray")
    assert all(map(is_loopback, listening))


def listened_on(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return [each.laddr.ip for each in process.net_connections() if each.status == "LISTEN"]
    return []


def is_loopback(text):
    address = ipaddress.ip_address(text)
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback


@pytest.mark.skipif(not shutil.which("strace"), reason="needs strace")
def test_a_private_ray_contacts_nothing_but_loopback(start, tmp_path):
    log = tmp_path / "calls"
    calls = "trace=connect,bind,sendto,sendmsg,sendmmsg"
    script = start(
        ENDLESS % ("ray", "break"), "strace", "-f", "--seccomp-bpf", "-s", "0", "-e", calls, "-o", log
    )

    output, errors = script.communicate("\n", timeout=150)

    assert output == "running\n", errors
    found = re.findall(r'sin6?_port=htons\((\d+)\).*?"([\da-f.:]+)"', log.read_text())
    assert found
    assert [(port, host) for port, host in found if port == "53" or not is_loopback(host)] == []


def test_code_from_main_and_from_a_module_beside_it_reaches_the_cores(start, tmp_path):
    (tmp_path / "beside.py").write_text("import snet\n@snet.box\ndef triple(x): return {'x': 3 * x}\n")
    script = start("""
import dataclasses, lpel, snet, beside

@dataclasses.dataclass
class Point:
    x: int

def adder(amount):
    return snet.map(lambda record: {"x": record["x"].x + amount})

@snet.box
def wrap(x):
    return {"x": Point(x)}

for engine in ("processes", "ray", "ray"):  # The last time on another Ray.
    [result] = lpel.stream(adder(1) >> beside.triple >> wrap, [{"x": Point(4)}], cores=1, engine=engine)
    print(result["x"] == Point(15))
""")

    assert script.communicate(timeout=120) == ("True\n" * 3, "")


def test_a_ray_that_is_already_running_is_used_and_left_running(start):
    script = start("""
import lpel, snet
from lpel.cluster.private_ray import ray_running

with ray_running(actors=4):
    import ray
    node = ray.get_runtime_context().get_node_id()
    where = snet.map(lambda record: {"node": ray.get_runtime_context().get_node_id()})
    print(list(lpel.stream(where, [{}], cores=1)) == [{"node": node}], ray.is_initialized())
""")

    assert script.communicate(timeout=120)[0] == "True True\n"


def test_memory_stays_flat_with_an_endless_source_and_a_slow_reader(start):
    script = start("""
import itertools, time, psutil, lpel, snet

def memory():
    me = psutil.Process()
    return sum(process.memory_info().rss for process in [me, *me.children(recursive=True)])

source = ({"text": f"{x:5000}"} for x in itertools.count())
for n, record in enumerate(lpel.stream(snet.box(lambda text: {"copy": text + "!"}), source, cores=1)):
    if n % 500 == 0:
        time.sleep(0.01)
    if n in (20_000, 120_000):
        print(memory())
    if n == 120_000:
        break
""")

    early, late = map(int, script.communicate(timeout=150)[0].split())

    # A gigabyte went through in between.
    assert late - early < 50_000_000
