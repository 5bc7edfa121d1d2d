"""Run a program on an instance that `lpel serve` keeps up."""

from __future__ import annotations

import argparse

from lpel.cli import run
from lpel.cli.instance import add_instance_anywhere


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_instance_anywhere(parser)
    parser.add_argument(
        "-d", "--detach", action="store_true", help="print the job's id, and leave it running"
    )
    run.add_job_arguments(parser)


def main(arguments: argparse.Namespace) -> int:
    from lpel.api.sharing.client import connect
    from lpel.client.stopping import Stopping
    from lpel.errors import OptionError

    if arguments.detach and (arguments.json or arguments.html):
        raise OptionError("a detached job has no report yet. Get it later with `lpel jobs JOB --json`.")
    with connect(arguments.name, address=arguments.address) as session:
        net, source, sink = run.load_job(arguments)
        options = run.job_options(arguments)
        if arguments.detach:
            print(session.detach(net, source, sink, **options).id)
            return 0
        return run.follow(arguments, source, Stopping(session.submit(net, source, sink, **options)))
