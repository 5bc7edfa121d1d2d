"""One job on an instance of its own."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Generator, Iterable, Iterator
from typing import Any, Unpack

from lpel.api.launch import launch
from lpel.client.job import Job
from lpel.client.options import LaunchOptions, Options
from lpel.client.stopping import Stopping
from lpel.client.submission import Submission
from lpel.io.sink import Sink, SinkLike
from lpel.report import Report
from snet import Net, Record


def stream(net: Net, source: Iterable[Record], **options: Unpack[Options]) -> Generator[Record, None, None]:
    """The results of `net`, in order. Takes the options of both `launch` and `submit`.

    The instance starts with the first result that is asked for, and stops when the loop is left.
    """
    with running(net, source, None, options) as job:
        yield from job


def run(
    net: Net, source: Iterable[Record], sink: SinkLike | None = None, **options: Unpack[Options]
) -> Report:
    """Run `net` to the end. Without a sink its results are discarded. Takes the options of `stream`.

    On Ctrl-C or SIGTERM the job drains and reports to standard error before the signal takes its course.
    """
    with (
        running(net, source, _Discard() if sink is None else sink, options) as job,
        Stopping(job) as stopping,
    ):
        report = job.wait()
    if stopping.received:
        print(report, file=sys.stderr)
        stopping.pass_on()
    return report


@contextlib.contextmanager
def running(net: Net, source: Iterable[Record], sink: SinkLike | None, options: Options) -> Iterator[Job]:
    job_options: Any = dict(options)
    launch_options = {
        name: job_options.pop(name) for name in LaunchOptions.__annotations__ if name in options
    }
    submission = Submission(net, source, sink, job_options, travels=not options.get("inline"))
    try:
        with launch(**launch_options) as session:
            if options.get("metrics_port") == 0:
                # The caller never sees the session, so has no other way to learn the port.
                print(f"lpel: metrics are at {session.metrics_url}", file=sys.stderr)
            yield session.start(submission)
    finally:
        submission.outputs.abandon()


class _Discard(Sink):
    def __init__(self) -> None:
        self.encoder = _nothing

    def take(self, payload: bytes) -> None:
        pass


def _nothing(records: list[Record]) -> bytes:
    return b""
