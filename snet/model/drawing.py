"""Draws a net as it was written, as an SVG image that needs no script or other program."""

from __future__ import annotations

from html import escape
from typing import NamedTuple

from snet.model.keys import key_name
from snet.model.net import Branch, Feedback, Identity, Net, Parallel, Serial, Split, Star, Step, Tee
from snet.model.patterns import name_of

# In pixels.
_LETTER, _ROW, _GAP = 7.3, 26, 20
_MAX_LETTERS = 48
_END, _ROUTER, _STEP, _STATE = "#eeeeee", "#ffffff", "#dcebfa", "#fdebc8"


class _Figure(NamedTuple):
    """Records enter at the left of its top row, and leave at the right of it unless it is an end."""

    width: float
    height: float
    svg: str
    is_end: bool = False

    def at(self, x: float, y: float) -> str:
        return f'<g transform="translate({x:g} {y:g})">{self.svg}</g>'


def svg(net: Net) -> str:
    row = [_box("input", _END), _figure(net)]
    whole = _in_a_row(row if row[-1].is_end else [*row, _box("output", _END)])
    width, height = whole.width + _GAP, whole.height + _GAP
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width:g}" height="{height:g}" '
        f'viewBox="0 0 {width:g} {height:g}" font-family="monospace" font-size="12">'
        f'<rect width="100%" height="100%" rx="6" fill="white"/>{whole.at(_GAP / 2, _GAP / 2)}</svg>'
    )


def _figure(net: Net) -> _Figure:
    parts = list(map(_figure, net.parts))
    match net:
        case Identity():
            return _Figure(0, _ROW, "")
        case Step() if net.kind == "sink":
            return _box(net.name, _END)._replace(is_end=True)
        case Step():
            label = net.name if net.kind in ("box", net.name.partition(" ")[0]) else f"{net.kind} {net.name}"
            return _box(label, _STATE if net.has_state else _STEP)
        case Serial():
            return _in_a_row(parts)
        case Branch():
            ways = [
                _in_a_row([_box(way, _ROUTER), part]) for way, part in zip(("yes", "no"), parts, strict=True)
            ]
            return _side_by_side(f"{name_of(net.test)}?", ways)
        case Tee() | Parallel():
            return _side_by_side(net.name, parts)
        case Split():
            return _framed(f"for each {key_name(net.key)}", parts[0])
        case Star():
            return _framed(f"again until {', '.join(map(str, net.exits))}", parts[0])
        case Feedback():
            return _framed(f"again while {', '.join(map(str, net.again))}", parts[0])
    return _framed(net.name, parts[0])


def _text(label: str, x: float, y: float) -> tuple[str, float]:
    """With its width. This is the only way in for a user's words."""
    shown = "".join(letter if letter.isprintable() else " " for letter in label[:_MAX_LETTERS])
    shown += "…" * (len(label) > _MAX_LETTERS)
    return f'<text x="{x:g}" y="{y:g}" fill="#111">{escape(shown)}</text>', len(shown) * _LETTER


def _line(path: str) -> str:
    return f'<path d="{path}" fill="none" stroke="#666"/>'


def _box(label: str, colour: str) -> _Figure:
    text, width = _text(label, _GAP / 2, _ROW / 2 + 4)
    corner = _ROW / 2 if colour in (_END, _ROUTER) else 3
    shape = f'<rect width="{width + _GAP:g}" height="{_ROW}" rx="{corner:g}" fill="{colour}" stroke="#666"/>'
    return _Figure(width + _GAP, _ROW, shape + text)


def _in_a_row(figures: list[_Figure]) -> _Figure:
    drawn, x = figures[0].svg, figures[0].width
    for figure in figures[1:]:
        drawn += _line(f"M{x:g} {_ROW / 2:g}h{_GAP}") + figure.at(x + _GAP, 0)
        x += _GAP + figure.width
    return _Figure(x, max(figure.height for figure in figures), drawn, figures[-1].is_end)


def _side_by_side(label: str, figures: list[_Figure]) -> _Figure:
    width, drawn, y = max(figure.width for figure in figures) + 2 * _GAP, "", 0.0
    for figure in figures:
        drawn += _line(f"M0 {_ROW / 2:g}v{y:g}h{_GAP}") + figure.at(_GAP, y)
        if not figure.is_end:
            drawn += _line(f"M{_GAP + figure.width:g} {y + _ROW / 2:g}H{width:g}v{-y:g}")
        y += figure.height + _GAP / 2
    ways = _Figure(width, y - _GAP / 2, drawn, all(figure.is_end for figure in figures))
    return _in_a_row([_box(label, _ROUTER), ways])


def _framed(label: str, figure: _Figure) -> _Figure:
    text, text_width = _text(label, _GAP / 2, figure.height + 16)
    width, height = max(figure.width, text_width) + _GAP, figure.height + _ROW
    frame = (
        f'<rect y="-3" width="{width:g}" height="{height:g}" fill="none" stroke="#999" stroke-dasharray="4"/>'
    )
    drawn = frame + text + _line(f"M0 {_ROW / 2:g}h{_GAP / 2:g}") + figure.at(_GAP / 2, 0)
    if not figure.is_end:
        drawn += _line(f"M{_GAP / 2 + figure.width:g} {_ROW / 2:g}H{width:g}")
    return _Figure(width, height, drawn, figure.is_end)
