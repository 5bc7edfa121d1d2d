"""One job on an instance of its own. It imports late, to give the supervisor its head start."""

from __future__ import annotations

import contextlib
import sys
import time
from collections.abc import AsyncIterable, Iterable, Iterator
from typing import TYPE_CHECKING, Any, Unpack

from lpel.api.launch import launch
from lpel.api.small_jobs import collecting_seldom, items_if_small, may_be_small
from lpel.client.stopping import Stopping
from lpel.runtime.head_start import call_off, head_start

if TYPE_CHECKING:
    from lpel.client.job import Job
    from lpel.client.options import Options
    from lpel.io.routing import Sinks
    from lpel.report import Report
    from snet import Net, Record


def run(net: Net, source: Iterable[Record], sink: Sinks | None = None, **options: Unpack[Options]) -> Report:
    """Run `net` to the end. Without a sink its results are discarded. Takes the options of `stream`.

    A job from small files to files, whose functions only compute, is first tried in this process. Pass
    `engine` or `cores` to have cores run it in any case.

    On Ctrl-C or SIGTERM the job drains and reports to standard error before the signal takes its course.
    """
    with contextlib.nullcontext() if may_be_small(source) else head_start(options):
        from lpel.api.discard import Discard

        with draining(net, source, Discard() if sink is None else sink, options) as job:
            report = job.wait()
    if job.stopped_by:
        print(report, file=sys.stderr)
        Stopping(job).pass_on()
    return report


@contextlib.contextmanager
def draining(net: Net, source: Iterable[Record], sink: Sinks, options: Options) -> Iterator[Job]:
    """A job that Ctrl-C or SIGTERM lets drain. A small one has ended by the time that it is given."""
    wasted = 0.0
    if items := items_if_small(net, source, sink, options):
        call_off()
        began = time.process_time()
        with (
            collecting_seldom(),
            running(net, source, sink, {**options, "inline": True}, is_trial=True) as job,
            Stopping(job),
        ):
            from lpel.client.trial import ends_soon, show_warnings

            has_ended = ends_soon(job, items)
        if has_ended:
            try:
                yield job
            finally:
                show_warnings(job)
            return
        # It was given up before it could drain.
        Stopping(job).pass_on()
        wasted = time.process_time() - began
    with running(net, source, sink, options, wasted=wasted) as job, Stopping(job):
        yield job


@contextlib.contextmanager
def running(
    net: Net,
    source: Iterable[Record] | AsyncIterable[Record],
    sink: Sinks | None,
    options: Options,
    *,
    is_trial: bool = False,
    wasted: float = 0.0,
) -> Iterator[Job]:
    with contextlib.ExitStack() as cleanup:
        with head_start(options):
            from lpel.client.options import LaunchOptions, check_kinds
            from lpel.client.submission import Submission

            check_kinds(options)
            job_options: Any = dict(options)
            launch_options = {
                name: job_options.pop(name) for name in LaunchOptions.__annotations__ if name in options
            }
            submission = Submission(net, source, sink, job_options, travels=not options.get("inline"))
            submission.is_trial, submission.cpu_gone = is_trial, wasted
            cleanup.callback(submission.outputs.abandon)
            session = cleanup.enter_context(launch(**launch_options))
        if options.get("metrics_port") == 0:
            # The caller never sees the session, so has no other way to learn the port.
            print(f"lpel: metrics are at {session.metrics_url}", file=sys.stderr)
        yield session.start(submission)
