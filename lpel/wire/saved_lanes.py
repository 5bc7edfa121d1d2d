"""The form in which the snapshots of lanes travel. The client can read it without the user's classes."""

from __future__ import annotations

import msgspec

from snet.engine.storage.storage import SavedLane

encode_lanes = msgspec.msgpack.encode


def decode_lanes(data: bytes) -> list[SavedLane]:
    return msgspec.msgpack.decode(data, type=list[SavedLane])
