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
    from lpel.api.launch import launch
    from lpel.api.sharing.guest import enquire
    from lpel.api.sharing.registry import Entry, claimed

    with (
        # Ctrl-C and SIGTERM are how serving ends.
        contextlib.suppress(KeyboardInterrupt, SystemExit),
        claimed(arguments.name) as announce,
        launch(**launch_options(arguments)) as session,
        contextlib.ExitStack() as cleanup,
    ):
        mailbox = session._link.engine.address
        if arguments.address:
            from lpel.cluster.visiting import signposted

            cleanup.enter_context(signposted(arguments.name, mailbox, session.metrics_url))
        announce(Entry(os.getpid(), mailbox, session.metrics_url))
        chip = session.chip
        print(f"lpel: serving {arguments.name!r} with {chip.cores} cores of {chip.name}", file=sys.stderr)
        print(f"lpel: metrics are at {session.metrics_url}", file=sys.stderr)
        # Nothing was asked, so this only ever raises, when the conductor has died.
        enquire(mailbox)
    return 0
