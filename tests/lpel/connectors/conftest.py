import contextlib
import random
import shutil
import subprocess
import sys
import time

import msgspec
import pytest

import lpel
from tests.lpel.connectors.brokers import MOSQUITTO, MockKafka, Mosquitto
from tests.lpel.connectors.strict_mqtt import StrictMqtt


@pytest.fixture
def inline():
    with contextlib.closing(lpel.launch(inline=True)) as session:
        yield session


@pytest.fixture
def start_mosquitto(tmp_path):
    if not MOSQUITTO:
        pytest.skip("mosquitto is not installed: apt-get install mosquitto")
    with contextlib.ExitStack() as started:
        yield lambda *settings: started.enter_context(contextlib.closing(Mosquitto(tmp_path, *settings)))


@pytest.fixture
def mqtt(start_mosquitto):
    return start_mosquitto()


@pytest.fixture
def kafka():
    with contextlib.closing(MockKafka()) as cluster:
        yield cluster


@pytest.fixture
def scripted():
    from tests.lpel.connectors.scripted_kafka import ScriptedKafka

    with contextlib.closing(ScriptedKafka()) as broker:
        yield broker


@pytest.fixture
def start_strict_mqtt():
    with contextlib.ExitStack() as started:
        yield lambda *limits: started.enter_context(contextlib.closing(StrictMqtt(*limits)))


@pytest.fixture
def certificate(tmp_path):
    """The paths of one for 127.0.0.1, and of its key."""
    if not shutil.which("openssl"):
        pytest.skip("openssl is not installed")
    certificate, key = tmp_path / "certificate", tmp_path / "key"
    request = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*request.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True)
    return certificate, key


@pytest.fixture
def kill_and_resume(tmp_path, eventually):
    """Runs `lpel run` with checkpoints, and kills it soon after it has saved some progress."""

    def position():
        file = tmp_path / "saved" / "checkpoint"
        body = file.exists() and file.read_bytes().partition(b"\n")[2]
        return msgspec.msgpack.decode(body)["position"] if body else 0

    def run(*arguments, kills=2, between=lambda: None):
        line = [sys.executable, "-m", "lpel", "run", *map(str, arguments), "--inline"]
        for _ in range(kills):
            before = position()
            with subprocess.Popen(
                [*line, "--checkpoint", "saved", "--checkpoint-every", "50ms"], cwd=tmp_path
            ) as process:
                try:
                    eventually(lambda: position() > before or process.poll() is not None, 90)  # noqa: B023
                    time.sleep(random.uniform(0, 0.1))
                    assert process.poll() is None
                finally:
                    process.kill()
            between()
        return position()

    return run
