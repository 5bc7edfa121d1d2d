"""Works out the program's hint of what each batch will cost."""

from __future__ import annotations

from collections.abc import Callable, Sized
from typing import Any

from lpel.io.block import Block
from lpel.wire.payloads import unpack
from lpel.wire.shared_buffer import Payload
from snet import Record
from snet.model.errors import brief
from snet.model.warning import warn

# A hint is of use only once its record has been let in, so a job with hints gets so many times the window.
HINTED_WINDOW = 4

CostHint = str | Callable[[Record], Any]


class Hints:
    """A hint changes no result, so a record without a sound one is taken to be average, with a warning."""

    def __init__(self, cost: CostHint) -> None:
        self._has_warned = False
        self._cost = cost
        self._records, self._total = 0, 0.0

    def of_batch(self, payload: Payload) -> float:
        contents = unpack(payload)
        if isinstance(contents, Block):
            # The core that reads the block tells of its malformed records.
            records = contents.records(lambda error: None)[0]
        else:
            records = [record for _, _, some in contents for record in some]
        return sum(map(self.of_record, records))

    def of_record(self, record: Record) -> float:
        try:
            hint = _amount(record[self._cost] if isinstance(self._cost, str) else self._cost(record))
        except Exception as error:
            if not self._has_warned:
                self._has_warned = True
                warn(
                    f"cost= gave no hint for some records, so they were taken to be average. For the first, "
                    f"{brief(record)}, it raised {type(error).__name__}: {error}"
                )
            return self._total / (self._records or 1)
        self._records += 1
        self._total += hint
        return hint


def _amount(value: Any) -> float:
    amount = float(len(value) if isinstance(value, Sized) else value)
    if not 0 <= amount < 1e18:
        raise ValueError(f"a hint is a number of 0 or more, or has a length, but this is {brief(value)}")
    return amount
