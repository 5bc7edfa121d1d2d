"""One job on an instance of its own. It imports late, to give the supervisor its head start."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import AsyncIterable, Iterable, Iterator
from typing import TYPE_CHECKING, Any, Unpack

from lpel.api.launch import launch
from lpel.runtime.head_start import call_off, head_start

if TYPE_CHECKING:
    from lpel.client.job import Job
    from lpel.client.options import Options
    from lpel.io.routing import Sinks
    from lpel.report import Report
    from snet import Net, Record


def run(net: Net, source: Iterable[Record], sink: Sinks | None = None, **options: Unpack[Options]) -> Report:
    """Run `net` to the end. Without a sink its results are discarded. Takes the options of `stream`.

    On Ctrl-C or SIGTERM the job drains and reports to standard error before the signal takes its course.
    """
    from lpel.api.discard import Discard

    with running(net, source, Discard() if sink is None else sink, options) as job:
        from lpel.client.stopping import Stopping

        with Stopping(job) as stopping:
            report = job.wait()
    if stopping.received:
        print(report, file=sys.stderr)
        stopping.pass_on()
    return report


@contextlib.contextmanager
def running(
    net: Net, source: Iterable[Record] | AsyncIterable[Record], sink: Sinks | None, options: Options
) -> Iterator[Job]:
    """A small job has ended by the time that it is given."""
    if sink is not None and (job := _tried_inline(net, source, sink, options)):
        yield job
        job._warnings.close(None if job._error else job.report())
    else:
        with _launched(net, source, sink, options) as job:
            yield job


def _tried_inline(
    net: Net, source: Iterable[Record] | AsyncIterable[Record], sink: Sinks, options: Options
) -> Job | None:
    from lpel.api.small_jobs import collecting_seldom, ends_soon, items_if_small

    with collecting_seldom():
        if not (items := items_if_small(net, source, sink, options)):
            return None
        call_off()
        with _launched(net, source, sink, {**options, "inline": True}) as job:
            # It is for the owner to say how the last warnings are shown.
            job._warnings.is_summarised = True
            has_ended = ends_soon(job, items)
            job._warnings.is_summarised, job.was_awaited = False, True
    return job if has_ended else None


@contextlib.contextmanager
def _launched(
    net: Net, source: Iterable[Record] | AsyncIterable[Record], sink: Sinks | None, options: Options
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
            cleanup.callback(submission.outputs.abandon)
            session = cleanup.enter_context(launch(**launch_options))
        if options.get("metrics_port") == 0:
            # The caller never sees the session, so has no other way to learn the port.
            print(f"lpel: metrics are at {session.metrics_url}", file=sys.stderr)
        yield session.start(submission)
