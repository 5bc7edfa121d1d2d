"""Cores as Ray actors, which Ray places, starts and restarts."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import zip_longest
from typing import Any

from lpel.cluster.actor_group import RESTARTED, ActorGroup
from lpel.runtime import roles
from lpel.runtime.environment import core_environment


class Core:
    def __init__(self) -> None:
        # While Ray makes the actor, so that a core which serves is about to join.
        import lpel.runtime.core  # noqa: F401

    def serve(self, address: str, core: int, emulated: bool, cpu: int | None) -> None:
        roles.serve_core(address, core, emulated, cpu)


def start_cores(
    group: ActorGroup,
    address: Any,
    numbers: Sequence[int],
    emulated: bool,
    cpus: Sequence[int] = (),
    is_private: bool = False,
) -> list[Any]:
    """Futures that are done when each core has ended for good. Each is pinned to its own of `cpus`."""
    # A private Ray has the variables already, and has workers waiting that an environment would not use.
    # Ray may hide all GPUs from an actor that has not asked it for one.
    variables = {**core_environment(), "RAY_EXPERIMENTAL_NOSET_CUDA_VISIBLE_DEVICES": "1"}
    environment = {} if is_private else {"runtime_env": {"env_vars": variables}}
    cores = group.start(Core, len(numbers), **RESTARTED, **environment)
    return [
        core.serve.remote(address, n, emulated, cpu) for core, n, cpu in zip_longest(cores, numbers, cpus)
    ]
