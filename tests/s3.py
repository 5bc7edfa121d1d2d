"""A server that speaks S3, for tests and benchmarks that run in a network namespace of their own.

The AWS SDK may ask a metadata address for its region and credentials, so nothing here starts outside one.
"""

import contextlib
import socket
import subprocess
import sys
import urllib.request
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote
from xml.etree import ElementTree

ACCESS_KEY, SECRET_KEY = "AKIAOFTHETESTS", "hunter2hunter2"

# Objects are private, but the server checks no signature.
_SIGNATURE = f"AWS4-HMAC-SHA256 Credential={ACCESS_KEY}/0/us-east-1/s3/aws4_request, Signature=0"
_SERVE = """
import logging, sys
from moto.server import ThreadedMotoServer

logging.getLogger("werkzeug").setLevel(logging.ERROR)
server = ThreadedMotoServer(sys.argv[1], 0, verbose=False)
server.start()
print(server.get_host_and_port()[1], flush=True)
sys.stdin.read()
"""


@dataclass
class S3Server:
    endpoint: str

    @property
    def environment(self):
        return {
            "AWS_ENDPOINT_URL": self.endpoint,
            "AWS_REGION": "us-east-1",
            "AWS_ACCESS_KEY_ID": ACCESS_KEY,
            "AWS_SECRET_ACCESS_KEY": SECRET_KEY,
            "AWS_EC2_METADATA_DISABLED": "true",
        }

    def put(self, path, data=b""):
        """`path` is ``bucket/key``, or the name of a bucket to make."""
        self._ask("PUT", quote(path), data)

    def get(self, path):
        return self._ask("GET", quote(path))

    def keys(self, bucket):
        """Without manifests, and the empty objects by which Arrow marks folders."""
        listed = ElementTree.fromstring(self._ask("GET", f"{bucket}?list-type=2"))
        return [key.text for key in listed.findall(".//{*}Key") if not key.text.endswith(("/", "/manifest"))]

    @contextlib.contextmanager
    def checking_keys(self):
        """It knows none, so it refuses all."""
        self._ask("POST", "moto-api/reset-auth", b"0", is_signed=False)
        try:
            yield
        finally:
            self._ask("POST", "moto-api/reset-auth", b"inf", is_signed=False)

    def _ask(self, method, path, data=None, is_signed=True):
        headers = {"Content-Type": "application/octet-stream"} | (
            {"Authorization": _SIGNATURE} if is_signed else {}
        )
        request = urllib.request.Request(f"{self.endpoint}/{path}", data, headers, method=method)
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as answer:
            return answer.read()


@contextlib.contextmanager
def s3_server(host="127.0.0.1"):
    """It keeps its objects in memory, and ends with the block or with this process."""
    routes = Path("/proc/net/route").read_text().splitlines()[1:]
    is_enclosed = len(socket.if_nameindex()) == 1 or all(row.split()[1] != "00000000" for row in routes)
    assert is_enclosed, "run this in a network namespace that nothing can leave: see benchmarks.enclosure"
    line = [sys.executable, "-c", _SERVE, host]
    with subprocess.Popen(line, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as server:
        try:
            yield S3Server(f"http://{host}:{int(server.stdout.readline())}")
        finally:
            server.kill()
