"""Cores as Ray actors, which Ray places, starts and restarts."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from itertools import zip_longest
from pathlib import Path
from typing import Any

from lpel.cluster.actor_group import RESTARTED, ActorGroup, own_node
from lpel.runtime import roles
from lpel.runtime.environment import core_environment
from lpel.wire.messages import Vacant

_DEATHS_TO_GIVE_UP = 3
_LAST_WORDS = 3000
_KEEPS_DYING = "a core dies each time that Ray starts it. Ray logs what it prints in worker-*.err."


class Core:
    def __init__(self) -> None:
        # While Ray makes the actor, so that a core which serves is about to join.
        import lpel.runtime.core  # noqa: F401

    def serve(self, address: str, core: int, emulated: bool, cpu: int | None) -> None:
        roles.serve_core(address, core, emulated, cpu)


class CoreActor:
    """Ray would start it again for ever, since it cannot tell whether a start has got as far as joining."""

    def __init__(self, actor: Any, *arguments: object) -> None:
        self._id: str = actor._actor_id.hex()
        # A future that is done when it has ended for good.
        self.end = actor.serve.remote(*arguments)
        # At the last look: how often it had joined, and how often Ray had started it again.
        self._joins, self._restarts = -1, 0
        self._deaths = 0

    def look(self, joins: int) -> str | None:
        """Why it will never join, if that is clear. The conductor has just missed it."""
        import ray
        from ray._private.state import actors

        # A call would now start another Ray, and not a private one.
        if not ray.is_initialized():
            return "the Ray that ran its cores has been shut down"
        if ray.wait([self.end], timeout=0)[0]:
            return _raised_by(self.end)
        restarts = actors(self._id).get("NumRestarts", 0)
        # At most one for each look, since it may have joined since the conductor spoke.
        self._deaths = self._deaths + (restarts > self._restarts) if joins == self._joins else 0
        self._joins, self._restarts = joins, restarts
        return _KEEPS_DYING if self._deaths >= _DEATHS_TO_GIVE_UP else None


class CoreActors:
    """Those of one node."""

    def __init__(self, node: str) -> None:
        self._group = ActorGroup(node)
        self._is_here = node == own_node()
        self._cores: dict[int, CoreActor] = {}

    def start(
        self,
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
        actors = self._group.start(Core, len(numbers), **RESTARTED, **environment)
        for actor, number, cpu in zip_longest(actors, numbers, cpus):
            self._cores[number] = CoreActor(actor, address, number, emulated, cpu)
        return [self._cores[number].end for number in numbers]

    def fault(self, vacant: Vacant) -> str | None:
        """Why one of them will never join, if that is clear."""
        for number, joins in vacant.cores.items():
            if (core := self._cores.get(number)) and (fault := core.look(joins)):
                words = _last_words() if self._is_here and fault == _KEEPS_DYING else ""
                return fault + words
        return None

    def close(self) -> None:
        self._cores = {}
        self._group.close()


def _raised_by(end: Any) -> str | None:
    """None if it has ended because its conductor, its relay or its node has."""
    import ray

    try:
        ray.get(end)
    except ray.exceptions.RayError as error:
        could_not_be_made = getattr(error, "actor_init_failed", False)
        has_raised = could_not_be_made or isinstance(error, ray.exceptions.RayTaskError)
        if has_raised and not isinstance(error, ConnectionError):
            return f"a core cannot start: {error}"
    return None


def _last_words() -> str:
    """What a core on this node printed as it died. A private Ray's logs go when it does."""
    import ray

    node: Any = ray._private.worker.global_worker.node
    folder = Path(node.get_logs_dir_path())
    job = f":job_id:{ray.get_runtime_context().get_job_id()}"
    with contextlib.suppress(OSError):
        for log in sorted(folder.glob("worker-*.err"), key=lambda log: -log.stat().st_mtime):
            lines = log.read_text(errors="replace").splitlines()
            # Ray's own marks begin with a colon.
            if job in lines and (said := "\n".join(line for line in lines if not line.startswith(":"))):
                return f" One printed:\n{said[-_LAST_WORDS:]}"
    return ""
