"""Takes an s3:// URL apart, and finds the options that it does not give."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import parse_qsl

import msgspec

from lpel.errors import OptionError
from lpel.io.names import without_options
from lpel.io.objects.bucket import Bucket
from lpel.io.objects.path import ObjectPath

_KEYS = {
    "access_key": "AWS_ACCESS_KEY_ID",
    "secret_key": "AWS_SECRET_ACCESS_KEY",
    "session_token": "AWS_SESSION_TOKEN",
}
_SERVER = {
    "endpoint": ("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL"),
    "region": ("AWS_REGION", "AWS_DEFAULT_REGION"),
}
_OPTIONS = [name for name in Bucket.__struct_fields__ if name != "name"]


def object_at(url: str, settings: Mapping[str, Any] = {}) -> ObjectPath:
    """The environment is read here, so that every core asks the same server with the same keys."""
    bare = without_options(url)
    name, _, key = bare[len("s3://") :].partition("/")
    query = dict(parse_qsl(url[len(bare) + 1 :], keep_blank_values=True))
    if re.search("[:@]", name) or query.keys() & _KEYS.keys():
        raise OptionError(
            "an s3:// URL has the form s3://bucket/key, and holds neither a server nor credentials. Set "
            "AWS_ENDPOINT_URL, AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or pass endpoint=, access_key= "
            "and secret_key=."
        )
    if not name or (key.strip("/") and {"", ".", ".."} & {*key.removesuffix("/").split("/")}):
        raise OptionError(f"s3://{name}/{key} names no bucket, or has an empty part, '.' or '..' in its key")
    given = query | {option: value for option, value in settings.items() if value is not None}
    if unknown := given.keys() - {*_OPTIONS}:
        raise OptionError(f"{min(unknown)} is not an option for s3://. Those are {', '.join(_OPTIONS)}.")
    for option, variables in _SERVER.items():
        given.setdefault(option, next(filter(None, map(os.environ.get, variables)), ""))
    try:
        bucket = msgspec.convert(given | {"name": name}, Bucket, strict=False)
    except msgspec.ValidationError as error:
        raise OptionError(f"a bad option for s3://{name}: {str(error).replace('$.', '')}") from None
    if not (bucket.anonymous or given.keys() & _KEYS.keys()):
        bucket = msgspec.structs.replace(bucket, **{key: os.environ.get(v, "") for key, v in _KEYS.items()})
    _require_sound(bucket)
    return ObjectPath(bucket, key.strip("/"))


def _require_sound(bucket: Bucket) -> None:
    if bucket.endpoint and not re.fullmatch(r"(https?://)?[^/@?#\s]+/?", bucket.endpoint):
        raise OptionError("the endpoint of s3:// has the form https://host[:port] or http://host[:port]")
    keys = (bucket.access_key, bucket.secret_key)
    if (any(keys) or bucket.session_token) and not all(keys):
        raise OptionError("s3:// needs both an access key and a secret key, or neither")
    if bucket.anonymous and bucket.access_key:
        raise OptionError("s3:// takes anonymous=True or keys, but not both")
