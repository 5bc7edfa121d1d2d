"""Stop a served instance."""

from __future__ import annotations

import argparse

from lpel.cli.instance import add_instance_anywhere

_STOPPING_SECONDS = 60.0


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_instance_anywhere(parser)
    parser.add_argument("--force", action="store_true", help="even if jobs are running, which then fail")


def main(arguments: argparse.Namespace) -> int:
    from lpel.api.sharing import registry
    from lpel.api.sharing.client import server_named
    from lpel.errors import InstanceError
    from lpel.wire.link import GONE
    from lpel.wire.messages import StopServing

    name = arguments.name
    with server_named(name, arguments.address) as (ask, _):
        try:
            ask(StopServing(arguments.force))
        except InstanceError as error:
            # It may have stopped before its answer got out.
            if str(error) != GONE:
                raise
        if arguments.address is None:
            has_stopped = registry.await_release(name, _STOPPING_SECONDS)
        else:
            from lpel.cluster.visiting import await_departure

            has_stopped = await_departure(name, _STOPPING_SECONDS)
    if not has_stopped:
        raise InstanceError(f"the instance {name!r} is still served after {_STOPPING_SECONDS:.0f} s")
    return 0
