"""Starts actors on one node, and ends them together."""

from __future__ import annotations

from typing import Any

# Ray starts such an actor again when it dies, and makes the same call on it.
RESTARTED = {"max_restarts": -1, "max_task_retries": -1}


def own_node() -> str:
    import ray

    return ray.get_runtime_context().get_node_id()


class ActorGroup:
    def __init__(self, node: str) -> None:
        self._node = node
        self._handles: list[Any] = []

    def start(self, kind: type, count: int = 1, **options: Any) -> list[Any]:
        import ray
        from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

        there = NodeAffinitySchedulingStrategy(self._node, soft=False)
        remote: Any = ray.remote(num_cpus=0, scheduling_strategy=there, **options)(kind)  # type: ignore[call-overload]
        handles = [remote.remote() for _ in range(count)]
        self._handles += handles
        return handles

    def close(self) -> None:
        import ray

        while self._handles and ray.is_initialized():
            ray.kill(self._handles.pop())
