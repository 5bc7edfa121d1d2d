"""What kind of function a user has handed over, so that no call is ever left half done."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Awaitable
from types import AsyncGeneratorType, GeneratorType
from typing import Any

_UNFINISHED = (Awaitable, GeneratorType, AsyncGeneratorType)


def is_async(code: Any) -> bool:
    """Whether it is an `async def`: a function, or the `__call__` of a class or object, or a partial."""
    return any(inspect.iscoroutinefunction(f) or inspect.isasyncgenfunction(f) for f in _bodies(code))


def is_unfinished(result: Any) -> bool:
    """Whether the call that gave this has yet to do its work."""
    return isinstance(result, _UNFINISHED)


def _bodies(code: Any) -> tuple[Any, Any]:
    while isinstance(code, functools.partial):
        code = code.func
    return code, getattr(code if inspect.isclass(code) else type(code), "__call__", None)  # noqa: B004
