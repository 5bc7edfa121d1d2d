"""What kind of function a user has handed over, so that no call is ever left half done."""

from __future__ import annotations

import contextlib
import functools
import inspect
import weakref
from collections.abc import Awaitable, Callable
from types import AsyncGeneratorType, CoroutineType, FunctionType, GeneratorType, MethodType
from typing import Any

from snet.model.bytecode import names_in
from snet.model.errors import ProgramError, Refusal, brief
from snet.model.users_files import is_installed

_UNFINISHED = (Awaitable, GeneratorType, AsyncGeneratorType)
_ADVICE = "Only a box or a sink is awaited: do the waiting in an `async def` box, with @snet.box."
# How many calls and attributes away an async function is looked for.
_REACH = 4

_suspects: weakref.WeakKeyDictionary[Any, bool] = weakref.WeakKeyDictionary()


def name_of(function: Any) -> str:
    name: str = getattr(function, "__name__", None) or type(function).__name__
    if name == "<lambda>":
        code = function.__code__
        return f"lambda at {code.co_filename.rpartition('/')[2]}:{code.co_firstlineno}"
    return name_of(function.func) if name == "partial" else name


def require_function(function: Any, user: str, *, returns: bool = False) -> None:
    """It must not be async. If what it `returns` is taken as it is, it must not yield either."""
    if not callable(function):
        raise ProgramError(f"{user} needs a function, not {brief(function)}")
    if is_async(function):
        raise ProgramError(f"{user} cannot run the async function {name_of(function)!r}. {_ADVICE}")
    if returns and any(map(inspect.isgeneratorfunction, _bodies(function))):
        raise ProgramError(
            f"{user} needs a function that returns its answer, but {name_of(function)!r} yields"
        )


def finishing(function: Callable[..., Any]) -> Callable[..., Any]:
    """The function, checked if it might hand on a coroutine, which would pass for true or for a new key.

    One that leads to no async function is left as it is, and so costs nothing more.
    """
    try:
        is_suspect = _suspects[function]
    except (KeyError, TypeError):
        is_suspect = _leads_to_async(function, (), _REACH)
        with contextlib.suppress(TypeError):
            _suspects[function] = is_suspect
    if not is_suspect:
        return function

    def checked(*arguments: Any) -> Any:
        refuse_coroutine(result := function(*arguments))
        return result

    return checked


def refuse_coroutine(result: Any) -> None:
    if isinstance(result, CoroutineType | AsyncGeneratorType):
        if isinstance(result, CoroutineType):
            result.close()
        raise Refusal(f"called the async function {result.__name__!r}, and cannot await it. {_ADVICE}")


def is_async(code: Any) -> bool:
    """Whether it is an `async def`: a function, or the `__call__` of a class or object, or a partial."""
    return any(inspect.iscoroutinefunction(f) or inspect.isasyncgenfunction(f) for f in _bodies(code))


def is_unfinished(result: Any) -> bool:
    """Whether the call that gave this has yet to do its work."""
    return isinstance(result, _UNFINISHED)


def _leads_to_async(value: Any, attributes: tuple[str, ...], reach: int) -> bool:
    """`attributes` are those that the code which uses this value names."""
    if is_async(value):
        return True
    if not reach:
        return False
    if isinstance(value, FunctionType):
        attributes = () if is_installed(value.__code__.co_filename) else names_in(value.__code__)
        near = [
            *map(value.__globals__.get, attributes),
            *enclosed_by(value).values(),
            *(value.__defaults__ or ()),
        ]
    elif isinstance(value, MethodType):
        attributes = names_in(value.__func__.__code__) if isinstance(value.__func__, FunctionType) else ()
        near = [value.__func__, value.__self__]
    elif isinstance(value, functools.partial):
        near = [value.func, *value.args, *value.keywords.values()]
    else:
        near = [inspect.getattr_static(value, name, None) for name in (*attributes, "__wrapped__")]
        near += [MethodType(call, value)] if isinstance(call := _bodies(value)[1], FunctionType) else []
    return any(_leads_to_async(each, attributes, reach - 1) for each in near if each is not None)


def enclosed_by(function: FunctionType) -> dict[str, Any]:
    values = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # It has no value yet.
            values[name] = cell.cell_contents
    return values


def _bodies(code: Any) -> tuple[Any, Any]:
    while isinstance(code, functools.partial):
        code = code.func
    return code, getattr(code if inspect.isclass(code) else type(code), "__call__", None)  # noqa: B004
