"""Finds the connector that a path or URL asks for."""

from __future__ import annotations

import os
import re
from importlib import import_module
from typing import Any

from lpel.errors import OptionError
from lpel.io.sink import Sink
from lpel.io.source import Source

# FFmpeg's name for the container of each suffix.
VIDEO_CONTAINERS = {
    ".mp4": "mp4",
    ".m4v": "mp4",
    ".mov": "mov",
    ".mkv": "matroska",
    ".webm": "webm",
    ".avi": "avi",
}

_SCHEMES = {"mqtt": "mqtt", "mqtts": "mqtt", "kafka": "kafka"} | dict.fromkeys(
    ("sqlite", "postgresql", "postgres"), "sql"
)
STREAMS = {"rtsp", "rtsps", "rtmp", "rtmps", "srt", "udp"}
# The extra that brings each library.
_EXTRAS = {
    "watchdog": "follow",
    "confluent_kafka": "kafka",
    "paho": "mqtt",
    "av": "video",
    "psycopg": "postgres",
}


def connector_source(
    path: str, format: str | None, encoding: str, settings: dict[str, Any], *, plain: bool
) -> Source | None:
    """None for an ordinary file. `plain` says that no option for such files was given."""
    kind = _kind(path, format)
    if kind is None and settings.pop("follow", False):
        kind = "follow"
    if kind is None:
        _refuse_any(settings, path)
        return None
    if kind == "follow":
        settings["encoding"] = encoding
    elif encoding != "utf-8":
        raise OptionError(f"the {kind} connector takes no encoding")
    source: Source = _make(kind, "source", plain, path, format, settings)
    return source


def connector_sink(
    path: str, format: str | None, overwrite: bool, settings: dict[str, Any], *, plain: bool
) -> Sink | None:
    if (kind := _kind(path, format)) is None:
        _refuse_any(settings, path)
        return None
    sink: Sink = _make(kind, "sink", plain, path, overwrite if kind == "video" else format, settings)
    return sink


def is_camera(path: str) -> bool:
    return re.fullmatch(r"/dev/(video\d+|v4l/.+)", path) is not None


def _kind(path: str, format: str | None) -> str | None:
    scheme = ""
    if "://" in path:
        from lpel.connectors.address import scheme_of

        scheme = scheme_of(path)
    if scheme in _SCHEMES:
        return _SCHEMES[scheme]
    if format == "video" or scheme in STREAMS or is_camera(path):
        return "video"
    if scheme:
        known = ", ".join(["s3", *_SCHEMES, *sorted(STREAMS)])
        raise OptionError(
            f"{scheme}:// is not supported. A URL starts with one of {known}; "
            "for a camera with another kind, pass format='video'."
        )
    return "video" if format is None and os.path.splitext(path)[1].lower() in VIDEO_CONTAINERS else None


def _make(kind: str, role: str, plain: bool, *arguments: Any) -> Any:
    if not plain:
        raise OptionError(
            f"the {kind} connector takes neither parts, roll, partition_by nor the options of CSV and TSV"
        )
    try:
        return getattr(import_module(f"lpel.connectors.{kind}.{role}"), role)(*arguments)
    except ModuleNotFoundError as error:
        if not (extra := _EXTRAS.get((error.name or "").partition(".")[0])):
            raise
        raise OptionError(
            f"the {extra} connector needs a library that is not installed. "
            f"In a checkout of RALPEL, run: pip install '.[{extra}]'"
        ) from None


def _refuse_any(settings: dict[str, Any], path: str) -> None:
    if settings:
        raise OptionError(f"{min(settings)} is not an option for the file {path}")
