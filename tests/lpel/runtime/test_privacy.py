"""What another user of the machine can reach while an instance works, tried as that user."""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil
import pytest

from lpel.wire.mailbox import Mailbox, listening_at

AS_ROOT = [] if os.geteuid() == 0 else ["sudo", "-n"]

# It imports first, since the interpreter's own files may be closed to that user.
STRANGER = """
import encodings.idna, http.client, json, os, socket, stat, sys
os.environ["RAY_AUTH_MODE"], os.environ["RAY_AUTH_TOKEN"] = "token", "a guess"
known = json.load(sys.stdin)
if known["gcs"]:
    from ray._raylet import GcsClient
os.setgroups([])
os.setresgid(65534, 65534, 65534)
os.setresuid(65534, 65534, 65534)

def reach(path):
    if path.startswith("\\0") or stat.S_ISSOCK(os.stat(path).st_mode):
        connection = socket.socket(socket.AF_UNIX)
        connection.settimeout(10)
        connection.connect(path)
        return path[0] != "\\0" or connection.recv(1)
    if os.path.isdir(path):
        return os.access(path, os.W_OK)
    return os.open(path, os.O_RDONLY | os.O_NONBLOCK) >= 0

def post(port):
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=10)
    connection.request("POST", "/get_runtime_envs_info")
    return connection.getresponse().status not in (401, 403)

def ask(address):
    return GcsClient(address=address).get_all_node_info(timeout=10)

for attempt, kind in [(reach, "paths"), (post, "ports"), (ask, "gcs")]:
    for target in known[kind]:
        try:
            if attempt(target):
                print(target)
        except Exception:
            pass
"""
OWNER = """
import os, sys, time, lpel, snet

class Secrets(lpel.Source):
    def __iter__(self):
        while True:
            yield {"secret": "s" * 100_000}
            time.sleep(0.05)

with lpel.connect() as session:
    session.detach(snet.map(print), Secrets(), len)
    with open("in.jsonl", "w") as file:
        file.write('{"secret": 1}\\n' * 100)
    os.chmod("in.jsonl", 0o600)
    os.mkdir("saved")
    counted = snet.fold("secret", n=snet.count())
    session.submit(counted, lpel.read("in.jsonl"), lpel.write("../out.jsonl"), checkpoint="saved").wait()
"""


@pytest.fixture
def public_folder():
    with tempfile.TemporaryDirectory(prefix="t", dir="/tmp") as folder:
        os.chmod(folder, 0o755)
        yield Path(folder)


def family_of(root, folder):
    """Detached jobs have left the tree of processes."""
    found = {root, *root.children(recursive=True)}
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            found |= {process} if process.environ().get("TMPDIR") == str(folder) else set()
    return found


@pytest.mark.skipif(subprocess.run([*AS_ROOT, "true"]).returncode != 0, reason="needs root or sudo")
@pytest.mark.parametrize("engine", ["processes", "ray"])
def test_another_user_reaches_nothing(engine, public_folder):
    (work := public_folder / "work").mkdir()
    (public := work / "public").write_text("It shows that the stranger can read what is open.")
    variables = {"TMPDIR": str(public_folder), "HOME": str(work), "LPEL_REGISTRY": str(work / "registry")}
    options = {"env": os.environ | variables, "cwd": work, "text": True, "umask": 0o022}
    serve = [sys.executable, "-m", "lpel", "serve", "--engine", engine, "--cores", "1", "--metrics-port", "0"]
    with psutil.Popen(serve, stderr=subprocess.PIPE, **options) as server:
        try:
            metrics = next(line for line in server.stderr if "metrics are at" in line)
            subprocess.run([sys.executable, "-c", OWNER], check=True, **options)
            family = family_of(server, public_folder)
            known = reachable_parts(family, public_folder)
            words = str([each.info for each in psutil.process_iter(["cmdline"]) if each in family])
            tokens = [token.read_text() for token in public_folder.glob("*/token")]
            stranger = [*AS_ROOT, sys.executable, "-c", STRANGER]
            reached = subprocess.run(stranger, input=json.dumps(known), capture_output=True, text=True)
        finally:
            server.terminate()

    metrics_port = metrics.strip().removesuffix("/metrics").rpartition(":")[2]
    assert set(reached.stdout.split()) == {str(public), str(public_folder / "out.jsonl"), metrics_port}
    assert len(tokens) == len(known["gcs"]) == (engine == "ray")
    assert not any(token in words for token in tokens)
    assert any("default.log" in path for path in known["paths"])


def test_no_process_talks_to_a_socket_on_which_another_user_listens(public_folder, monkeypatch):
    address = str(public_folder / "conductor")
    with listening_at(address):
        monkeypatch.setattr(os, "geteuid", lambda: os.getuid() + 1)

        with pytest.raises(ConnectionRefusedError, match="another user"):
            Mailbox.connect(address)


def reachable_parts(family, folder):
    """Every file in the folder, all that the processes have open or mapped, and their sockets."""
    paths, ports, gcs = set(map(str, folder.rglob("*"))), set(), []
    for process in family:
        # Some are there only for a moment.
        with contextlib.suppress(psutil.NoSuchProcess, FileNotFoundError):
            paths |= {f"/proc/{process.pid}/environ", *map(str, Path(f"/proc/{process.pid}/fd").iterdir())}
            paths |= {each.path for each in process.open_files() if each.mode != "r"}
            paths |= {each.path for each in process.memory_maps() if each.path.startswith("/dev/shm")}
            for each in process.net_connections("all"):
                if each.laddr and isinstance(each.laddr, str):
                    paths.add(each.laddr.replace("@", "\0"))
                elif each.status == "LISTEN":
                    assert each.laddr.ip.endswith("127.0.0.1")
                    ports.add(each.laddr.port)
                    gcs += [f"127.0.0.1:{each.laddr.port}"] * (process.name() == "gcs_server")
    return {"paths": sorted(paths - {os.devnull}), "ports": sorted(ports), "gcs": gcs}
