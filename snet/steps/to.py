"""Addresses records to a named sink, and finds which sinks a net has."""

from __future__ import annotations

import re

from snet.engine.codegen import Code
from snet.model.errors import ProgramError, brief
from snet.model.net import Branch, Feedback, Identity, Net, Serial, Star, Step, _not_a_net


class To(Step):
    """Nothing follows it, so a record can carry its address to the exit as `{name: record}`."""

    kind = "sink"
    is_router = True

    def __init__(self, name: str) -> None:
        self.name = name

    def write(self, code: Code) -> None:
        code.add(f"r = {{{code.bind(self.name)}: r}}")

    def __repr__(self) -> str:
        return f"to({self.name!r})"


def to(name: str) -> Net:
    """Send records to the sink of this name, in the dict of sinks that the job is given.

    If a net has any `to`, every way through it must end in one. Several may have the same name. A loop
    over the results of such a net gets each as ``{name: record}``.

    :param name: Up to 60 letters, digits, underscores, dots and hyphens.
    """
    if not is_name(name):
        raise ProgramError(
            f"snet.to needs the name of a sink, such as 'alerts', not {brief(name)}. A name has up to 60 "
            "letters, digits, underscores, dots and hyphens; the sink itself is given to the job."
        )
    return To(str.__str__(name))


def is_name(name: object) -> bool:
    """It must also do in `--output NAME=PATH`, and for a folder among the checkpoints."""
    return isinstance(name, str) and re.fullmatch(r"\w[\w.-]{0,59}", name) is not None


def sink_names(net: Net) -> tuple[str, ...]:
    """Those that `net` sends to, in order. If there are any, raises unless every record ends at one."""
    if not isinstance(net, Net):
        raise _not_a_net(net)
    names, loose_end = _ends(net)
    if names and loose_end:
        raise ProgramError(
            f"the records that {loose_end} have no sink, while others go to {names[0]!r}. "
            "End every branch with snet.to(name), or keep only the records that are wanted with snet.where."
        )
    return tuple(dict.fromkeys(names))


def _ends(net: Net) -> tuple[list[str], str | None]:
    """The names that it sends to, and words for some records that leave it without one."""
    if isinstance(net, To):
        return [net.name], None
    if isinstance(net, Step):
        return [], f"leave {net.title}"
    parts = net.parts
    if isinstance(net, Serial):
        parts = tuple(part for part in parts if not isinstance(part, Identity)) or parts
    ends = [_ends(part) for part in parts]
    names = [name for found, _ in ends for name in found]
    if names and isinstance(net, Star | Feedback):
        raise ProgramError(
            f"snet.to({names[0]!r}) cannot stand inside a {net.name}, whose records go round again. "
            "Put it after the loop."
        )
    if isinstance(net, Serial):
        for (found, _), following in zip(ends, parts[1:], strict=False):
            if found:
                raise ProgramError(
                    f"{following._first_step()} comes after snet.to({found[0]!r}), which must be last. "
                    "Give each sink a branch of its own, with snet.tee or snet.branch."
                )
        return ends[-1]
    if isinstance(net, Branch) and isinstance(parts[1], Identity):
        return names, f"fail the test of the branch to {parts[0]._first_step()}"
    return names, next((loose_end for _, loose_end in ends if loose_end), None)
