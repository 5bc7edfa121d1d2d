"""Keep an instance up, for `lpel submit` and `lpel.connect()` to share."""

from __future__ import annotations

import argparse
import contextlib
import sys
from typing import TYPE_CHECKING

from lpel.cli.instance import add_instance_name
from lpel.cli.run import add_launch_arguments, launch_options

if TYPE_CHECKING:
    from lpel.client.session import Session


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_instance_name(parser)
    add_launch_arguments(parser)
    parser.set_defaults(metrics_port=9464)
    detached = parser.add_argument_group("detached jobs")
    detached.add_argument(
        "--jobs-folder", metavar="DIR", help="keep them here (default: in ~/.local/state/lpel)"
    )
    detached.add_argument(
        "--restarts",
        type=int,
        default=7,
        metavar="N",
        help="give a job up after N restarts that get it no further (default: %(default)s)",
    )


def main(arguments: argparse.Namespace) -> int:
    from lpel.api.sharing.server import Server
    from lpel.errors import OptionError

    def tell(session: Session) -> None:
        chip = session.chip
        print(f"lpel: serving {arguments.name!r} with {chip.cores} cores of {chip.name}", file=sys.stderr)
        print(f"lpel: metrics are at {session.metrics_url}", file=sys.stderr)

    if arguments.restarts < 0:
        raise OptionError(f"--restarts must be 0 or more, not {arguments.restarts}")
    # Ctrl-C and SIGTERM are how serving ends.
    with contextlib.suppress(KeyboardInterrupt, SystemExit):
        server = Server(arguments.name, launch_options(arguments), arguments.jobs_folder, arguments.restarts)
        server.serve(tell)
    return 0
