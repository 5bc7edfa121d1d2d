"""Takes each result of a job with several sinks to its own."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping
from itertools import permutations

from msgspec import Struct

from lpel.errors import OutputError
from lpel.io.sink import Sink, SinkLike, as_sink
from lpel.wire.payloads import as_bytes, pack, unpack
from lpel.wire.program import Encoder
from lpel.wire.shared_buffer import Payload
from snet import Record
from snet.model.errors import brief

# One sink, or one for each name that `snet.to` is given.
Sinks = SinkLike | Mapping[str, SinkLike]

# A job's outputs have the roles "errors", and either "sink" or this with each name. Checkpoints hold them.
_NAMED = "sink-"


def sinks_by_role(given: Sinks | None, names: tuple[str, ...]) -> dict[str, Sink]:
    """`names` are those that the net sends to. Raises unless `given` has just those."""
    if given is None:
        return {}
    if not isinstance(given, Mapping):
        sink = as_sink(given)
        if names and not sink.takes_any_name:
            example = ", ".join(f"{name!r}: ..." for name in names)
            raise OutputError(f"the net uses snet.to, so it needs a dict of sinks: {{{example}}}")
        return {"sink": sink}
    require_names(given, names)
    return {_NAMED + name: as_sink(given[name]) for name in names}


def require_names(given: Iterable[object], names: tuple[str, ...]) -> None:
    if not names:
        raise OutputError("the sinks have names, but the net has no snet.to(name). Add it, or give one sink.")
    given = list(given)
    if missing := [name for name in names if name not in given]:
        others = ", ".join(map(brief, given)) or "none"
        raise OutputError(f"the net sends to {missing[0]!r}, but no sink has that name (given: {others})")
    if spare := [name for name in given if name not in names]:
        used = ", ".join(map(repr, names))
        raise OutputError(f"nothing can reach the sink {brief(spare[0])}: the net sends only to {used}")


def is_named(role: str) -> bool:
    return role.startswith(_NAMED)


def title_of(role: str) -> str:
    if is_named(role):
        return f"the sink {role.removeprefix(_NAMED)!r}"
    return "the sink for errors" if role == "errors" else "the sink without a name"


def require_apart(outputs: Mapping[str, Sink]) -> None:
    """Two that wrote one file would each replace the other's work."""
    if len(outputs) < 2:
        return
    from lpel.io.file_sink import FileSink  # A job without files starts sooner without it.

    has_names = any(map(is_named, outputs))
    for (role, one), (other_role, other) in permutations(outputs.items(), 2):
        both = f"{title_of(role)} and {title_of(other_role)}"
        if isinstance(one, FileSink) and isinstance(other, FileSink):
            place, other_place = one.place, other.place
            if place and place == other_place and (has_names or os.path.isabs(place)):
                raise OutputError(f"{both} both write {place}. Give each a file of its own.")
            if place and other_place and other_place.startswith(place + os.sep):
                raise OutputError(f"{both} overlap: {other_place} is inside {place}")
        elif one is other and has_names:
            raise OutputError(
                f"{both} are one object, which would be opened twice. "
                "Make two, or use the same name in each snet.to."
            )


def in_closing_order(outputs: list[Sink]) -> list[Sink]:
    """Files get their names last, and of those the ones that need nothing else, so that an output which
    fails to close leaves none of them."""
    if len(outputs) < 2:
        return outputs
    from lpel.io.file_sink import FileSink

    files = sorted(
        (each for each in outputs if isinstance(each, FileSink)), key=lambda file: file.awaits_name
    )
    for file in files:
        if file.awaits_name:
            file.check()
    return [*(each for each in outputs if not isinstance(each, FileSink)), *files]


def encoder_of(sinks: Mapping[str, Sink]) -> Encoder | None:
    """What the cores run on the results, for what `sinks_by_role` gave."""
    if not any(map(is_named, sinks)):
        return sinks["sink"].encoder if sinks else None
    return _RoutingEncoder({role.removeprefix(_NAMED): sink.encoder for role, sink in sinks.items()})


def shares_in(payload: Payload) -> Iterator[tuple[str, bytes | list[Record]]]:
    """The role of each sink with a share in a delivery, and its bytes or, without an encoder, records."""
    return ((_NAMED + name, share) for name, share in unpack(payload).items())


class _RoutingEncoder(Struct):
    encoders: dict[str, Encoder | None]

    def __call__(self, addressed: list[Record]) -> Payload:
        by_name: dict[str, list[Record]] = {name: [] for name in self.encoders}
        for each in addressed:
            for name in each:
                by_name[name].append(each[name])
        shares: dict[str, bytes | list[Record]] = {}
        unencoded: list[Record] = []
        for name, records in by_name.items():
            if records and (encoder := self.encoders[name]):
                shares[name] = as_bytes(encoder(records))
            elif records:
                shares[name] = records
                unencoded += records
        return pack(shares, unencoded, "the net")
