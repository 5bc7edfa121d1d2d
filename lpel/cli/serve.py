"""Keep an instance up, for `lpel submit` and `lpel.connect()` to share."""

from __future__ import annotations

import argparse
import contextlib
import os
import sys

from lpel.cli.instance import add_instance_name
from lpel.cli.run import add_launch_arguments, launch_options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_instance_name(parser)
    add_launch_arguments(parser)
    parser.set_defaults(metrics_port=9464)


def main(arguments: argparse.Namespace) -> int:
    from lpel.api.sharing.guest import GuestLink
    from lpel.api.sharing.registry import Entry, claimed
    from lpel.client.session import launch
    from lpel.cluster.instance import RayLink
    from lpel.cluster.visiting import signposted

    with (
        # Ctrl-C and SIGTERM are how serving ends.
        contextlib.suppress(KeyboardInterrupt, SystemExit),
        claimed(arguments.name) as announce,
        launch(**launch_options(arguments)) as session,
        contextlib.ExitStack() as cleanup,
    ):
        link = session._link
        assert isinstance(link, RayLink)
        if arguments.address:
            cleanup.enter_context(signposted(arguments.name, link.path, session.metrics_url))
        announce(Entry(os.getpid(), link.path, session.metrics_url))
        chip = session.chip
        print(f"lpel: serving {arguments.name!r} with {chip.cores} cores of {chip.name}", file=sys.stderr)
        print(f"lpel: metrics are at {session.metrics_url}", file=sys.stderr)
        # Nothing was asked, so this only ever raises, when the conductor has died.
        GuestLink(link.path).answer()
    return 0
