"""Finds out whether a source or sink uses something that works only on the caller's thread."""

from __future__ import annotations

import gc
import sys
import threading
from collections.abc import Iterator
from types import CodeType, FunctionType, GeneratorType, ModuleType
from typing import Any

# A connection is looked for among so many objects, the nearest first.
_MAX_OBJECTS = 2000
_MAX_MEMBERS = 100
_NOT_USERS = {"lpel", "snet", *sys.stdlib_module_names}


def is_tied_to_this_thread(given: object) -> bool:
    """Whether it leads to a SQLite connection that this thread has opened, and that no other may use."""
    if "sqlite3" not in sys.modules:
        return False
    import sqlite3

    found, seen = [given], {id(given)}
    for each in found:
        if isinstance(each, sqlite3.Connection) and _works(each) and not _works_elsewhere(each):
            return True
        for part in _parts(each) if len(found) < _MAX_OBJECTS else ():
            if id(part) not in seen:
                seen.add(id(part))
                found.append(part)
    return False


def _parts(value: Any) -> Iterator[object]:
    if isinstance(value, FunctionType | type):
        if str(value.__module__).partition(".")[0] in _NOT_USERS:
            return
        if isinstance(value, type):
            yield from (*vars(value).values(), *value.__bases__)
        else:
            yield from (value.__closure__, value.__defaults__, value.__kwdefaults__)
            yield from _named(value.__code__, value.__globals__)
    elif isinstance(value, GeneratorType):
        if frame := value.gi_frame:
            yield from (*frame.f_locals.values(), *_named(frame.f_code, frame.f_globals))
    elif isinstance(value, list | tuple | dict | set):
        yield from gc.get_referents(value) if len(value) <= _MAX_MEMBERS else ()
    elif not isinstance(value, ModuleType):
        yield from gc.get_referents(value)


def _named(code: CodeType, namespace: dict[str, Any]) -> Iterator[object]:
    for value in [namespace[name] for name in code.co_names if name in namespace]:
        yield value
        if isinstance(value, ModuleType):
            yield from map(vars(value).get, code.co_names)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _named(constant, namespace)


def _works(connection: Any) -> bool:
    try:
        connection.cursor().close()
    except connection.ProgrammingError:
        return False
    return True


def _works_elsewhere(connection: Any) -> bool:
    answers: list[bool] = []
    thread = threading.Thread(target=lambda: answers.append(_works(connection)))
    thread.start()
    thread.join()
    return all(answers)
