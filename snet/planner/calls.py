"""Makes a net serve calls: every result keeps the `CALL` label of its input, which users' code never sees."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from snet.model.errors import ProgramError
from snet.model.net import Branch, Net, Step, _not_a_net
from snet.model.patterns import CALL, Record
from snet.state.dedupe import Dedupe
from snet.state.stateful import Stateful, state_and_outputs
from snet.steps.box import as_record, each_record
from snet.steps.functions import FlatMap, Map, Where
from snet.steps.select import Select
from snet.steps.to import To


def for_calls(net: Net) -> Net:
    """Boxes and filters pass on the labels that they do not name, so only other steps are changed."""
    if not isinstance(net, Net):
        raise _not_a_net(net)
    if isinstance(net, Step):
        _require_prompt(net)
    changes: dict[str, Any] = {}
    match net:
        case Map():
            changes["function"] = partial(_one, net.function)
        case FlatMap():
            changes["function"] = partial(_several, net.function)
        case Where():
            changes["function"] = partial(_unaware, net.function)
        case Stateful():
            changes["function"] = partial(_with_state, net.function)
        case Select():
            changes["sources"] = {**net.sources, CALL: CALL}
        case Branch():
            changes["test"] = partial(_unaware, net.test)
    if callable(key := getattr(net, "key", None)):
        changes["key"] = partial(_unaware, key)
    if net.parts:
        changes["parts"] = tuple(map(for_calls, net.parts))
        if hasattr(net, "body"):
            [changes["body"]] = changes["parts"]
    if changes:
        net = copy.copy(net)
        vars(net).update(changes)
    return net


def without_call(record: Record) -> Record:
    record = record.copy()
    record.pop(CALL, None)
    return record


def _require_prompt(step: Step) -> None:
    if isinstance(step, To):
        raise ProgramError(f"a service gives its results to their callers, so it cannot use snet.{step!r}")
    if step.starts or (step.has_state and not (isinstance(step, Stateful | Dedupe) or step.concurrency)):
        raise ProgramError(
            f"{step.title} cannot be part of a service: its results come later, or from several records, "
            "so they belong to no one call. Keep state with snet.stateful, without ttl=."
        )


def _unaware(function: Callable[[Record], Any], record: Record) -> Any:
    return function(without_call(record))


def _one(function: Callable[[Record], Any], record: Record) -> Record | None:
    result = function(without_call(record))
    return None if result is None else as_record(result) | {CALL: record[CALL]}


def _several(function: Callable[[Record], Any], record: Record) -> Iterator[Record]:
    return (result | {CALL: record[CALL]} for result in each_record(function(without_call(record))))


def _with_state(function: Callable[[Any, Record], Any], state: Any, record: Record) -> tuple[Any, Any]:
    given = without_call(record)
    state, outputs = state_and_outputs(function(state, given), given)
    return state, [output | {CALL: record[CALL]} for output in outputs]
