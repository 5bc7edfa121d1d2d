"""S-Net's XML records: a sequence of small documents, each one `record` element."""

from __future__ import annotations

import re
from collections.abc import Iterator
from numbers import Integral
from typing import Any, BinaryIO
from xml.parsers import expat
from xml.sax.saxutils import escape, quoteattr

from lpel.errors import InputError, OutputError
from lpel.io import xml_fields
from lpel.io.xml_fields import Field
from snet import Record
from snet.model.errors import brief

MAX_RECORD_BYTES = 256 << 20

_NAMESPACE = "snet-home.org"
_OPENING = f'<?xml version="1.0" ?><record xmlns="{_NAMESPACE}"'
TERMINATE = f'{_OPENING} type="terminate"/>\n'.encode()

_KEYS = {"field": "{}", "tag": "<{}>", "btag": "<#{}>"}
_TAG_KEY = re.compile(r"<(#?)(.+)>", re.DOTALL)
# Each record's parser copies what it is fed, including the records behind its own.
_CHUNK = 4096
# What expat says where the next document starts.
_NEXT_DOCUMENT = {
    expat.errors.codes[expat.errors.XML_ERROR_JUNK_AFTER_DOC_ELEMENT],
    expat.errors.codes[expat.errors.XML_ERROR_MISPLACED_XML_PI],
}


def read_records(stream: BinaryIO, name: str) -> Iterator[Record]:
    """Each record as soon as it has arrived, up to a `terminate` record or the end of the stream."""
    read = getattr(stream, "read1", stream.read)
    document = _Document(name, first_line=1, encoding=None)
    while data := read(_CHUNK):
        while data:
            try:
                data = document.feed(data)
            finally:  # A whole record is good, whatever follows it.
                yield from document.take()
            if document.terminates:
                return
            if data:
                document = document.successor()
    document.finish()


class _Document:
    """Parses one record. A declared encoding also holds for the records that follow."""

    def __init__(self, name: str, first_line: int, encoding: str | None) -> None:
        self.terminates = False
        self._name = name
        self._first_line = first_line
        self._encoding = encoding
        self._fed = bytearray()
        self._open: list[dict[str, str]] = []
        self._text: list[str] = []
        self._record: Record = {}
        self._finished: list[Record] = []
        self._parser: Any = None

    def feed(self, data: bytes) -> bytes:
        """Parse `data`, and return the part of the input that belongs to later documents."""
        self._fed += data
        if self._parser is None:
            if len(self._fed) < len(b"<?xml "):  # Too little to tell if it declares its own encoding.
                return b""
            self._parser, data = self._make_parser(), bytes(self._fed)
        if len(self._fed) > MAX_RECORD_BYTES:
            raise self._error(f"a record may have at most {MAX_RECORD_BYTES:,} bytes")
        try:
            self._parser.Parse(data)
        except expat.ExpatError as error:
            if error.code in _NEXT_DOCUMENT and not self._open:
                return bytes(self._fed[self._parser.ErrorByteIndex :])
            if not self.terminates:
                raise self._error(f"bad XML: {expat.ErrorString(error.code)}") from None
        except (LookupError, ValueError) as error:
            raise self._error(f"cannot read this encoding: {error}") from None
        return b""

    def take(self) -> list[Record]:
        finished, self._finished = self._finished, []
        return finished

    def successor(self) -> _Document:
        return _Document(self._name, self._line(), self._encoding)

    def finish(self) -> None:
        if self._open:
            raise self._error("the input ends inside a record")
        parser = self._parser or self._make_parser()
        try:
            parser.Parse(b"" if self._parser else self._fed, True)
        except expat.ExpatError as error:
            if expat.ErrorString(error.code) != expat.errors.XML_ERROR_NO_ELEMENTS or self._open:
                raise self._error(f"bad XML at the end: {expat.ErrorString(error.code)}") from None

    def _make_parser(self) -> Any:
        parser = expat.ParserCreate(None if self._fed.startswith(b"<?xml") else self._encoding)
        parser.buffer_text = True
        parser.XmlDeclHandler = self._on_declaration
        parser.StartDoctypeDeclHandler = self._on_doctype
        parser.StartElementHandler = self._on_start
        parser.EndElementHandler = self._on_end
        parser.CharacterDataHandler = self._text.append
        if hasattr(parser, "SetReparseDeferralEnabled"):  # It would hold back a live stream's last record.
            parser.SetReparseDeferralEnabled(False)
        return parser

    def _on_declaration(self, version: str, encoding: str | None, standalone: int) -> None:
        self._encoding = encoding

    def _on_doctype(self, *details: object) -> None:
        raise self._error("a DOCTYPE is not allowed: its entities could expand without limit or read files")

    def _on_start(self, element: str, attributes: dict[str, str]) -> None:
        self._require_no_text()
        allowed = (["record"], list(_KEYS), [])[len(self._open)]
        if element not in allowed:
            expected = " or ".join(f"<{name}>" for name in allowed) or "text"
            raise self._error(f"expected {expected}, but found <{element}>")
        for attribute, values in (
            ("xmlns", [_NAMESPACE]),
            ("type", ["data", "terminate"]),
            ("mode", ["textual", "binary"]),
        ):
            if attributes.get(attribute, values[0]) not in values:
                raise self._error(f"{attribute} is {' or '.join(values)}, not {brief(attributes[attribute])}")
        self._open.append(attributes)

    def _on_end(self, element: str) -> None:
        attributes = self._open.pop()
        if element != "record":
            self._add(element, self._open[0] | attributes)
            return
        self._require_no_text()
        if attributes.get("type") == "terminate":
            self.terminates = True
        else:
            self._finished.append(self._record)

    def _add(self, element: str, attributes: dict[str, str]) -> None:
        label, text = attributes.get("label", ""), "".join(self._text)
        self._text.clear()
        key = _KEYS[element].format(label)
        if not label or label.startswith(("<", "#")):
            raise self._error(f"a {element} needs a name as its label")
        if key in self._record:
            raise self._error(f"this record has the {element} {label!r} twice")
        field = Field(
            text, attributes.get("interface", xml_fields.C4SNET), attributes.get("mode") != "textual"
        )
        try:
            self._record[key] = xml_fields.decode(field) if element == "field" else int(text.strip() or 0)
        except (ValueError, RecursionError) as error:
            reason = error if element == "field" else "it should be an integer"
            raise self._error(f"cannot read {brief(text)} as the {element} {label!r}: {reason}") from None

    def _require_no_text(self) -> None:
        if len(self._open) < 2 and (text := "".join(self._text).strip()):
            raise self._error(f"the text {brief(text)} is outside any field or tag")
        self._text.clear()

    def _line(self) -> int:
        return self._first_line + (int(self._parser.CurrentLineNumber) - 1 if self._parser else 0)

    def _error(self, message: str) -> InputError:
        return InputError(f"{self._name}:{self._line()}: {message}")


def encode_records(records: list[Record]) -> bytes:
    return "".join(map(_encode, records)).encode()


def _encode(record: Record) -> str:
    elements: dict[str, list[str]] = {element: [] for element in _KEYS}
    modes = set()
    for key, value in record.items():
        try:
            if not isinstance(key, str) or xml_fields.NOT_XML.search(key):
                raise ValueError("XML cannot hold this label")
            if tag := _TAG_KEY.fullmatch(key):
                if not isinstance(value, Integral):
                    raise ValueError("a tag is an integer")
                element = "btag" if tag[1] else "tag"
                elements[element].append(f"<{element} label={quoteattr(tag[2])}>{int(value)}</{element}>")
                continue
            text, interface, binary = xml_fields.encode(value)
            modes.add("binary" if binary else "textual")
            if len(modes) > 1:
                raise ValueError("one record cannot hold both binary and textual fields")
        except (TypeError, ValueError) as error:
            raise OutputError(f"cannot write {key!r} as XML: {error}\nrecord: {brief(record)}") from None
        text = escape(text, {"\r": "&#13;"})
        elements["field"].append(
            f"<field label={quoteattr(key)} interface={quoteattr(interface)}>{text}</field>"
        )
    body = "".join(element for group in elements.values() for element in group)
    return f'{_OPENING} type="data" mode="{min(modes, default="textual")}">{body}</record>\n'
