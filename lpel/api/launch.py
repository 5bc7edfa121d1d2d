"""Starts an instance on the engine that suits it. It imports late, to give the supervisor its head start."""

from __future__ import annotations

import contextlib
import os
from typing import TYPE_CHECKING

from lpel.runtime.head_start import head_start, is_ray_running

if TYPE_CHECKING:
    from governor.choice import GovernorLike
    from hwmodel import Chip
    from lpel.client.options import ChipLike, EngineName
    from lpel.client.session import Session
    from lpel.energy.site import Site
    from lpel.wire.link import Engine


def launch(
    *,
    chip: ChipLike = "host",
    governor: GovernorLike = None,
    cores: int | None = None,
    control: bool = False,
    engine: EngineName | None = None,
    inline: bool = False,
    metrics_port: int | None = None,
    metrics_host: str = "127.0.0.1",
    address: str | None = None,
) -> Session:
    """Start an instance, which runs jobs until the session is closed.

    Args:
        chip: "host" for this machine, the name of an emulated chip, or the path of a chip profile.
        governor: A governor's name, a `governor.Policy`, or its class. The default suits the chip.
        cores: How many of the host's CPUs to use. The default is all that this process may use.
        control: Let the governor set the real frequencies while a job runs.
        engine: "processes" starts children of this process, and never imports Ray. "ray" starts actors, on
            the Ray that is running or on a private one. The default is "ray" for an `address`, for an
            emulated chip and where this process already uses Ray, and otherwise "processes".
        inline: Run on one thread of this process, where a debugger can follow. It takes no `engine`.
        metrics_port: Serve Prometheus metrics at `session.metrics_url`. 0 picks a free port.
        metrics_host: The address on which that port listens.
        address: Spread the cores over the nodes of the Ray cluster at "HOST:PORT", or at "auto".
    """
    options = dict(locals())
    with head_start(options), contextlib.ExitStack() as held:
        from hwmodel import load_chip
        from lpel.client.options import check_kinds
        from lpel.client.session import Session
        from lpel.energy.site import prepared
        from lpel.metrics.port import open_port

        check_kinds(options)
        _check_engine(engine, inline, address)
        cores = None if cores is None else int(cores)
        if port := open_port(metrics_host, metrics_port):
            held.callback(port.close)
        chosen: Engine
        if address is not None:
            from lpel.cluster.engine import cluster_engine

            loaded, chosen = held.enter_context(
                cluster_engine(address, chip, cores, governor, control=control)
            )
        else:
            loaded = load_chip(chip, cores=1 if inline and chip == "host" and cores is None else cores)
            loaded, site = held.enter_context(prepared(loaded, control=control))
            chosen = _local_engine(
                "inline" if inline else engine, loaded, governor, site, has_port=bool(port)
            )
        return Session(loaded, chosen, held.pop_all(), port)


def _check_engine(engine: object, inline: bool, address: str | None) -> None:
    from lpel.errors import OptionError

    if inline and (engine or address is not None):
        other = "an engine" if engine else "an address"
        raise OptionError(f"an inline instance runs in this process, so it cannot have {other}")
    if engine == "processes" and address is not None:
        raise OptionError("the engine 'processes' stays on this machine, so it cannot have an address")
    if not (inline or hasattr(os, "fork")):
        raise OptionError("cores need Linux or macOS. On this system, pass inline=True or --inline.")


def _local_engine(
    name: str | None, chip: Chip, governor: GovernorLike, site: Site | None, *, has_port: bool
) -> Engine:
    from governor import choose_policy
    from hwmodel.profile import usable_cpus
    from hwmodel.throttle import host_slowdown

    # Each engine is imported only when it is chosen: Ray is slow to load, and only inline runs on Windows.
    policy = choose_policy(governor, chip)
    if name == "inline":
        from lpel.runtime.inline import InlineEngine

        return InlineEngine(chip, policy, site)
    from lpel.runtime.setup import Setup

    setup = Setup.of(chip, policy, host_slowdown(chip, usable_cpus()), site)
    if name == "ray" or (name is None and (chip.emulated or is_ray_running())):
        from lpel.cluster.engine import RayEngine

        return RayEngine(setup)
    from lpel.runtime.processes import ProcessEngine

    setup.is_compact = not (chip.is_governed or has_port)
    return ProcessEngine(setup)
