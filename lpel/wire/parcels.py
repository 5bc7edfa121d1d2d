"""Packs records for their way between processes, and says which one is at fault if that fails."""

from __future__ import annotations

import pickle
from collections.abc import Iterable
from typing import Any

import cloudpickle

from lpel.errors import PicklingError
from snet import Record
from snet.errors import brief


def pack(contents: object, records: Iterable[Record], where: str) -> bytes:
    """Pickle `contents`, which hold `records`. `where` names their maker for an error."""
    try:
        parcel: bytes = cloudpickle.dumps(contents)
    except Exception as error:
        raise PicklingError(
            _culprit(records, where) or f"what {where} gave cannot be pickled: {error}"
        ) from None
    return parcel


def unpack(parcel: bytes) -> Any:
    try:
        return pickle.loads(parcel)
    except Exception as error:
        raise PicklingError(
            f"a record was pickled, but cannot be unpickled: {type(error).__name__}: {error}"
        ) from None


def why_unpicklable(value: object) -> str | None:
    try:
        cloudpickle.dumps(value)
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
