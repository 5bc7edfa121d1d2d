"""Lets a client on any node of a cluster reach a served instance, through a tunnel of its own."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Iterator
from typing import Any, NamedTuple

from lpel.cluster.actor_group import ActorGroup, own_node
from lpel.cluster.joining import cluster_joined
from lpel.cluster.tunnel import open_tunnel
from lpel.errors import InstanceError

_NAMESPACE = "lpel"
_CLOSING_SECONDS = 5.0


class Directions(NamedTuple):
    node: str
    # Of the conductor's socket, on that node.
    path: str
    metrics_url: str | None


class Signpost:
    """Ray finds this actor by the instance's name, and ends it with the process that serves."""

    def write(self, directions: Directions) -> None:
        self._directions = directions

    def read(self) -> Directions:
        return self._directions


@contextlib.contextmanager
def signposted(name: str, path: str, metrics_url: str | None) -> Iterator[None]:
    """This process has joined the cluster."""
    import ray

    with contextlib.closing(ActorGroup(own_node())) as group:
        try:
            [signpost] = group.start(Signpost, name=name, namespace=_NAMESPACE)
        except ValueError:
            raise InstanceError(
                f"an instance named {name!r} is already served on this cluster. Stop it, or use another name."
            ) from None
        ray.get(signpost.write.remote(Directions(own_node(), path, metrics_url)))
        yield


@contextlib.contextmanager
def visit(name: str, address: str) -> Iterator[tuple[str, str | None]]:
    """Gives a socket on this machine that stands for the conductor's, and the URL of the metrics."""
    with cluster_joined(address), contextlib.ExitStack() as cleanup:
        import ray

        try:
            directions: Any = ray.get(ray.get_actor(name, _NAMESPACE).read.remote())
            here, there = ActorGroup(own_node()), ActorGroup(directions.node)
            cleanup.callback(here.close)
            cleanup.callback(there.close)
            opened, ends = open_tunnel(here, there, directions.path)
            socket = ray.get(opened)
        except (ValueError, ray.exceptions.RayError):
            raise InstanceError(
                f"no instance named {name!r} is served on the cluster at {address}. "
                "Start one there with `lpel serve --address auto`."
            ) from None
        watcher = threading.Thread(
            target=_close_when_broken, args=(ends, here), name="lpel-visit", daemon=True
        )
        watcher.start()
        try:
            yield socket, directions.metrics_url
        finally:
            there.close()
            watcher.join(_CLOSING_SECONDS)


def _close_when_broken(ends: list[Any], here: ActorGroup) -> None:
    """A relay with nothing to send would never notice, and its clients would wait for ever."""
    import ray

    ray.wait(ends)
    here.close()
