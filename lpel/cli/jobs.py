"""List the jobs of a served instance, or report on one."""

from __future__ import annotations

import argparse
import json
import sys
import time
from typing import TYPE_CHECKING, Any

from lpel.cli.instance import add_instance_anywhere

if TYPE_CHECKING:
    from lpel.report import Report
    from lpel.wire.messages import Listing

_HEADERS = (
    *("job", "name", "status", "client", "in", "out", "time", "p99", "deadline", "own J"),
    *("restarts", "error or last cause"),
)
_ERROR_CHARACTERS = 60


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("job", nargs="?", metavar="JOB", help="its name, or the start of its id")
    add_instance_anywhere(parser)
    parser.add_argument(
        "--wait", action="store_true", help="until JOB has ended, or else all; fail if one does"
    )
    parser.add_argument("--json", action="store_true", help="give whole reports as JSON")


def main(arguments: argparse.Namespace) -> int:
    from tabulate import tabulate

    from lpel.api.sharing.client import connect

    with connect(arguments.name, address=arguments.address) as session:
        jobs = session.all_jobs() if arguments.job is None else [session.job(arguments.job)]
        if arguments.wait:
            for job in [job for job in jobs if arguments.job or job.status() == "running"]:
                job.wait()
        reports = [job.report(timeline=bool(arguments.job)) for job in jobs]
    # Each listing is as it was when its report was made.
    seen = [(job.id, job._listing, report) for job, report in zip(jobs, reports, strict=True)]
    if arguments.json:
        objects = [_as_object(*each) for each in seen]
        print(json.dumps(objects[0] if arguments.job else objects))
    elif arguments.job:
        [(_, listing, report)] = seen
        print(report, *_restarts(listing), *filter(None, [listing.error]), sep="\n")
    elif jobs:
        print(tabulate([_as_row(*each) for each in seen], _HEADERS, "plain", disable_numparse=True))
    else:
        print(f"lpel: the instance {arguments.name!r} has had no jobs", file=sys.stderr)
    return 0


def _as_object(job: str, listing: Listing, report: Report) -> dict[str, Any]:
    causes = [{"at": each.at, "cause": each.cause} for each in listing.causes]
    own = {"pid": listing.pid, "error": listing.error, "restarts": listing.restarts, "restart_causes": causes}
    return {"id": job, **own, **report.to_dict()}


def _as_row(job: str, listing: Listing, report: Report) -> tuple[object, ...]:
    from lpel.metrics.labels import label
    from lpel.report import show_amount, show_seconds

    cause = listing.error or (listing.causes[-1].cause if listing.causes else "")
    return (
        *(job, label(listing.name), "restarting" if listing.is_restarting else report.status, listing.pid),
        *(f"{report.records_in:,}", f"{report.records_out:,}"),
        *(show_seconds(report.seconds), show_seconds(report.latency_p99)),
        report.describe_deadline().removeprefix("deadline "),
        *(show_amount(report.job_joules), listing.restarts),
        label(cause.partition("\n")[0][:_ERROR_CHARACTERS]),
    )


def _restarts(listing: Listing) -> list[str]:
    first = listing.restarts - len(listing.causes) + 1
    return [
        f"restart {number} at {time.strftime('%F %T', time.localtime(each.at))}: "
        + each.cause.partition("\n")[0]
        for number, each in enumerate(listing.causes, first)
    ]
