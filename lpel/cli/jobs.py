"""List the jobs of a served instance, or report on one."""

from __future__ import annotations

import argparse
import json
import sys

from lpel.cli.instance import add_instance_anywhere

_HEADERS = ("job", "name", "status", "client", "in", "out", "time", "p99", "deadline", "own J", "error")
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
    from lpel.report import show_amount, show_seconds

    with connect(arguments.name, address=arguments.address) as session:
        jobs = session.all_jobs() if arguments.job is None else [session.job(arguments.job)]
        if arguments.wait:
            for job in [job for job in jobs if arguments.job or job.status() == "running"]:
                job.wait()
        reports = {job: job.report(timeline=bool(arguments.job)) for job in jobs}
    if arguments.json:
        rows = [{"id": j.id, "pid": j.pid, "error": j.error, **r.to_dict()} for j, r in reports.items()]
        print(json.dumps(rows[0] if arguments.job else rows))
    elif arguments.job:
        [(job, report)] = reports.items()
        print(report, *filter(None, [job.error]), sep="\n")
    elif jobs:
        table = [
            (
                *(job.id, job.name, report.status, job.pid),
                *(f"{report.records_in:,}", f"{report.records_out:,}"),
                *(show_seconds(report.seconds), show_seconds(report.latency_p99)),
                report.describe_deadline().removeprefix("deadline "),
                show_amount(report.job_joules),
                (job.error or "").partition("\n")[0][:_ERROR_CHARACTERS],
            )
            for job, report in reports.items()
        ]
        print(tabulate(table, _HEADERS, "plain", disable_numparse=True))
    else:
        print(f"lpel: the instance {arguments.name!r} has had no jobs", file=sys.stderr)
    return 0
