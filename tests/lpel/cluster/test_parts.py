"""The parts of a cluster that need no Ray."""

import socket
import time
from types import SimpleNamespace

import pytest

import lpel
from lpel.cluster.tunnel import Gateway, Relay, Skew
from lpel.wire import messages as m

AtOnce = SimpleNamespace(submit=lambda work, *arguments: work(*arguments))


def test_skew_ignores_a_slow_message_and_follows_drift():
    skew = Skew()

    skew.note(sent=5000.0, arrived=10.001)
    skew.note(sent=5001.0, arrived=11.5)
    assert skew.seconds == pytest.approx(-4990, abs=0.003)
    skew.note(sent=9000.0, arrived=4010.2)
    assert skew.seconds == pytest.approx(-4989.8)


@pytest.mark.parametrize(
    ("end", "message", "time_of"),
    [
        (Relay, m.Speed(0, 5002.0, 1.0), lambda speed: speed.at),
        (Relay, m.Credit(1, 1, 1, 1, started=5002.0), lambda credit: credit.started),
        (Gateway, m.Batch(1, 1, b"", due=[5002.0]), lambda batch: batch.due[0]),
    ],
)
def test_a_tunnel_puts_times_on_the_clock_of_the_node_that_they_reach(end, message, time_of):
    end, arrived = end(), []
    end._channels[0] = SimpleNamespace(write=arrived.append, writer=AtOnce)

    before = time.monotonic()
    end.deliver([(0, message)], 5003.0)

    assert before - 1.001 <= time_of(*arrived) <= time.monotonic() - 0.999


@pytest.mark.parametrize("address", ["", "head", "ray://127.0.0.1:10001", "127.0.0.1:99999"])
def test_a_malformed_address_is_refused(address):
    with pytest.raises(lpel.OptionError, match="HOST:PORT"):
        lpel.launch(address=address)


def test_a_cluster_that_is_not_there_is_an_error_and_not_a_wait(command, tmp_path):
    (tmp_path / "program.py").write_text("import snet\nnet = snet.map(dict)")
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{deaf.getsockname()[1]}"

        done = command("run", "program.py", "--address", address)

    assert (done.returncode, f"cannot join the Ray cluster at {address}" in done.stderr) == (1, True)
