"""Packs records for their way between processes, and says which one is at fault if that fails."""

from __future__ import annotations

import pickle
from collections.abc import Iterable
from typing import Any

from lpel.errors import PicklingError
from lpel.wire.pickling import dumps
from lpel.wire.spill import Parcel, Spill
from snet import Record
from snet.errors import brief

# Above this size a parcel goes through shared memory, and above that an array is not copied into the pickle.
_SPILL_BYTES = 64_000
_APART_BYTES = 16_000


def pack(contents: object, records: Iterable[Record], where: str) -> Parcel:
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
    return Spill.of([data, *apart]) if apart else as_parcel(data)


def unpack(parcel: Parcel) -> Any:
    data, *apart = parcel.segments() if type(parcel) is Spill else [parcel]
    try:
        return pickle.loads(data, buffers=apart)
    except Exception as error:
        raise PicklingError(
            f"a record was pickled, but cannot be unpickled: {type(error).__name__}: {error}"
        ) from None


def as_parcel(data: bytes) -> Parcel:
    return Spill.of([data]) if len(data) > _SPILL_BYTES else data


def as_bytes(parcel: Parcel) -> bytes:
    """The reverse of `as_parcel`."""
    return bytes(parcel.segments()[0] if type(parcel) is Spill else parcel)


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
