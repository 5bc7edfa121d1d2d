"""Carries mailboxes between two nodes in Ray calls.

    cores or a client ◄──► relay ◄══ Ray ══► gateway ◄──► conductor

Each core has a channel of its own, so both it and the conductor see an ordinary mailbox. Each call takes all
that has queued up. A call that fails, or takes too long, may have lost messages, so it breaks the tunnel for
good: the cores count as lost, and their work is done again.
"""

from __future__ import annotations

import contextlib
import itertools
import pickle
import queue
import secrets
import select
import socket
import threading
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from math import inf
from typing import Any

from lpel.cluster.actor_group import ActorGroup
from lpel.cluster.calls import in_pieces
from lpel.cluster.line import Answer, Line
from lpel.cluster.tunnel_cpu import count_cpu
from lpel.errors import InstanceError
from lpel.runtime.frozen import FrozenProcesses
from lpel.runtime.hub import interrupt
from lpel.wire import messages as m
from lpel.wire.mailbox import Mailbox, is_own_user
from lpel.wire.output_pipe import OutputPipe
from lpel.wire.shared_values import NodeValues

# How fast two nodes' clocks may drift apart, in seconds a second.
_DRIFT = 0.001
# One thread serves and two carry. Ray would report each of the many calls to its head.
END_OPTIONS: dict[str, Any] = {"max_concurrency": 3, "enable_task_events": False}
# While a node owes a result, it is called at least this often.
_SILENCE_SECONDS = 1.0
# The messages of one step of the conductor come so close together, and are to share a call.
_BURST_SECONDS = 0.0003

_Batch = list[tuple[int, m.Message | None]]


def open_tunnel(relay: Any, beside: ActorGroup, conductor: Any) -> tuple[Any, Any, list[Any]]:
    """The gateway, and futures: of the conductor's address on the far node, and of each end failing."""
    [gateway] = beside.start(Gateway, **END_OPTIONS)
    address = relay.open.remote(gateway, gateway.open.remote(conductor, relay))
    return gateway, address, [relay.serve.remote(), gateway.serve.remote()]


class Skew:
    """What to add to a time of another clock, judged by the message that came fastest."""

    def __init__(self) -> None:
        self.seconds = inf
        self._at = -inf

    def note(self, sent: float, arrived: float) -> None:
        self.seconds = min(arrived - sent, self.seconds + _DRIFT * (arrived - self._at))
        self._at = arrived


class _Channel:
    def __init__(self, mailbox: Mailbox) -> None:
        self.mailbox = mailbox
        self.pid = 0
        # Into these its core prints.
        self.pipes: set[OutputPipe] = set()
        self.reading = threading.Lock()
        # A busy core reads nothing, which must not hold up its neighbours.
        self.writer = ThreadPoolExecutor(1, "lpel-channel")

    def write(self, message: m.Message | None) -> None:
        with contextlib.suppress(OSError):
            if message is None:
                self.mailbox.socket.shutdown(socket.SHUT_RDWR)
                return
            self.mailbox.send(message)
            if isinstance(message, m.Drop) and message.interrupts:
                interrupt(self.pid)


class _End:
    """None in the place of a message ends its channel."""

    def __init__(self, faults: queue.SimpleQueue[Exception] | None = None) -> None:
        self._channels: dict[int, _Channel] = {}
        self._outbox: queue.SimpleQueue[tuple[int, m.Message | None]] = queue.SimpleQueue()
        self._skew = Skew()
        self._shared = NodeValues()
        self._faults = faults or queue.SimpleQueue()
        self._frozen = FrozenProcesses()
        self._is_broken = False
        self._line = Line(lambda pickled: self.deliver(*pickle.loads(pickled)))

    def carry(self, number: int, stays_open: bool, *pieces: bytes) -> Answer:
        return self._line.take(number, b"".join(pieces), stays_open)

    def deliver(self, batch: _Batch, sent: float) -> None:
        if self._is_broken:
            raise InstanceError("the tunnel has broken")
        self._skew.note(sent, time.monotonic())
        for number, message in batch:
            self._arrive(number, message)
            count_cpu(message)
            if not (channel := self._channels.get(number)):
                continue
            if type(message) is m.Probe:
                self._frozen.look(channel.pid)
            else:
                channel.writer.submit(self._guarded, self._write, number, channel, message)

    def serve(self) -> InstanceError:
        """Ends only when the tunnel breaks. If it raised, Ray would print that whenever nobody asks."""
        return InstanceError(f"the tunnel broke: {self._faults.get()}")

    def _arrive(self, number: int, message: m.Message | None) -> None:
        raise NotImplementedError

    def _depart(self, number: int, message: m.Message | None) -> None:
        pass

    def _before_writing(self, number: int, message: m.Message) -> bool:
        """Whether to pass it on. This and `_after_reading` hold up only their own channel."""
        return True

    def _after_reading(self, number: int, message: m.Message) -> None:
        pass

    def _awaits_result(self) -> bool:
        return False

    def _patience(self, number: int, message: m.Message | None) -> float:
        """For how long it may wait for others, to share a call with them."""
        return 0.0

    def _spawn(self, *call: Any) -> None:
        threading.Thread(target=self._guarded, args=call, name="lpel-tunnel", daemon=True).start()

    def _guarded(self, work: Callable[..., None], *arguments: Any) -> None:
        try:
            work(*arguments)
        except Exception as error:
            self._is_broken = True
            self._faults.put(error)
            for channel in list(self._channels.values()):
                channel.write(None)

    def _write(self, number: int, channel: _Channel, message: m.Message | None) -> None:
        if message is None or self._before_writing(number, message):
            channel.write(message)

    def _attach(self, number: int, mailbox: Mailbox) -> None:
        self._channels[number] = _Channel(mailbox)
        self._spawn(self._read, number)

    def _read(self, number: int) -> None:
        channel = self._channels[number]
        with contextlib.closing(channel.mailbox):
            for message in channel.mailbox:
                if isinstance(message, m.Hello):
                    channel.pid, message.pid = message.pid, 0
                if isinstance(message, m.Piped):
                    channel.pipes.add(pipe := OutputPipe(message))
                    self._spawn(self._follow, number, channel, pipe)
                    continue
                self._after_reading(number, message)
                self._pass_output(number, channel)
                self._outbox.put((number, message))
            del self._channels[number]
        self._pass_output(number, channel)
        self._outbox.put((number, None))

    def _follow(self, number: int, channel: _Channel, pipe: OutputPipe) -> None:
        poll = select.poll()
        poll.register(pipe, select.POLLIN)
        while pipe in channel.pipes:
            poll.poll()
            self._pass_output(number, channel)

    def _pass_output(self, number: int, channel: _Channel) -> None:
        """What a core printed before it sent a message, or died, must arrive before that."""
        with channel.reading:
            for pipe in list(channel.pipes):
                if (printed := pipe.read()) is None:
                    channel.pipes.remove(pipe)
                elif printed.text:
                    self._outbox.put((number, printed))

    def _send(self, deliver: Callable[[_Batch, float], None]) -> None:
        while True:
            batch: _Batch = []
            with contextlib.suppress(queue.Empty):
                batch.append(self._outbox.get(timeout=_SILENCE_SECONDS if self._awaits_result() else None))
                until = time.monotonic() + self._patience(*batch[0])
                while (left := until - time.monotonic()) > 0:
                    batch.append(self._outbox.get(timeout=left))
                    until = min(until, time.monotonic() + self._patience(*batch[-1]))
            batch += [self._outbox.get() for _ in range(self._outbox.qsize())]
            for number, message in batch:
                self._depart(number, message)
                count_cpu(message)
            deliver(batch, time.monotonic())

    def _through_ray(self, other_end: Any) -> Callable[[_Batch, float], None]:
        self._spawn(self._line.collect)
        call = partial(_call, other_end)
        return lambda *sent: self._line.send(call, pickle.dumps(sent), expects_answer=self._awaits_result())


def _call(other_end: Any, number: int, batch: bytes, stays_open: bool) -> Callable[[float], Answer]:
    import ray

    future = other_end.carry.remote(number, stays_open, *in_pieces(batch))

    def answer(seconds: float) -> Answer:
        try:
            return ray.get(future, timeout=seconds)  # type: ignore[no-any-return]
        except TimeoutError:
            raise TimeoutError(f"the other node has not answered for {seconds:.0f} s") from None

    return answer


class Gateway(_End):
    """The end beside the conductor."""

    def __init__(self, faults: queue.SimpleQueue[Exception] | None = None) -> None:
        super().__init__(faults)
        # By channel. One thread counts up and another down, so each has a count of its own.
        self._fired: Counter[int] = Counter()
        self._answered: Counter[int] = Counter()

    def open(self, conductor: str, relay: Any) -> None:
        self.begin(conductor, self._through_ray(relay))

    def begin(self, conductor: str, deliver: Callable[[_Batch, float], None]) -> None:
        self.lead_to(conductor)
        self._spawn(self._send, deliver)

    def lead_to(self, conductor: str) -> None:
        self._conductor = conductor

    def _awaits_result(self) -> bool:
        return any(count > self._answered[channel] for channel, count in self._fired.items())

    def _patience(self, number: int, message: m.Message | None) -> float:
        return _BURST_SECONDS

    def _arrive(self, number: int, message: m.Message | None) -> None:
        if isinstance(message, m.Hello):
            self._attach(number, Mailbox.connect(self._conductor))
        elif isinstance(message, m.Result):
            self._answered[number] += 1
        elif isinstance(message, m.Batch):
            message.due = [due + self._skew.seconds for due in message.due]

    def _depart(self, number: int, message: m.Message | None) -> None:
        self._shared.leave(number, message)
        if isinstance(message, m.Fire):
            self._fired[number] += 1
        elif message is None:
            del self._fired[number]


class Relay(_End):
    """The end on the other node."""

    def open(self, gateway: Any, gateway_is_open: None) -> str:
        return self.begin(self._through_ray(gateway))

    def begin(self, deliver: Callable[[_Batch, float], None]) -> str:
        """The address for this node's cores. It has no file, so a node that dies leaves none behind."""
        address = f"\0lpel-{secrets.token_hex(16)}"
        listener = socket.socket(socket.AF_UNIX)
        listener.bind(address)
        listener.listen(socket.SOMAXCONN)
        self._spawn(self._accept, listener)
        self._spawn(self._send, deliver)
        return address

    def _accept(self, listener: socket.socket) -> None:
        for number in itertools.count():
            connection, _ = listener.accept()
            if is_own_user(connection):
                self._attach(number, Mailbox(connection))
            else:
                connection.close()

    def _arrive(self, number: int, message: m.Message | None) -> None:
        self._shared.arrive(number, message)
        # Cores and clients compare only these with their own clock.
        if isinstance(message, m.Fire | m.Speed):
            message.at += self._skew.seconds
        elif isinstance(message, m.Credit):
            message.started += self._skew.seconds
