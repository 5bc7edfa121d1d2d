"""Lets a client on any node of a cluster reach a served instance, through a tunnel of its own."""

from __future__ import annotations

import contextlib
import threading
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, TypeVar, cast

from lpel.cluster.actor_group import ActorGroup, own_node
from lpel.cluster.joining import cluster_joined
from lpel.cluster.tunnel import END_OPTIONS, Relay, open_tunnel
from lpel.errors import InstanceError
from lpel.wire import messages as m
from lpel.wire.link import GONE
from lpel.wire.requests import Ask, accepted, request

T = TypeVar("T")

_NAMESPACE = "lpel"
_CLOSING_SECONDS = 5.0
_POLL_SECONDS = 0.1
_REQUESTS_AT_ONCE = 32


class Signpost:
    """Ray finds this actor by the instance's name, and ends it with the process that serves."""

    def __init__(self) -> None:
        self._is_written = threading.Event()

    def write(self, server: str) -> None:
        self._server = server
        self._is_written.set()

    def node(self) -> str:
        return own_node()

    def ask(self, message: m.Message) -> m.Message:
        self._is_written.wait()
        return request(self._server, message)


@contextlib.contextmanager
def signposted(name: str, address: str, server: str) -> Iterator[None]:
    """Requests from the cluster at `address` go to the socket `server`."""
    with cluster_joined(address), contextlib.closing(ActorGroup(own_node())) as group:
        import ray

        try:
            [signpost] = group.start(
                Signpost, name=name, namespace=_NAMESPACE, max_concurrency=_REQUESTS_AT_ONCE
            )
        except ValueError:
            raise InstanceError(
                f"an instance named {name!r} is already served on this cluster. Stop it, or use another name."
            ) from None
        ray.get(signpost.write.remote(server))
        yield


@contextlib.contextmanager
def visit(name: str, address: str) -> Iterator[tuple[Ask, m.Node | None]]:
    """Gives the way to ask the server, and this process's node if that is not the server's."""
    with cluster_joined(address):
        try:
            is_there = _call(name, "node") == own_node()
        except InstanceError:
            raise InstanceError(
                f"no instance named {name!r} is served on the cluster at {address}. "
                "Start one there with `lpel serve --address auto`."
            ) from None
        here = None if is_there else next(node for node in _living_nodes() if node.id == own_node())
        yield (lambda message: accepted(_call(name, "ask", message))), here


def await_departure(name: str, seconds: float) -> bool:
    """Whether the instance's name is free within this time. This process has joined the cluster."""
    deadline = time.monotonic() + seconds
    with contextlib.suppress(InstanceError):
        while _call(name, "node"):
            if time.monotonic() > deadline:
                return False
            time.sleep(_POLL_SECONDS)
    return True


@contextlib.contextmanager
def tunnelled(name: str, mailbox: str) -> Iterator[str]:
    """Gives a socket on this machine that stands for the conductor's. This process has joined the cluster."""
    here, there = ActorGroup(own_node()), ActorGroup(_call(name, "node"))
    with contextlib.closing(here), contextlib.closing(there):
        _, opened, ends = open_tunnel(here.start(Relay, **END_OPTIONS)[0], there, mailbox)
        socket = _result(lambda: opened, GONE)
        watcher = threading.Thread(
            target=_close_when_broken, args=(ends, here), name="lpel-visit", daemon=True
        )
        watcher.start()
        try:
            yield socket
        finally:
            there.close()
            watcher.join(_CLOSING_SECONDS)


@contextlib.contextmanager
def made_on(node: m.Node, kind: type[T]) -> Iterator[T]:
    """An object on that node, or on its successor on the same machine. Two threads may call it at once."""
    same = [each.id for each in _living_nodes() if (each.host, each.address) == (node.host, node.address)]
    lost = f"its node {node.host} ({node.address}) has left the cluster"
    if not same:
        raise InstanceError(lost)
    with contextlib.closing(ActorGroup(node.id if node.id in same else same[0])) as group:
        yield cast(T, _Proxy(group.start(kind, max_concurrency=2)[0], lost))


class _Proxy:
    def __init__(self, actor: Any, lost: str) -> None:
        self._actor, self._lost = actor, lost

    def __getattr__(self, method: str) -> Callable[..., Any]:
        return lambda *arguments: _result(
            partial(getattr(self._actor, method).remote, *arguments), self._lost
        )


def _living_nodes() -> list[m.Node]:
    import ray

    nodes = [node for node in ray.nodes() if node["Alive"]]  # type: ignore[no-untyped-call]
    return [m.Node(node["NodeID"], node["NodeManagerHostname"], node["NodeManagerAddress"]) for node in nodes]


def _call(name: str, method: str, *arguments: Any) -> Any:
    import ray

    if not ray.is_initialized():
        raise InstanceError("the session is closed")
    return _result(lambda: getattr(ray.get_actor(name, _NAMESPACE), method).remote(*arguments), GONE)


def _result(call: Callable[[], Any], lost: str) -> Any:
    import ray

    try:
        return ray.get(call())
    except ray.exceptions.RayTaskError as error:
        raise error.cause from None
    except (ValueError, ray.exceptions.RayError):
        raise InstanceError(lost) from None


def _close_when_broken(ends: list[Any], here: ActorGroup) -> None:
    """A relay with nothing to send would never notice, and its clients would wait for ever."""
    import ray

    ray.wait(ends)
    here.close()
