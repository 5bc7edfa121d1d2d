"""Inline runs and the simulator, in an interpreter that lacks what Windows lacks."""

import subprocess
import sys

import pytest

WITHOUT_POSIX = """
import mmap, os, select, selectors, signal, socket, sys, time
# These look at the platform's name, and not at what it has.
import asyncio, subprocess

for name in "fcntl resource termios pwd grp tty pty syslog".split():
    sys.modules[name] = None
for module, names in {
    os: '''fork forkpty register_at_fork pread pwrite preadv pwritev memfd_create pidfd_open getuid geteuid
        getpgid setpgid killpg sched_getaffinity sched_setaffinity sysconf fchown fdatasync statvfs
        nice posix_fadvise posix_fallocate mkfifo sendfile copy_file_range O_NONBLOCK O_DIRECTORY O_NOFOLLOW
        O_CLOEXEC O_TMPFILE''',
    signal: "SIGALRM SIGURG SIGKILL SIGHUP SIGPIPE SIGCHLD SIGQUIT setitimer pthread_kill pthread_sigmask",
    socket: "AF_UNIX CMSG_SPACE SO_PEERCRED send_fds",
    select: "poll epoll",
    mmap: "MAP_PRIVATE MAP_SHARED PROT_READ",
    time: "clock_gettime tzset",
}.items():
    for name in names.split():
        if hasattr(module, name):
            delattr(module, name)
selectors.DefaultSelector = selectors.SelectSelector
socket.socketpair = lambda pair=socket.socketpair: pair(1)

import lpel, snet
"""


@pytest.fixture
def without_posix(tmp_path):
    def run(script):
        done = subprocess.run(
            [sys.executable, "-c", WITHOUT_POSIX + script], capture_output=True, text=True, cwd=tmp_path
        )
        assert done.returncode == 0, done.stderr
        return done.stdout.splitlines()

    return run


def test_an_inline_job_with_files_state_shared_data_and_a_checkpoint(without_posix, tmp_path):
    (tmp_path / "in.csv").write_text("k,x\n" + "".join(f"k{x % 2},{x}\n" for x in range(1000)))

    printed = without_posix("""
table = snet.shared(list(range(100_000)))

@snet.box(timeout="10s")
def look_up(x):
    return {"x": table.value[x], "ballast": "x" * 1000}

@snet.box
async def wait(x):
    return {}

net = look_up >> wait >> snet.fold("k", total=snet.sum("x"))
lpel.run(net, lpel.read("in.csv"), lpel.write("out.jsonl"), inline=True, checkpoint="saved", metrics_port=0)
print(*(record["total"] for record in lpel.read("out.jsonl")))
print(len(list(lpel.stream(look_up, lpel.read("in.csv"), inline=True))))
""")

    assert printed == ["249500 250000", "1000"]


def test_the_simulator_and_the_command_line(without_posix, tmp_path):
    (tmp_path / "program.py").write_text("import snet\nnet = snet.box(lambda line: {'line': line.upper()})")
    (tmp_path / "in.txt").write_text("quiet\n")

    printed = without_posix("""
from lpel.cli.main import main
print(lpel.simulate(trace=lpel.Trace([1.0, 2.0], [1, 1], 3.0), service=0.1, latency=1).records_finished)
main(["run", "program.py", "-i", "in.txt", "--output-format", "text", "--inline"])
try:
    lpel.launch()
except lpel.OptionError as error:
    print(error)
""")

    assert printed[:2] == ["2", "QUIET"]
    assert "inline=True" in printed[2]
