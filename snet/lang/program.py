"""Resolves the names in a syntax tree, and builds the nets that it declares."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Callable, Iterable
from typing import Any, Protocol

from snet.lang.boxes import DeclaredBox, declare_box
from snet.lang.expressions import compile_guard, literal
from snet.lang.filters import Filter
from snet.lang.parser import parse
from snet.lang.source import Source
from snet.lang.syntax import Syntax, label_of, labels_of, start_of
from snet.model.errors import ProgramError
from snet.model.net import Feedback, Identity, Named, Net, Parallel, Serial, Split, Star
from snet.model.patterns import Pattern, Variant
from snet.state.cell import Cell

# From a name space and a name to a net, or to the input variants of a type or signature.
Scope = ChainMap[tuple[str, str], Any]

_NETS, _TYPES, _SIGNATURES = "box or net", "type", "typesig"


class Linker(Protocol):
    """Supplies what a program names but does not define. `offset` is where it is named."""

    def bind(self, box: DeclaredBox, source: Source, offset: int) -> None: ...

    def external(self, name: str, source: Source, offset: int) -> Net: ...


class GroupedSerial(Serial):
    """Keeps its brackets, because `a .. (b .. c)` can have other variants than `a .. b .. c`."""


class Program:
    """One file. `nets` has its top-level nets, and `offsets` where each part of them is written."""

    def __init__(self, source: Source, linker: Linker) -> None:
        self.source = source
        self.offsets: dict[Net, int] = {}
        self._linker = linker
        scope: Scope = ChainMap()
        self._declare(parse(source).children, scope)
        self.nets = {name: net for (_, name), net in scope.items() if isinstance(net, Named)}

    def entry(self, name: str | None = None) -> Net:
        """The net called `name`; by default the one named like the file, or else the only one."""
        wanted = name or self.source.path.stem
        if wanted in self.nets:
            return self.nets[wanted]
        if name is None and len(self.nets) == 1:
            return next(iter(self.nets.values()))
        advice = f"Choose one of {', '.join(self.nets)}." if self.nets else "It declares none."
        raise ProgramError(f"{self.source.path} has no top-level net called {wanted!r}. {advice}")

    def _declare(self, declarations: Iterable[Syntax], scope: Scope) -> None:
        for syntax in declarations:
            name, *details = syntax.children
            meaning: object
            match syntax.data:
                case "type_name":
                    space, meaning = _TYPES, self._type(details[0], scope)
                case "signature_name":
                    space, meaning = _SIGNATURES, self._inputs(details[0], scope)
                case "box":
                    space, meaning = _NETS, self._box(syntax)
                case _:
                    space, meaning = _NETS, self._named(name, details[0], details[1], scope)
            if (space, name) in scope.maps[0]:
                raise self.source.error(start_of(name), f"this scope already has a {space} called '{name}'")
            scope[space, str(name)] = meaning

    def _box(self, syntax: Syntax) -> Net:
        box = declare_box(self.source, syntax)
        self.offsets[box] = start_of(syntax.children[0])
        self._linker.bind(box, self.source, self.offsets[box])
        return box

    def _named(self, name: Syntax, signature: Syntax, body: Syntax, outer: Scope) -> Net:
        inputs = self._inputs(signature, outer) if signature else None
        if body:
            *declarations, connect = body.children
            scope = outer.new_child()
            self._declare(declarations, scope)
            net = self._net(connect, scope)
        else:
            net = self._linker.external(str(name), self.source, start_of(name))
        return self._make(name, Named, str(name), net, inputs)

    def _inputs(self, signature: Syntax, scope: Scope) -> tuple[Variant, ...]:
        """A signature's input variants. Its outputs affect nothing, but their names must resolve."""
        inputs: list[Variant] = []
        for mapping in signature.children:
            if isinstance(mapping, str):
                inputs += self._look_up(_SIGNATURES, mapping, scope)
            else:
                sides = [self._type(side, scope) if side else () for side in mapping.children]
                inputs += sides[0]
        return tuple(dict.fromkeys(inputs))

    def _type(self, syntax: Syntax, scope: Scope) -> tuple[Variant, ...]:
        variants: list[Variant] = []
        for part in syntax.children:
            if isinstance(part, str):
                variants += self._look_up(_TYPES, part, scope)
            else:
                variants.append(frozenset(labels_of(part)))
        return tuple(dict.fromkeys(variants))

    def _look_up(self, space: str, name: Syntax, scope: Scope) -> Any:
        if (space, name) not in scope:
            raise self.source.error(start_of(name), f"no {space} called '{name}' is declared before this")
        return scope[space, name]

    def _net(self, syntax: Syntax, scope: Scope) -> Net:
        if isinstance(syntax, str):
            declared: Net | None = scope.get((_NETS, syntax))
            return declared or self._linker.external(str(syntax), self.source, start_of(syntax))
        match syntax.data:
            case "parallel" | "serial":
                parts = [self._net(part, scope) for part in syntax.children]
                return self._make(syntax, GroupedSerial if syntax.data == "serial" else Parallel, *parts)
            case "postfix":
                net = self._net(syntax.children[0], scope)
                for suffix in syntax.children[1:]:
                    net = self._apply(suffix, net)
                return net
            case "cell":
                return self._make(syntax, Cell, self._patterns(syntax))
            case "filter":
                net = Filter(self.source, syntax)
                self.offsets[net] = start_of(syntax)
                return net
        return Identity()

    def _apply(self, suffix: Syntax, net: Net) -> Net:
        match suffix.data:
            case "star":
                return self._make(suffix, Star, net, self._patterns(suffix))
            case "feedback":
                return self._make(suffix, Feedback, net, self._patterns(suffix))
            case "split":
                return self._make(suffix, Split, net, label_of(suffix.children[0]))
        # A placement is a hint that never changes results, and the scheduler places work by itself.
        literal(self.source, suffix.children[0])
        return net

    def _patterns(self, syntax: Syntax) -> list[Pattern]:
        patterns = []
        for labels, guard in (pattern.children for pattern in syntax.children):
            names = labels_of(labels)
            if guard:
                text = self.source.quote(start_of(guard), guard.meta.end_pos)
                patterns.append(Pattern(names, compile_guard(self.source, names, guard), f"<{text}>"))
            else:
                patterns.append(Pattern(names))
        return patterns

    def _make(self, syntax: Syntax, combinator: Callable[..., Net], *arguments: object) -> Net:
        try:
            net = combinator(*arguments)
        except ProgramError as error:
            raise self.source.error(start_of(syntax), str(error)) from None
        self.offsets[net] = start_of(syntax)
        return net
