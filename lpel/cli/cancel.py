"""Cancel jobs of a served instance."""

from __future__ import annotations

import argparse
import sys

from lpel.cli.instance import add_instance_anywhere


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("jobs", nargs="+", metavar="JOB", help="its name, or the start of its id")
    add_instance_anywhere(parser)


def main(arguments: argparse.Namespace) -> int:
    from lpel.api.sharing.client import connect

    with connect(arguments.name, address=arguments.address) as session:
        for job in list(map(session.job, arguments.jobs)):
            if (status := job.status()) != "running":
                print(f"lpel: the job {job.id} had already ended: {status}", file=sys.stderr)
            job.cancel()
    return 0
