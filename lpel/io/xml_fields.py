"""The text of a field in S-Net's XML records, and the Python value that it stands for."""

from __future__ import annotations

import json
import re
from numbers import Integral, Real
from typing import Any, NamedTuple

C4SNET = "C4SNet"
# Not one of the original interfaces. It carries the values for which C has no type.
JSON = "JSON"

NOT_XML = re.compile("[^\t\n\r\x20-\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]")
_TYPED = re.compile(r"\s*\(([a-z ]+)(?:\[([0-9]{1,18})\])?\)(.*)", re.DOTALL)
_CHARACTERS = ("char", "unsigned char")
_NUMBERS: dict[str, type] = {
    **{sign + size: int for sign in ("", "unsigned ") for size in ("short", "int", "long")},
    **dict.fromkeys(("float", "double", "long double"), float),
}


class Field(NamedTuple):
    text: str
    interface: str = C4SNET
    binary: bool = False


class _Spelt:
    """A value that remembers its field, where writing it afresh would give another."""

    field: Field


class _Int(_Spelt, int):
    pass


class _Float(_Spelt, float):
    pass


class _Text(_Spelt, str):
    pass


class _List(_Spelt, list[Any]):
    pass


_SPELT: dict[type, Any] = {int: _Int, float: _Float, str: _Text, list: _List}


def decode(field: Field) -> Any:
    """Raises ValueError if the text is not what its interface promises."""
    # Many files leave the mode at its default, binary, and yet hold text, which base64 cannot resemble.
    if field.interface == JSON or (field.interface == C4SNET and _TYPED.match(field.text)):
        field = field._replace(binary=False)
    value = _value_of(field)
    if field.interface == JSON or encode(value) == field:
        return value
    spelt = _SPELT[type(value)](value)
    spelt.field = field
    return spelt


def encode(value: Any) -> Field:
    """Raises TypeError or ValueError for a value that neither C nor JSON can hold."""
    # A box may have changed a list in place. Its text is compared because NaN equals nothing.
    if isinstance(value, _Spelt) and (
        type(value) is not _List or repr(value) == repr(_value_of(value.field))
    ):
        return value.field
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, str) and not NOT_XML.search(value):
        return Field(f"(char){value}" if len(value) == 1 else f"(char[{len(value)}]){','.join(value)}")
    several = isinstance(value, list | tuple)
    numbers = value if several else [value]
    ctype = _ctype_of(numbers)
    if ctype is None:
        return Field(json.dumps(value, default=_as_list), JSON)
    text = ",".join(map(repr, map(_NUMBERS[ctype], numbers)))
    return Field(f"({ctype}[{len(numbers)}]){text}" if several else f"({ctype}){text}")


def _value_of(field: Field) -> Any:
    if field.interface == JSON:
        return json.loads(field.text)
    if field.interface != C4SNET or field.binary:
        return field.text
    typed = _TYPED.match(field.text)
    if typed is None:
        raise ValueError("it should be (ctype)value or (ctype[count])value,value")
    ctype, count, text = typed.groups()
    size = int(count or 1)
    if ctype in _CHARACTERS:
        end = max(2 * size - 1, 0)
        if len(text) < end or text[1:end:2].strip(",") or text[end:].strip():
            raise ValueError(f"it should have {size} characters with commas between them")
        return text[:end:2]
    if ctype not in _NUMBERS:
        raise ValueError(f"{ctype!r} is not one of {', '.join([*_CHARACTERS, *_NUMBERS])}")
    numbers = list(map(_NUMBERS[ctype], text.split(","))) if text.strip() else []
    if len(numbers) != size:
        raise ValueError(f"it should have {size} values, but has {len(numbers)}")
    return numbers if count else numbers[0]


def _ctype_of(numbers: Any) -> str | None:
    kinds = set(map(type, numbers))
    if bool in kinds or not all(issubclass(kind, Real) for kind in kinds):
        return None
    if not all(issubclass(kind, Integral) for kind in kinds):
        return "double"
    least, most = min(numbers, default=0), max(numbers, default=0)
    for ctype, bits in (("int", 31), ("long", 63)):
        if -(1 << bits) <= least and most < 1 << bits:
            return ctype
    return None


def _as_list(value: Any) -> Any:
    if not hasattr(value, "tolist"):
        raise TypeError(f"a {type(value).__name__} has no form in C or JSON")
    return value.tolist()
