"""Digests code and values in a way that is the same in every process.

Whatever has a name of the user's is a part of its own, and stands by that name in whatever uses it. So an
edit changes the digest of just the part that was edited.
"""

from __future__ import annotations

import ast
import copyreg
import enum
import functools
import hashlib
import os
import re
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import PurePath
from types import BuiltinFunctionType, CodeType, FunctionType, MappingProxyType, MethodType, ModuleType
from typing import Any, NamedTuple

from snet.model.callables import enclosed_by, names_in
from snet.model.patterns import Pattern, Predicate
from snet.model.shared_data import Shared
from snet.model.users_files import RUNTIME_PACKAGES, imports_in, users_file_named
from snet.planner.fingerprint import variables
from snet.planner.fingerprint.ownership import Ownership, is_ours, own_attributes, slots, wrapped
from snet.planner.fingerprint.syntax import SourceFile, globals_of

Parts = dict[str, str]

# A part of whatever calls `hash`. Its digest is for the caller to fill in, who knows where the program runs.
HASH_SEED = "Python's hash seed (PYTHONHASHSEED)"

_PLAIN = frozenset({str, bytes, int, float, complex, bool, type(None), range, type(...)})
# An object of these modules is a handle, or moves on as it is used.
_RESOURCES = re.compile(
    r"_?(asyncio|concurrent|io|itertools|logging|multiprocessing|numpy\.random|os|queue|random|socket|"
    r"tempfile|thread|threading|weakref)\b"
)
_MAX_PASSES = 4


class Reading(NamedTuple):
    value: list[Any]
    # Whether these belong to the runtime, so that only the user's code in them counts.
    only_code: bool = False


def parts_of(roots: Mapping[str, Mapping[str, Reading]]) -> dict[str, Parts]:
    """For each root: the digests of its own parts, and of all the named parts that they lead to."""
    walk = _Walk(frozenset(), None, None)
    found = walk.read(roots)
    for _ in range(_MAX_PASSES):
        # What was read may prove to be a cache only once all the code is known.
        codes = variables.running(walk.functions, walk.methods)
        written, mentioned = variables.written_by(codes), variables.mentioned_in(codes)
        if written.isdisjoint(walk.names_read) and not (walk.has_options and walk.mentioned != mentioned):
            break
        found = (walk := _Walk(walk.written | written, mentioned, None)).read(roots)
    if walk.has_paths and walk.first_folder:
        moved = _Walk(walk.written, walk.mentioned, walk.first_folder).read(roots)
        for root, parts in found.items():
            parts |= {
                part: f"{parts[part]} {other}" for part, other in moved[root].items() if other != parts[part]
            }
    return found


def is_same(before: str, now: str) -> bool:
    """A part that holds paths has a second digest, in which they count from the folder of the program."""
    return not set(before.split()).isdisjoint(now.split())


@dataclass(eq=False)
class _Part:
    label: str
    digest: str = ""
    uses: dict[_Part, None] = field(default_factory=dict)


class _Resource(Exception):
    """Makes the library's object around it one too."""


class _Walk:
    def __init__(self, written: Iterable[str], mentioned: set[str] | None, folder: str | None) -> None:
        self.written = frozenset(written)
        self.mentioned = mentioned
        self.functions: set[CodeType] = set()
        self.methods: set[CodeType] = set()
        self.names_read: set[str] = set()
        self.first_folder: str | None = None
        self.has_options = self.has_paths = False
        self._folder = folder
        self._part = _Part("")
        self._named: dict[object, _Part] = {}
        # By id, with the object so that the id stays its own.
        self._seen: dict[int, tuple[Any, str, dict[_Part, None]]] = {}
        self._resources: set[int] = set()
        self._owner = Ownership()
        self._file = SourceFile.named(None)
        self._in_library = self._in_class = False

    def read(self, roots: Mapping[str, Mapping[str, Reading]]) -> dict[str, Parts]:
        found = {}
        for root, readings in roots.items():
            reached = []
            for label, reading in readings.items():
                self._part = part = _Part(label)
                for given in () if reading.only_code else reading.value:
                    self._owner.note_given(given)
                part.digest = self._code_in(reading.value) if reading.only_code else self._of(reading.value)
                reached.append(part)
            digests, listed = defaultdict(list), set(reached)
            for part in reached:
                digests[part.label].append(part.digest)
                reached += [used for used in part.uses if used not in listed]
                listed.update(part.uses)
            found[root] = {label: _digest(each) for label, each in digests.items()}
        return found

    # Values

    def _of(self, value: Any) -> str:
        if type(value) in _PLAIN:
            return self._plain(value)
        if type(value) in (list, tuple) and _PLAIN.issuperset(map(type, value)):
            return _digest(self._describe(value))
        if _has_own_name(value):
            return _digest(self._describe(value))
        if id(value) not in self._seen:
            outer, self._part = self._part, _Part("")
            self._seen[id(value)] = (value, "itself", {})
            try:
                self._seen[id(value)] = (value, _digest(self._describe(value)), self._part.uses)
            except RecursionError:
                self._seen[id(value)] = (value, "too deep", {})
            except _Resource:
                del self._seen[id(value)]
                raise
            finally:
                self._part = outer
        _, digest, uses = self._seen[id(value)]
        self._part.uses |= uses
        return digest

    def _plain(self, value: Any) -> str:
        if type(value) is str and value[:1] == os.sep:
            self.has_paths = True
            if self._folder and value.startswith(os.path.dirname(self._folder)):
                return os.path.relpath(value, self._folder)
        return hex(value) if type(value) is int else _digest(value) if type(value) is bytes else repr(value)

    def _describe(self, value: Any) -> Any:
        kind = type(value)
        if value is hash:
            return self._as_part(HASH_SEED, hash, str)
        if kind in (list, tuple):
            return [kind.__name__, *map(self._of, value)]
        if kind in (set, frozenset):
            return sorted(self._of(each) for each in sorted(value, key=_rough_order))
        if kind in (dict, MappingProxyType):
            # One that was filled from a set has an order of its own in each process.
            keys = sorted(value, key=_rough_order)
            return sorted((self._of(key), self._of(value[key])) for key in keys)
        if kind is FunctionType:
            return self._function(value)
        if isinstance(value, type):
            return self._class(value)
        if isinstance(value, ModuleType):
            return self._module(value, vars(value))
        if kind is MethodType or (kind is BuiltinFunctionType and value.__self__ is not None):
            if isinstance(function := getattr(value, "__func__", None), FunctionType):
                self.functions.add(function.__code__)
            return self._of(value.__self__), self._of(getattr(value, "__func__", value.__name__))
        if is_ours(kind):
            return self._our_object(value)
        return self._object(value)

    def _object(self, value: Any) -> Any:
        kind = type(value)
        if self._owner.is_users_class(kind):
            return self._of(kind), self._enclosed(self._users_object, value, in_library=False)
        if isinstance(value, PurePath):
            return "path", self._plain(str(value))
        if isinstance(value, functools.partial):
            return self._of(value.func), self._arguments(value.func, value.args, value.keywords)
        if functions := wrapped(value):
            return list(map(self._of, functions))
        if isinstance(value, defaultdict):
            return self._default_dict(value)
        if kind.__module__ == "argparse" and self.mentioned is not None:
            return self._of({name: each for name, each in vars(value).items() if name in self.mentioned})
        self.has_options |= kind.__module__ == "argparse"
        return kind.__name__, self._enclosed(self._library_object, value, in_library=True)

    def _arguments(self, function: Any, args: tuple[Any, ...], keywords: dict[str, Any]) -> list[Any]:
        is_class = isinstance(function, type)
        code = getattr(function.__init__ if is_class else function, "__code__", _NO_CODE)
        names = [*code.co_varnames[is_class : code.co_argcount], *[""] * len(args)]
        given = [*zip(names, args, strict=False), *sorted(keywords.items())]
        return [
            (name, self._of(each)) for name, each in given if not self._is_written(f"{code.co_name}/{name}")
        ]

    def _default_dict(self, table: defaultdict[Any, Any]) -> Any:
        """Reading it adds entries, which count for nothing."""
        make: Any = table.default_factory
        is_harmless = make in (int, float, str, list, set, dict) or (
            isinstance(make, FunctionType) and not make.__code__.co_names
        )
        blank = self._of(make()) if is_harmless else None
        return self._of(make), self._of({key: each for key, each in table.items() if self._of(each) != blank})

    def _enclosed(self, describe: Callable[[Any], Any], value: Any, *, in_library: bool) -> Any:
        outer, self._in_library = self._in_library, in_library
        try:
            return describe(value)
        except _Resource:
            if outer:
                raise
            self._resources.add(id(value))
            return "resource"
        finally:
            self._in_library = outer

    def _users_object(self, value: Any) -> Any:
        if isinstance(value, enum.Enum):
            return value.name
        kind = type(value)
        state = own_attributes(value) | slots(value)
        contents = None
        if isinstance(value, Iterable | int | float) and not any(
            self._is_written(f"{n}/self") for n in vars(kind)
        ):
            base = next(
                (base for base in (dict, list, tuple, set, frozenset) if isinstance(value, base)), None
            )
            plain = next((base for base in (str, bytes, int, float) if isinstance(value, base)), None)
            contents = self._of(base(value)) if base else plain and plain.__repr__(value)  # type: ignore[arg-type]
        attributes = [
            (name, self._of(each))
            for name, each in sorted(state.items())
            if not (self._is_written(f".{name}") or name[:2] == "__" or self._was_passing(f".{name}", kind))
        ]
        return contents, attributes

    def _library_object(self, value: Any) -> Any:
        """Without the paths of its classes, which change between releases of a library."""
        kind = type(value)
        if _RESOURCES.match(kind.__module__) or isinstance(value, Iterator):
            raise _Resource
        try:
            if kind.__module__.partition(".")[0] in ("numpy", "torch") and hasattr(kind, "__array__"):
                array = (value.detach().cpu() if hasattr(kind, "detach") else value).__array__()
                data = array.tolist() if array.dtype.hasobject else array.tobytes()
                return str(array.dtype), array.shape, self._of(data)
            reduce = copyreg.dispatch_table.get(kind)
            reduced = reduce(value) if reduce else value.__reduce_ex__(4)
        except Exception:
            raise _Resource from None
        if isinstance(reduced, str):
            return reduced
        _, arguments, state, members, items = (*reduced, None, None, None)[:5]
        if type(state) is dict:
            cached = getattr(value, "__dict__", {}).keys() - own_attributes(value).keys()
            state = {
                name: each for name, each in state.items() if not (name in cached or "cache" in str(name))
            }
        return [self._of(each) for each in (arguments, state, list(members or ()), list(items or ()))]

    def _our_object(self, value: Any) -> Any:
        if isinstance(value, Shared):
            return self._of(value._load())
        if isinstance(value, Pattern):
            return self._of(value.guard) if isinstance(value, Predicate) else str(value)
        if type(value).__name__ == "Aggregate":
            own = [] if value.kind else [value.start, value.add, value.merge, value.finish]
            return value.kind, self._of([value.of, *own]), self._code_in(value)
        return self._code_in(value)

    def _code_in(self, root: Any) -> str:
        """The user's functions within the runtime's objects, however those hold them."""
        found, seen, digests = [root], {id(root)}, dict[str, None]()
        for value in found:
            members: Iterable[Any] = ()
            if isinstance(value, functools.partial) and not self._owner.is_users_code(value.func):
                # An initial value, which the runtime copies.
                members = [value.func]
                digests[self._of([value.args, value.keywords])] = None
            elif isinstance(value, list | tuple | dict):
                members = value.values() if isinstance(value, dict) else value
            elif isinstance(value, FunctionType) and is_ours(value):
                members = enclosed_by(value).values()
            elif is_ours(type(value)):
                members = [*own_attributes(value).values(), *slots(value).values()]
            elif callable(value) and self._owner.is_users_code(value):
                digests[self._of(value)] = None
            found += [each for each in members if id(each) not in seen and type(each) not in _PLAIN]
            seen.update(map(id, members))
        return _digest(list(digests))

    # Code

    def _function(self, function: FunctionType) -> Any:
        if not self._owner.is_users_code(function):
            if is_ours(function):
                return self._code_in(function)
            enclosed = wrapped(function) or list(enclosed_by(function).values())
            return function.__name__, self._enclosed(self._of, enclosed, in_library=True)
        code = function.__code__
        if "<" in code.co_qualname:
            return self._body(function)
        noun = "method" if "." in code.co_qualname else "function"
        return self._as_part(f"the {noun} {code.co_qualname!r}", function, lambda: self._body(function))

    def _body(self, function: FunctionType) -> Any:
        code, namespace = function.__code__, function.__globals__
        if not self._in_class:
            self.functions.add(code)
        # What `__hash__` gives is worked out anew when a set or dict is unpickled.
        if code.co_name != "__hash__" and "hash" not in namespace and "hash" in globals_of(code):
            self._of(hash)
        outer = self._file, self._in_library, self._in_class
        self._file, self._in_library, self._in_class = SourceFile.named(code.co_filename), False, False
        self.first_folder = self.first_folder or _folder_of(code.co_filename)
        try:
            names = code.co_varnames[: code.co_argcount]
            defaults = dict(zip(reversed(names), reversed(function.__defaults__ or ()), strict=False))
            own = defaults | (function.__kwdefaults__ or {})
            return [
                self._file.text_of(code),
                [self._of(v) for name, v in own.items() if not self._is_written(f"{code.co_name}/{name}")],
                [self._of(v) for name, v in vars(function).items() if not self._is_written(f".{name}")],
                [
                    self._variable(n, v, namespace, code, within=code)
                    for n, v in enclosed_by(function).items()
                ],
                [
                    self._variable(n, namespace[n], namespace, code)
                    for n in globals_of(code)
                    if n in namespace
                ],
                self._imported(imports_in(code, namespace.get("__package__"))),
            ]
        finally:
            self._file, self._in_library, self._in_class = outer

    def _variable(
        self, name: str, value: Any, namespace: dict[str, Any], code: CodeType, within: CodeType | None = None
    ) -> str:
        if isinstance(value, ModuleType):
            return self._module(value, names_in(code), code)
        if name[:2] == "__" == name[-2:]:
            return name
        texts = self._file.assigned(name, within)
        is_code = _has_own_name(value)
        if (is_code or wrapped(value)) and not (texts or self._is_written(name)):
            return self._of(value)

        def used() -> list[str]:
            names = [node.id for each in texts for node in ast.walk(each) if isinstance(node, ast.Name)]
            return [self._variable(n, namespace[n], namespace, code) for n in names if n in namespace]

        def describe() -> Any:
            text = list(map(ast.unparse, texts))
            if self._is_written(name) or any(variables.is_passing(each, self._file) for each in texts):
                return text, used()
            if any(variables.takes_order_of_set(each, namespace) for each in texts):
                members = value.pattern if isinstance(value, re.Pattern) else value
                if isinstance(members, list | tuple | str):
                    return text, sorted(map(self._of, members))
            digest = self._of(value)
            return text, digest, used() if id(value) in self._resources else None

        identity = (name, id(value), id(namespace), within and within.co_qualname)
        return self._as_part(f"the value {name!r}", identity, describe)

    def _module(self, module: ModuleType, names: Iterable[str], code: CodeType | None = None) -> str:
        """Of the user's own, the members that are named."""
        namespace, path = vars(module), vars(module).get("__file__")
        is_package = path is None and "__path__" in namespace
        if module.__name__.partition(".")[0] in RUNTIME_PACKAGES or not (
            self._owner.is_users_file(path)
            if path
            else is_package and module.__name__ not in sys.stdlib_module_names
        ):
            return module.__name__
        names = list(namespace if "getattr" in names else dict.fromkeys(names))
        outer, self._file = self._file, SourceFile.named(path)
        try:
            members = [
                self._variable(name, value, namespace, code or _NO_CODE)
                for name in names
                if name in namespace
                and not self._is_written(f".{name}")
                and (not isinstance(value := namespace[name], ModuleType) or self._is_new_module(value, code))
            ]
        finally:
            self._file = outer
        return _digest(members)

    def _is_new_module(self, module: ModuleType, code: CodeType | None) -> bool:
        """Modules may import each other."""
        key = (id(module), code)
        return key not in self._named and self._named.setdefault(key, _Part("")) is not None

    def _imported(self, names: Iterable[str]) -> list[str]:
        """A function imports these when it runs, so only their text is sure to be known."""

        def describe(name: str, path: str) -> Any:
            file, package = (
                SourceFile.named(path),
                name if path.endswith("__init__.py") else name.rpartition(".")[0],
            )
            return ast.unparse(file.tree), self._imported(imports_in(file.code, package))

        return [
            self._as_part(f"the module {name!r}", path, functools.partial(describe, name, path))
            for name in names
            if (path := users_file_named(name))
        ]

    def _class(self, kind: type) -> Any:
        if not self._owner.is_users_class(kind):
            return kind.__name__

        def describe() -> Any:
            outer, self._file = self._file, SourceFile.named(self._owner.file_of(kind) or self._file.name)
            try:
                members = [self._member(kind, name, value) for name, value in self._members(kind)]
                return (
                    list(map(self._of, kind.__bases__)),
                    self._file.class_statements(kind.__name__),
                    members,
                )
            finally:
                self._file = outer

        return self._as_part(f"the class {kind.__name__!r}", kind, describe)

    def _members(self, kind: type) -> Iterator[tuple[str, Any]]:
        """Without what Python and libraries keep in a class, or generate for it."""
        if issubclass(kind, enum.Enum):
            yield from ((name, member.value) for name, member in kind.__members__.items())
        for name, value in sorted(vars(kind).items()):
            code = getattr((wrapped(value) or [value])[0], "__code__", None)
            is_written_here = code.co_filename == self._file.name if code else bool(self._file.assigned(name))
            is_special = name[0] == "_" and (name[1] == "_" or name[-1] == "_" or name == "_abc_impl")
            if (is_written_here or not is_special) and not isinstance(value, kind | enum.property):
                yield name, value

    def _member(self, kind: type, name: str, value: Any) -> Any:
        functions = [each for each in wrapped(value) or [value] if isinstance(each, FunctionType)]
        if functions:
            self.methods.update(each.__code__ for each in functions)
            outer, self._in_class = self._in_class, True
            try:
                return name, self._of(value)
            finally:
                self._in_class = outer

        def describe() -> Any:
            texts = self._file.assigned(name)
            is_variable = self._is_written(f".{name}") or any(
                variables.is_passing(t, self._file) for t in texts
            )
            return list(map(ast.unparse, texts)) if is_variable else self._of(value)

        return self._as_part(f"the attribute '{kind.__name__}.{name}'", (kind, name), describe)

    def _as_part(self, label: str, identity: object, describe: Callable[[], Any]) -> str:
        if identity not in self._named:
            outer = self._part, self._in_library
            self._part = self._named[identity] = _Part(label)
            self._in_library = False
            try:
                self._part.digest = _digest(describe())
            finally:
                self._part, self._in_library = outer
        self._part.uses[self._named[identity]] = None
        return label

    # Whose it is

    def _is_written(self, name: str) -> bool:
        if name not in self.written:
            self.names_read.add(name)
        return name in self.written

    def _was_passing(self, attribute: str, kind: type) -> bool:
        file = SourceFile.named(self._owner.file_of(kind))
        return any(variables.is_passing(each, file) for each in file.assigned(attribute))


_NO_CODE = compile("", "", "exec")


def _digest(description: Any) -> str:
    data = description if type(description) is bytes else repr(description).encode(errors="backslashreplace")
    return hashlib.blake2b(data, digest_size=12).hexdigest()


def _has_own_name(value: Any) -> bool:
    return isinstance(value, type) or (type(value) is FunctionType and "<" not in value.__code__.co_qualname)


def _rough_order(value: Any) -> str:
    """Enough to meet the functions in a set in the same order every time."""
    return "" if type(value) in _PLAIN else getattr(value, "__qualname__", "")


def _folder_of(path: str) -> str | None:
    return os.path.dirname(os.path.abspath(path)) if os.path.isfile(path) else None
