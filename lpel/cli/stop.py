"""Stop a served instance."""

from __future__ import annotations

import argparse
import os
import signal

from lpel.cli.instance import add_instance_name

_STOPPING_SECONDS = 60.0


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_instance_name(parser)
    parser.add_argument("--force", action="store_true", help="even if jobs are running, which then fail")


def main(arguments: argparse.Namespace) -> int:
    from lpel.api.sharing import registry
    from lpel.api.sharing.listed import listings
    from lpel.client.job import show_id
    from lpel.errors import InstanceError

    name, entry = arguments.name, registry.find(arguments.name)
    jobs = [] if arguments.force else listings(entry.mailbox)
    if running := [f"{show_id(job.job)} ({job.name})" for job in jobs if job.status == "running"]:
        raise InstanceError(
            f"the instance {name!r} still runs {', '.join(running)}. "
            "Wait with `lpel jobs --wait`, use `lpel cancel`, or add --force."
        )
    os.kill(entry.pid, signal.SIGTERM)
    if not registry.await_release(name, _STOPPING_SECONDS):
        raise InstanceError(f"process {entry.pid} still serves {name!r} after {_STOPPING_SECONDS:.0f} s")
    return 0
