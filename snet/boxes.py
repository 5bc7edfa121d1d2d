"""`snet.box`: chooses the kind of box that a function or class needs."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, overload

from snet.model.callables import is_async, name_of
from snet.model.errors import ProgramError
from snet.steps.box import Box


@overload
def box(code: Callable[..., Any], /, **options: Any) -> Box: ...
@overload
def box(**options: Any) -> Callable[[Callable[..., Any]], Box]: ...
def box(code: Callable[..., Any] | None = None, /, **options: Any) -> Any:
    """Make a box of a function or class, with or without options.

    A box returns a dict to add to the record, returns None to drop the record, or yields several dicts.
    `inputs` names the labels to pass, in order, where parameter names cannot. `drop` names labels to
    remove. `outputs` declares the labels of a result, or several alternatives, and is checked.
    A call that raises is made up to `retries` more times, and one that outlasts `timeout` raises.
    Up to `concurrency` calls of an `async def` box are under way at once.

    A class is built once on each core, or on at most `instances` of them. Each copy may use so many
    `threads` in BLAS, OpenMP and PyTorch, and sees `gpus` GPUs of its own, or shares one if that is a
    fraction. Without `instances`, there are as many copies as have room for their threads and GPUs.

    With `columns=True` its parameters get NumPy arrays for many records at once, or Arrow arrays with
    `columns="arrow"`. With `batch=32` they get the values of at most so many, gathered for at most `wait`.
    That is by default what the job's latency target can spare, or else 10 ms.
    """
    if code is None:
        return lambda code: box(code, **options)
    if any(map(options.get, ("columns", "wait", "types"))) or options.get("batch") is not None:
        # Late, like the next import: NumPy and asyncio are slow to load.
        from snet.columns.box import ColumnBox

        return ColumnBox(code, **options)
    options = {name: value for name, value in options.items() if name not in ("columns", "batch")}
    if is_async(code):
        from snet.steps.async_box import AsyncBox

        if options.get("threads") or options.get("gpus"):
            raise ProgramError(
                f"box {name_of(code)!r} is async, so it cannot have threads= or gpus=. "
                "Do the computing in a plain box before or after it."
            )
        return AsyncBox(code, **options)
    return Box(code, **options)
