"""A connection that fails clearly at the start, and from then on comes back for as long as it is welcome."""

from __future__ import annotations

import contextlib
import queue
import secrets
import threading
import time
from collections.abc import Callable
from typing import Any
from urllib.parse import urlsplit

import msgspec
from paho.mqtt import client as paho
from paho.mqtt.enums import CallbackAPIVersion, MQTTErrorCode
from paho.mqtt.properties import Properties

from lpel.connectors.address import CONNECT_SECONDS, Address
from lpel.errors import Error, OptionError
from snet.model.warning import listener

_KEEPALIVE_SECONDS = 30
# Acknowledgements go out between two such runs.
_MESSAGES_AT_ONCE = 16
_RETRY_SECONDS = (1, 5)
# A broker that is away may come back. One that answers, and then sends us away so often in a row, means it.
_MAX_REBUFFS = 4
_LASTING_SECONDS = 10.0
_PASSING_REFUSALS = ("Server unavailable", "Server busy", "Connection rate exceeded")


class Settings(msgspec.Struct, kw_only=True):
    format: str | None = None
    tombstone: str = ""
    username: str = ""
    password: str = ""
    # For paho's `tls_set`.
    ca_certs: str | None = None
    certfile: str | None = None
    keyfile: str | None = None
    keyfile_password: str | None = None


def properties(packet: int, **values: Any) -> Properties:
    made = Properties(packet)  # type: ignore[no-untyped-call]
    for name, value in values.items():
        setattr(made, name, value)
    return made


def require_topic(address: Address) -> None:
    if not address.path or "," in address.hosts:
        raise OptionError(
            f"{address.name} must name one host and a topic, as mqtt://localhost/sensors/hall does"
        )


class _Client(paho.Client):
    """paho waits on its sockets anew for each packet. This one first reads on while messages come."""

    # Its owner counts them.
    messages = 0

    def loop_read(self, max_packets: int = 1) -> MQTTErrorCode:
        for _ in range(_MESSAGES_AT_ONCE):
            before = self.messages
            if (outcome := super().loop_read(max_packets)) or self.messages == before:
                break
        return outcome


class Connection:
    """paho's own thread runs the callbacks. `failure` is the kind of error to raise."""

    def __init__(
        self, address: Address, settings: Settings, failure: type[Error], client_id: str = ""
    ) -> None:
        self.client = client = _Client(
            CallbackAPIVersion.VERSION2, client_id or f"lpel{secrets.token_hex(8)}", protocol=paho.MQTTv5
        )
        # Reaches the job from any thread.
        self.warn = listener.get()
        # Hears whether the broker has kept the session.
        self.on_connect: Callable[[bool], None] = lambda has_session: None
        # Hears why connecting again is of no use.
        self.on_failure: Callable[[str], None] = lambda cause: None
        self.max_packet_bytes: int | None = None
        self.max_unconfirmed = 1
        # The owner may clear this when the connection has been of use.
        self.rebuffs = 0
        self._up_since: float | None = None
        self._address = address
        self._settings = settings
        self._failure = failure
        self._answers: queue.Queue[str] = queue.Queue()
        self.is_open = False
        client.connect_timeout = CONNECT_SECONDS
        client.reconnect_delay_set(*_RETRY_SECONDS)
        client.on_connect, client.on_disconnect = self._connected, self._disconnected
        client.on_subscribe = self._subscribed

    def open(self, *, subscribes: bool = False, **options: Any) -> None:
        address, settings = self._address, self._settings
        if user := settings.username or address.user:
            self.client.username_pw_set(user, settings.password or address.password)
        try:
            self._secure()
            server = urlsplit(f"//{address.hosts}")
            port = server.port or (8883 if address.scheme == "mqtts" else 1883)
            self.client.connect(server.hostname or "", port, _KEEPALIVE_SECONDS, **options)
            self.client.loop_start()
            cause = self._answers.get(timeout=CONNECT_SECONDS)
            if subscribes and not cause:
                cause = self._answers.get(timeout=CONNECT_SECONDS)
        except (OSError, ValueError) as error:
            cause = getattr(error, "strerror", None) or str(error)
        except queue.Empty:
            cause = f"no answer in {CONNECT_SECONDS:.0f} s"
        if cause:
            self.close()
            raise self._failure(f"cannot connect to {address.name}: {cause}")
        self.is_open = True

    def await_broker(self) -> None:
        """Until it has read all that was sent, which it may discard once the socket closes.

        Packets are handled in order, so any request with an answer will do.
        """
        answered = threading.Event()
        self.client.on_unsubscribe = lambda *answer: answered.set()
        if self.client.unsubscribe(f"lpel/{secrets.token_hex(8)}")[0] == paho.MQTT_ERR_SUCCESS:
            answered.wait(CONNECT_SECONDS)

    def close(self, **options: Any) -> None:
        self.is_open = False
        self.client.disconnect(**options)
        # paho finds that it has a thread and then joins it, but a thread that ends in between is None.
        with contextlib.suppress(AttributeError):
            self.client.loop_stop()

    def _secure(self) -> None:
        settings = self._settings
        if self._address.scheme == "mqtts":
            self.client.tls_set(
                settings.ca_certs,
                settings.certfile,
                settings.keyfile,
                keyfile_password=settings.keyfile_password,
            )
        elif settings.ca_certs or settings.certfile:
            raise ValueError("certificates are for TLS, whose URL starts with mqtts://")

    def _connected(self, client: paho.Client, data: Any, flags: Any, reason: Any, extra: Any) -> None:
        if not reason.is_failure:
            self._up_since = time.monotonic()
            self.max_packet_bytes = getattr(extra, "MaximumPacketSize", None)
            self.max_unconfirmed = getattr(extra, "ReceiveMaximum", 0xFFFF)
            self.on_connect(flags.session_present)
        if not self.is_open:
            self._answers.put(_refusal(reason))
        elif reason.is_failure:
            self.warn(f"{self._address.name} answers: {reason}")
            if str(reason) not in _PASSING_REFUSALS:
                self._count_rebuff(_refusal(reason))

    def _subscribed(self, client: paho.Client, data: Any, mid: int, reasons: Any, extra: Any) -> None:
        if not self.is_open:
            self._answers.put(_refusal(reasons[0]))
        elif reasons[0].is_failure:
            self.on_failure(_refusal(reasons[0]))

    def _disconnected(self, client: paho.Client, data: Any, flags: Any, reason: Any, extra: Any) -> None:
        since, self._up_since = self._up_since, None
        if not self.is_open:
            self._answers.put("it hung up. It must speak MQTT 5, and with TLS the URL starts with mqtts://")
        elif since is not None:
            cause = str(reason) if flags.is_disconnect_packet_from_server else "no reason given"
            self.warn(f"lost {self._address.name} ({cause}); reconnecting")
            if time.monotonic() > since + _LASTING_SECONDS:
                self.rebuffs = 0
            self._count_rebuff(f"the broker keeps hanging up ({cause})")

    def _count_rebuff(self, cause: str) -> None:
        self.rebuffs += 1
        if self.rebuffs >= _MAX_REBUFFS:
            self.on_failure(cause)


def _refusal(reason: Any) -> str:
    return f"the broker answers: {reason}" if reason.is_failure else ""
