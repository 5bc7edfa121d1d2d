"""Packs records for their way between processes, and says which one is at fault if that fails."""

from __future__ import annotations

import pickle
from collections.abc import Iterable
from typing import Any

from lpel.errors import PicklingError
from lpel.wire.pickling import dumps
from lpel.wire.shared_buffer import Payload, SharedBuffer, share
from snet import Record
from snet.model.errors import brief
from snet.model.shared_buffer import WORTH_SHARING

# From this size on, an array is not copied into the pickle.
_APART_BYTES = WORTH_SHARING / 4


def pack(contents: object, records: Iterable[Record], where: str) -> Payload:
    """Pickle `contents`, which hold `records`. `where` names their maker for an error."""
    apart: list[memoryview] = []

    def stays_inside(buffer: pickle.PickleBuffer) -> bool:
        raw = buffer.raw()
        if len(raw) >= _APART_BYTES:
            apart.append(raw)
        return len(raw) < _APART_BYTES

    try:
        data: bytes = dumps(contents, buffer_callback=stays_inside)
    except Exception as error:
        raise PicklingError(
            _culprit(records, where) or f"what {where} gave cannot be pickled: {error}"
        ) from None
    return share([data, *apart]) if apart else as_payload(data)


def unpack(payload: Payload) -> Any:
    data, *apart = payload.segments() if type(payload) is SharedBuffer else [payload]
    try:
        return pickle.loads(data, buffers=apart)
    except Exception as error:
        raise PicklingError(
            f"a record was pickled, but cannot be unpickled: {type(error).__name__}: {error}"
        ) from None


def as_payload(data: bytes) -> Payload:
    return share([data]) if len(data) > WORTH_SHARING else data


def as_bytes(payload: Payload) -> bytes:
    """The reverse of `as_payload`."""
    return payload.first_segment() if type(payload) is SharedBuffer else bytes(payload)


def why_unpicklable(value: object) -> str | None:
    try:
        dumps(value)
    except Exception as error:
        return str(error)
    return None


def _culprit(records: Iterable[Record], where: str) -> str | None:
    for record in records:
        for label, value in record.items():
            if reason := why_unpicklable(value):
                return (
                    f"{where} gave a record whose {label!r} cannot be pickled ({reason}). "
                    f"Records travel between processes: convert the value, or drop the label.\n"
                    f"record: {brief(record)}"
                )
    return None
