"""How a bucket is reached, and what its refusals mean."""

from __future__ import annotations

import atexit
import contextlib
import errno
import functools
import os
import re
import threading
import time
from collections.abc import Iterator
from contextvars import copy_context
from typing import Any

from msgspec import Struct

from snet.model.warning import warn

_CONNECT_SECONDS = 5.0
# A request fails if no byte moves for so long.
_STALL_SECONDS = 30.0
_ATTEMPTS = 5
_SLOW_SECONDS = 15.0
# Once all attempts have failed, each request gets one short try until the server answers, or for so long.
# Otherwise every step by which the job tidies up would wait for minutes again.
_HASTY_SECONDS = 30.0
# Hiding anything shorter would show it, by the words that it spoils.
_SHORTEST_KEY = 6
_REFUSED = re.compile(r"ACCESS_DENIED|INVALID_ACCESS_KEY|SIGNATURE|TOKEN|HTTP status 40[13]")
_CHECKSUMS = "AWS_REQUEST_CHECKSUM_CALCULATION"

_connecting = threading.Lock()
_hasty_until: dict[Bucket, float] = {}


class Bucket(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """Its fields, apart from `name`, are options of `lpel.read` and `lpel.write`."""

    name: str
    endpoint: str = ""
    region: str = ""
    anonymous: bool = False
    access_key: str = ""
    secret_key: str = ""
    session_token: str = ""

    def __repr__(self) -> str:
        return f"<bucket {self.name!r}>"

    @property
    def server(self) -> str:
        return self.endpoint or "Amazon S3"

    @contextlib.contextmanager
    def files(self, *, may_take_long: bool = False) -> Iterator[Any]:
        """Arrow's file system. What fails in the block raises an `OSError` that says why and holds no key."""
        text = f"a request to {self.server} has taken over {_SLOW_SECONDS:g} s"
        alarm = threading.Timer(_SLOW_SECONDS, copy_context().run, [warn, text])
        alarm.daemon = True
        if not may_take_long:
            alarm.start()
        try:
            yield _connected(self, os.getpid(), is_hasty=_hasty_until.get(self, 0.0) > time.monotonic())
            _hasty_until.pop(self, None)
        except OSError as error:
            if error.errno and not isinstance(error, FileNotFoundError):
                raise  # It is about a local file, or has been explained.
            if (explained := self._explained(error)).errno == errno.EHOSTUNREACH:
                _hasty_until[self] = time.monotonic() + _HASTY_SECONDS
            raise explained from None
        finally:
            alarm.cancel()

    def require(self) -> None:
        """To most requests, a bucket that is missing looks like one that is empty."""
        with self.files() as files:
            is_missing = files.get_file_info(self.name).type.name == "NotFound"
        if is_missing:
            raise self._missing()

    def _explained(self, error: OSError) -> OSError:
        text = str(error)
        for secret in (self.secret_key, self.session_token, self.access_key):
            text = text.replace(secret, "***") if len(secret) >= _SHORTEST_KEY else text
        answer = text.rpartition("AWS Error ")[2].removesuffix(".")
        if "NO_SUCH_BUCKET" in text:
            return self._missing()
        if isinstance(error, FileNotFoundError) or re.search("NO_SUCH_KEY|RESOURCE_NOT_FOUND", text):
            return FileNotFoundError(errno.ENOENT, "there is no such object")
        if _REFUSED.search(text):
            given = "these credentials" if self.access_key else "access"
            advice = (
                "Check them, and what they permit in that bucket."
                if self.access_key
                else "Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or pass access_key= and secret_key=."
            )
            return PermissionError(errno.EACCES, f"{self.server} has refused {given} ({answer}). {advice}")
        if "NETWORK_CONNECTION" in text:
            return OSError(errno.EHOSTUNREACH, f"{self.server} cannot be reached ({answer})")
        return OSError(errno.EIO, f"{self.server} answers: {text}")

    def _missing(self) -> OSError:
        return OSError(errno.ENXIO, f"{self.server} has no bucket named {self.name!r}")


@functools.lru_cache(maxsize=16)
def _connected(bucket: Bucket, process: int, is_hasty: bool) -> Any:
    """A forked process must not use its parent's connections."""
    with _connecting:
        # The SDK would send uploads in chunks with a checksum behind them, which servers such as Ceph 16
        # refuse. It takes this setting only from the environment, as it connects.
        is_ours = bucket.endpoint and _CHECKSUMS not in os.environ
        if is_ours:
            os.environ[_CHECKSUMS] = "when_required"
        try:
            return _file_system(bucket, is_hasty)
        finally:
            if is_ours:
                del os.environ[_CHECKSUMS]


def _file_system(bucket: Bucket, is_hasty: bool) -> Any:
    from pyarrow import fs

    # Before Arrow shuts the SDK down, which can hang while a file system is left.
    atexit.register(_connected.cache_clear)
    region = bucket.region or ("us-east-1" if bucket.endpoint else fs.resolve_s3_region(bucket.name))
    return fs.S3FileSystem(
        endpoint_override=bucket.endpoint or None,
        region=region,
        anonymous=bucket.anonymous,
        access_key=bucket.access_key or None,
        secret_key=bucket.secret_key or None,
        session_token=bucket.session_token or None,
        connect_timeout=_CONNECT_SECONDS,
        request_timeout=_CONNECT_SECONDS if is_hasty else _STALL_SECONDS,
        retry_strategy=fs.AwsStandardS3RetryStrategy(max_attempts=1 if is_hasty else _ATTEMPTS),
        # A small object then takes one request instead of three.
        allow_delayed_open=True,
    )
