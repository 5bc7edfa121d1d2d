"""The record that stands for one that failed."""

from __future__ import annotations

from typing import Any

from lpel.errors import OutputError
from lpel.io.formats import encode_jsonl
from lpel.wire.payloads import why_unpicklable
from snet import BoxError, Record
from snet.model.errors import brief


def dead_letter(error: BoxError) -> Record:
    record = error.record
    if isinstance(record, dict) and not _travels(record):
        record = {str(label): value if _travels(value) else brief(value) for label, value in record.items()}
    return {
        "box": error.box,
        "error": str(error).partition("\n")[0],
        "record": record,
        "traceback": error.traceback,
    }


def kills_cores(stage: str, record: Any) -> BoxError:
    message = (
        f"the stage {stage!r} kills its core whenever it gets this input record: it crashes, exits, "
        f"breaks CUDA, runs out of memory, or hangs past its timeout in native code.\nrecord: {brief(record)}"
    )
    return BoxError(message, stage, record)


def _travels(value: Any) -> bool:
    """A dead letter must never fail in its turn, whichever sink it goes to."""
    try:
        encode_jsonl([{"value": value}])
    except (OutputError, TypeError):
        return False
    return not why_unpicklable(value)
