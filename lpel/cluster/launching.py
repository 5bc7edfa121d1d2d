"""Chooses the chip and the link for an instance on a cluster."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from governor import choose_policy
from governor.choice import GovernorLike
from hwmodel import load_chip
from lpel.client.options import ChipLike
from lpel.cluster.controlled import ControlledEngine
from lpel.cluster.estate import Estate
from lpel.cluster.joining import cluster_cpus, cluster_joined
from lpel.cluster.layout import Layout
from lpel.cluster.spread import ClusterEngine
from lpel.errors import InstanceError


@contextlib.contextmanager
def cluster_engine(
    address: str, chip: ChipLike, cores: int | None, governor: GovernorLike, *, control: bool
) -> Iterator[ClusterEngine]:
    """This process is joined to the cluster inside the block."""
    with cluster_joined(address), contextlib.ExitStack() as on_failure:
        if not (cpus := cluster_cpus()):
            raise InstanceError(f"no node of the Ray cluster at {address} has a CPU")
        loaded = load_chip(chip, cores=cores, cluster_cpus=sum(cpus.values()))
        if not control:
            yield ClusterEngine(
                loaded, choose_policy(governor, loaded), cpus, grows=chip == "host" and not cores
            )
            return
        estate = Estate(loaded if loaded.emulated else None)
        on_failure.callback(estate.close)
        shares = {node: len(own) for node, own in Layout().fill(loaded, cpus).items()} if cores else cpus
        seats = estate.claim_all(shares)
        yield ControlledEngine(
            estate, seats, choose_policy(governor, estate.seating.chip), cpus, grows=not cores
        )
