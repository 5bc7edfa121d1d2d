"""Live video on loopback, in each of the protocols that the docs name."""

import contextlib
import select
import socket
import ssl
import subprocess
import sys
import threading
import time

import av
import numpy as np
import psutil

RATE = 25


def send(url, format):
    """Frames that grow brighter, at a camera's rate."""
    options = {"listen": "1"} if url.startswith("rtmp") else {}
    with contextlib.suppress(av.FFmpegError, OSError), av.open(url, "w", format, options=options) as out:
        own = {"preset": "ultrafast", "tune": "zerolatency", "g": "40", "x264-params": "repeat-headers=1"}
        stream = out.add_stream("libx264", RATE, own, width=64, height=48)
        for number in range(1000):
            frame = av.VideoFrame.from_ndarray(np.full((48, 64, 3), number % 250, np.uint8), "rgb24")
            packets = stream.encode(frame)
            # Whoever listens to a broadcast has missed its start.
            out.mux(packets if number or format != "mpegts" else [])
            time.sleep(1 / RATE)


def start_sender(url, format, ending):
    """In a process of its own, because PyAV keeps the GIL while it waits for a client."""
    process = ending.enter_context(subprocess.Popen([sys.executable, __file__, url, format]))
    ending.callback(process.kill)


def in_background(function):
    threading.Thread(target=function, daemon=True).start()


def serve_rtmp(port, ending):
    start_sender(f"rtmp://127.0.0.1:{port}/live/camera", "flv", ending)
    # It takes one client, so nothing may try the port first.
    while not any(c.laddr.port == port and c.status == "LISTEN" for c in psutil.net_connections("tcp4")):
        time.sleep(0.02)


def serve_rtsp(port, ending):
    """One client, with RTP inside the RTSP connection (RFC 2326, section 10.12)."""
    server = socket.create_server(("127.0.0.1", port))
    description = (
        "v=0\r\nm=video 0 RTP/AVP 96\r\na=rtpmap:96 H264/90000\r\na=fmtp:96 packetization-mode=1\r\n"
    )

    def serve():
        with server, server.accept()[0] as client, client.makefile("r") as lines:
            for first in lines:
                headers = dict(line.strip().split(": ", 1) for line in iter(lines.readline, "\n"))
                status, more, body = "200 OK", "", description if first.startswith("DESCRIBE") else ""
                if transport := headers.get("Transport"):
                    status = status if "TCP" in transport else "461 Unsupported Transport"
                    more = f"Transport: {transport}\r\nSession: 1\r\n"
                head = f"RTSP/1.0 {status}\r\nCSeq: {headers['CSeq']}\r\n{more}Content-Length: {len(body)}"
                client.sendall(f"{head}\r\n\r\n{body}".encode())
                if first.startswith("PLAY"):
                    return play(client)
        return None

    def play(client):
        with socket.socket(type=socket.SOCK_DGRAM) as packets, contextlib.suppress(OSError):
            packets.bind(("127.0.0.1", 0))
            packets.settimeout(30)
            start_sender(f"udp://127.0.0.1:{packets.getsockname()[1]}", "rtp", ending)
            while packet := packets.recv(65536):
                is_report = packet[1] == 200
                client.sendall(b"$" + bytes([is_report]) + len(packet).to_bytes(2) + packet)

    in_background(serve)


def behind_tls(port, certificate, key):
    context, server = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), socket.create_server(("127.0.0.1", 0))
    context.load_cert_chain(certificate, key)

    def serve():
        with (
            contextlib.suppress(OSError),
            server,
            context.wrap_socket(server.accept()[0], server_side=True) as outer,
            socket.create_connection(("127.0.0.1", port)) as inner,
        ):
            while (ready := select.select([outer, inner], [], [])[0][0]) and (data := ready.recv(65536)):
                (inner if ready is outer else outer).sendall(data)

    in_background(serve)
    return server.getsockname()[1]


if __name__ == "__main__":
    send(*sys.argv[1:])
