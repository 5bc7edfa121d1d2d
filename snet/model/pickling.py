"""Pickles anything that cloudpickle can, so that it behaves at the other end as it did at this one."""

from __future__ import annotations

import marshal
import sys
from types import CodeType
from typing import Any

import cloudpickle


class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, value: Any) -> Any:
        # cloudpickle blanks the file name of code, and a traceback would then show neither file nor line.
        if type(value) is CodeType:
            return marshal.loads, (marshal.dumps(value),)
        # NumPy makes a twin of an array's type, for which `add.at` and its kin are twenty times as slow.
        if (numpy := sys.modules.get("numpy")) and isinstance(value, numpy.dtype) and value.isbuiltin == 1:
            return numpy.dtype, (value.str,)
        return super().reducer_override(value)
