"""An MQTT 5 broker for one subscriber, which keeps to its limits as EMQX does.

Mosquitto 2.0.11 takes the client's window in place of its own, and then oversteps that too.
"""

import contextlib
import socket
import socketserver
import threading
import time
from collections import deque

from tests.lpel.connectors.brokers import as_bytes

CONNECT, PUBACK, SUBSCRIBE, UNSUBSCRIBE, PINGREQ = 1, 4, 8, 10, 12


class StrictMqtt:
    def __init__(self, window=32, queue=1000):
        self.in_flight, self.queued, self.dropped = {}, deque(maxlen=queue), 0
        self.has_session = False
        self.hears_acknowledgements = True
        self._window, self._packet, self._client = window, 0, None
        self._lock = threading.RLock()
        self._server = socketserver.ThreadingTCPServer(("127.0.0.1", 0), self._serve)
        self._server.daemon_threads, self._server.block_on_close = True, False
        self.url = f"mqtt://127.0.0.1:{self._server.server_address[1]}/t?client_id=job"
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()

    def close(self):
        self._server.shutdown()
        self._server.server_close()

    def publish(self, payloads, rate=None):
        began = time.monotonic()
        for number, payload in enumerate(payloads):
            if rate and (early := began + number / rate - time.monotonic()) > 0:
                time.sleep(early)
            with self._lock:
                self.dropped += len(self.queued) == self.queued.maxlen
                self.queued.append(as_bytes(payload))
                self._deliver()

    def hang_up(self):
        self._client.shutdown(socket.SHUT_RDWR)

    @property
    def is_drained(self):
        with self._lock:
            return not (self.in_flight or self.queued)

    def _deliver(self):
        while self._client and self.queued and len(self.in_flight) < self._window:
            self._packet = self._packet % 0xFFFF + 1
            self.in_flight[self._packet] = self.queued.popleft()
            self._send_message(0x32, self._packet)

    def _send_message(self, kind, packet):
        self._send(kind, b"\0\1t" + packet.to_bytes(2) + b"\0" + self.in_flight[packet])

    def _send(self, kind, body):
        size = bytes([len(body)] if len(body) < 128 else [len(body) & 127 | 128, len(body) >> 7])
        with contextlib.suppress(OSError):
            self._client.sendall(bytes([kind]) + size + body)

    def _serve(self, connection, address, server):
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with connection.makefile("rb") as stream, contextlib.suppress(OSError):
            while len(head := stream.read(2)) == 2:
                body = stream.read(head[1])
                with self._lock:
                    self._hear(connection, head[0] >> 4, body)
        with self._lock:
            self._client = None if self._client is connection else self._client

    def _hear(self, connection, kind, body):
        if kind == CONNECT:
            self._client = connection
            self._send(0x20, bytes([self.has_session, 0, 0]))
            self.has_session = True
            for packet in self.in_flight:
                self._send_message(0x3A, packet)
        elif self._client is not connection:
            return
        elif kind == PUBACK and self.hears_acknowledgements:
            assert int.from_bytes(body[:2]) == next(iter(self.in_flight)), "acknowledged out of order"
            del self.in_flight[int.from_bytes(body[:2])]
        elif kind in (SUBSCRIBE, UNSUBSCRIBE):
            self._send((kind + 1) << 4, body[:2] + bytes([0, kind == SUBSCRIBE]))
        elif kind == PINGREQ:
            self._send(0xD0, b"")
        self._deliver()
