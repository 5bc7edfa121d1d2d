"""Boxes: users' functions and classes, whose parameters name the labels they read."""

from __future__ import annotations

import contextlib
import copy
import importlib
import inspect
import sys
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from itertools import chain
from types import GeneratorType
from typing import Any, SupportsIndex

from snet.engine.codegen import Code
from snet.engine.machine import Context
from snet.engine.namespace import indented
from snet.model.allotment import Allotment
from snet.model.callables import refuse_coroutine
from snet.model.callables import require_function as require_function
from snet.model.errors import Error, ProgramError, Refusal, brief, missing_label
from snet.model.labels import ALL, Labels
from snet.model.net import Flow, Step
from snet.model.patterns import CALL, Record, Variant, name_of, show
from snet.model.units import Duration
from snet.model.users_files import SCRIPT_NAMES
from snet.steps.retry import Guard

Outputs = Collection[str] | Collection[Collection[str]]


class Box(Step):
    """A function, or a class built once per core, whose result is added to the record."""

    def __init__(
        self,
        code: Callable[..., Any],
        *,
        name: str | None = None,
        inputs: Sequence[str] | None = None,
        outputs: Outputs | None = None,
        drop: Collection[str] = (),
        retries: int = 0,
        timeout: Duration | None = None,
        instances: int | None = None,
        threads: int | None = None,
        gpus: float | None = None,
    ) -> None:
        self._require_runnable(code)
        self.guard = Guard.of(retries, timeout)
        self.code = code
        self.name = name or name_of(code)
        self.__doc__ = code.__doc__
        self.allotment = Allotment.of(self.title, instances, threads, gpus)
        self.drop = _labels(drop)
        self.outputs = None if outputs is None else _output_variants(outputs)
        self._arguments: tuple[tuple[Any, ...], dict[str, Any]] = ((), {})
        self._original: Box | None = None
        self._parameters = self._read_parameters(None if inputs is None else _labels(inputs))
        self.required = [label for label, p in self._parameters if label and p.default is p.empty]

    def _require_runnable(self, code: Any) -> None:
        require_function(code, "snet.box")

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Call a function as if it were not a box; give a class the arguments to be built with."""
        if not inspect.isclass(self.code):
            return self.code(*args, **kwargs)
        configured = object.__new__(type(self))
        vars(configured).update(vars(self), _arguments=(args, kwargs), _original=self)
        return configured

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        # The decorator hides the function's own name. Without this it would be copied with its
        # module's globals, instead of imported as any other function of a module is.
        if self._original:
            return _configure, (self._original, *self._arguments)
        module, name = getattr(self.code, "__module__", ""), getattr(self.code, "__qualname__", "")
        if module not in SCRIPT_NAMES and getattr(sys.modules.get(module), name, None) is self:
            return _import_box, (module, name)
        return super().__reduce_ex__(protocol)

    def variants(self) -> tuple[Variant, ...]:
        return (frozenset(self.required),)

    def flows(self, labels: Variant) -> Iterable[Flow] | None:
        if self.outputs is None:
            return None
        dropped = frozenset(self.drop)
        return [((labels - dropped) | output, dropped) for output in self.outputs]

    def needed_labels(self, later: Labels) -> Labels:
        read = [label for label, _ in self._parameters]
        return ALL if "" in read else Labels.of(*read) | later.without(*self.drop)

    def failure(self, record: Any, error: BaseException) -> Error:
        for label in self.required if record is not None else ():
            if label not in record:
                advice = f"Rename the parameter, or add {label!r} upstream."
                return missing_label(self.title, self.name, label, record, advice)
        return super().failure(record, error)

    def write(self, code: Code) -> None:
        context = code.machine.context
        function = code.once(lambda: self.function(context))
        code.attempt(f"result = {code.bind(function)}({', '.join(self._call_arguments(code.bind))})")
        kept = f"{code.bind(self._kept)}(r)" if self.drop else "r"
        outputs = f"{code.bind(self.outputs_of)}(r, results, {code.bind(context)})"
        several = code.several(kept if self.outputs is None else None, outputs)
        if inspect.isgeneratorfunction(function):
            code.end("results = result", *several)
            return
        code.add("if type(result) is not dict:", f"    if result is None: {code.DROP}")
        code.add(f"    results = {code.bind(results_in)}(result)", *indented(several))
        if self.outputs is not None:
            code.attempt(f"{code.bind(self._check)}(result)")
        if self.drop and not code.owned:
            code.add("r = r.copy()")
        code.add(*(f"r.pop({code.bind(label)}, None)" for label in self.drop))
        code.add("r |= result" if code.owned or self.drop else "r = r | result")
        code.owned = True

    def _call_arguments(self, bind: Callable[[object], str]) -> Iterator[str]:
        for label, parameter in self._parameters:
            if parameter.kind is parameter.VAR_KEYWORD:
                named = bind(
                    {CALL, *(name for label, p in self._parameters if label for name in (label, p.name))}
                )
                yield f"**{{label: value for label, value in r.items() if label not in {named}}}"
                continue
            value = f"r[{bind(label)}]"
            if parameter.default is not parameter.empty:
                value = f"r.get({bind(label)}, {bind(parameter.default)})"
            yield _argument(parameter, value)

    def arguments_among(self, values: Mapping[str, str], bind: Callable[[object], str]) -> Iterator[str]:
        """For a record that is given as an expression for each label, and a box without `**rest`."""
        for label, parameter in self._parameters:
            yield _argument(parameter, values.get(label) or bind(parameter.default))

    def outputs_of(self, record: Record, results: Any, context: Context) -> Iterator[Record]:
        try:
            kept = self._kept(record)
            for result in results_in(results):
                if type(result) is not dict:
                    if result is None:
                        continue
                    result = as_record(result)
                if self.outputs is not None:
                    self._check(result)
                yield kept | result
        except (Exception, SystemExit) as error:
            context.reject(self.failure(record, error))

    def _kept(self, record: Record) -> Record:
        kept = copy.copy(record)
        for label in self.drop:
            kept.pop(label, None)
        return kept

    def _check(self, result: Record) -> None:
        if self.outputs is not None and result.keys() not in self.outputs:
            declared = " or ".join(map(show, self.outputs))
            raise Refusal(f"returned {show(result)}, but declares its outputs as {declared}.")

    def function(self, context: Context) -> Callable[..., Any]:
        """What to call on this core. A class is built, and closed when the job ends."""
        function = self._instance(context)
        if inspect.isclass(self.code) and hasattr(function, "close"):
            context.close_later(self, lambda: _finish(function.close()))
        return self.guard.around(function, context)

    def _instance(self, context: Context) -> Any:
        if not inspect.isclass(self.code):
            return self.code
        try:
            instance = self.code(*self._arguments[0], **self._arguments[1])
        except (Exception, SystemExit) as error:
            raise self.failure(None, error)  # noqa: B904 - failure() sets the cause
        context.watch(instance)
        return instance

    def _read_parameters(self, inputs: list[str] | None) -> list[tuple[str, inspect.Parameter]]:
        """Each parameter with the label that it reads; `**rest` has none."""
        if inputs is not None:
            return [(label, inspect.Parameter("_", inspect.Parameter.POSITIONAL_ONLY)) for label in inputs]
        function = self.code
        if inspect.isclass(function):
            if not any("__call__" in vars(base) for base in function.__mro__):
                raise ProgramError(f"{self.title} is a class, so it needs a __call__ method")
            function = function.__call__.__get__(object())
        try:
            parameters = inspect.signature(function).parameters.values()
        except ValueError:
            raise ProgramError(f"{self.title} has no signature; name its labels with inputs=[...]") from None
        if any(parameter.kind is parameter.VAR_POSITIONAL for parameter in parameters):
            raise ProgramError(f"{self.title} takes *args; name its labels with inputs=[...]")
        return [("" if p.kind is p.VAR_KEYWORD else p.name, p) for p in parameters]


def _argument(parameter: inspect.Parameter, value: str) -> str:
    # `inspect.Parameter` accepts only identifiers as names.
    return f"{parameter.name}={value}" if parameter.kind is parameter.KEYWORD_ONLY else value


def each_record(results: Any) -> Iterator[Record]:
    """The records in what a user's function gave back: one, none or several."""
    for result in results_in(results):
        if type(result) is dict:
            yield result
        elif result is not None:
            yield as_record(result)


def results_in(results: Any) -> Iterator[Any]:
    """Its members if it is a collection or a generator, or else itself. They have yet to be checked."""
    if type(results) is GeneratorType:
        return results
    if type(results) is list:
        return iter(results)
    is_one = isinstance(results, Mapping | str | bytes) or not isinstance(results, Iterable)
    # The user's `__iter__` may raise, and must do so where the results are drawn.
    return iter([results]) if is_one else chain.from_iterable([results])


def as_record(result: Any) -> Record:
    if not isinstance(result, Mapping):
        refuse_coroutine(result)
        raise Refusal(f"gave the {type(result).__name__} {brief(result)}, but a record is a dict.")
    return dict(result)


def _finish(result: Any) -> None:
    if inspect.isawaitable(result):
        # asyncio takes a while to import.
        from snet.model.event_loop import EventLoop

        with contextlib.closing(EventLoop("lpel-closing")) as loop:
            loop.submit(result).result()


def _labels(given: Iterable[str]) -> list[str]:
    return [given] if isinstance(given, str) else list(given)


def _output_variants(outputs: Outputs) -> list[Variant]:
    if all(isinstance(output, str) for output in outputs):
        return [frozenset(_labels(outputs))]  # type: ignore[arg-type]
    return [frozenset(_labels(output)) for output in outputs]


def _import_box(module: str, name: str) -> Any:
    return getattr(importlib.import_module(module), name)


def _configure(original: Box, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    return original(*args, **kwargs)
