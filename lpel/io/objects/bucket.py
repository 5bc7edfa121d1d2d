"""How a bucket is reached, and what its refusals mean."""

from __future__ import annotations

import contextlib
import errno
import functools
import os
import re
from collections.abc import Iterator
from typing import Any

from msgspec import Struct

_CONNECT_SECONDS = 5.0
# A request fails if no byte moves for so long.
_STALL_SECONDS = 30.0
_ATTEMPTS = 5
# Hiding anything shorter would show it, by the words that it spoils.
_SHORTEST_KEY = 6
_REFUSED = re.compile(r"ACCESS_DENIED|INVALID_ACCESS_KEY|SIGNATURE|TOKEN|HTTP status 40[13]")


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
    def files(self) -> Iterator[Any]:
        """Arrow's file system. What fails in the block raises an `OSError` that says why and holds no key."""
        try:
            yield _connected(self, os.getpid())
        except OSError as error:
            if error.errno and not isinstance(error, FileNotFoundError):
                raise  # It is about a local file, or has been explained.
            raise self._explained(error) from None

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
def _connected(bucket: Bucket, process: int) -> Any:
    """A forked process must not use its parent's connections."""
    from pyarrow import fs

    region = bucket.region or ("us-east-1" if bucket.endpoint else fs.resolve_s3_region(bucket.name))
    return fs.S3FileSystem(
        endpoint_override=bucket.endpoint or None,
        region=region,
        anonymous=bucket.anonymous,
        access_key=bucket.access_key or None,
        secret_key=bucket.secret_key or None,
        session_token=bucket.session_token or None,
        connect_timeout=_CONNECT_SECONDS,
        request_timeout=_STALL_SECONDS,
        retry_strategy=fs.AwsStandardS3RetryStrategy(max_attempts=_ATTEMPTS),
        # A small object then takes one request instead of three.
        allow_delayed_open=True,
    )
