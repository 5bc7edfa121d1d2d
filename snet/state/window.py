"""Windows: aggregates over a stretch of each key's records."""

from __future__ import annotations

from collections.abc import Sequence

from snet.model.errors import ProgramError
from snet.model.keys import keyed_name
from snet.model.net import Key, Net, checked_key
from snet.model.units import Duration
from snet.state.aggregates import Aggregate, collect, require_options
from snet.state.calendar_windows import CalendarWindow
from snet.state.count_window import CountWindow
from snet.state.fixed_windows import FixedWindow
from snet.state.provisional_windows import ProvisionalCalendarWindow, ProvisionalWindow
from snet.state.sessions import SessionWindow
from snet.state.shapes import Counted, Fixed, Session, Shape, tumbling
from snet.state.timed import Late, Timing
from snet.state.times import Time


def window(
    shape: Shape | Duration,
    /,
    key: Key | None = None,
    *,
    time: Time | None = None,
    time_unit: str | None = None,
    lateness: Duration | None = None,
    late: Late | None = None,
    emit_every: Duration | None = None,
    update_for: Duration | None = None,
    idle: Duration | None = None,
    max_jump: Duration | None = None,
    sources: Sequence[str] | None = None,
    name: str | None = None,
    **aggregates: Aggregate,
) -> Net:
    """Emit a record for each key and window: the key, `start`, `end` and the aggregates.

    A window that a stop brings out before its time also has `"partial": True`.

    With `emit_every` or `update_for`, a tumbling or sliding window may come out several times, and each
    result replaces the one before. Every result then has the label `final`, which is True in a window's last
    result, unless a stop has brought that out. A later step with state must stand behind `snet.finals`.

    :param shape: `snet.tumbling`, `sliding`, `session` or `counted`. A duration alone means tumbling.
    :param key: A label, a tuple of labels or a function of the record. Without it all records share windows.
    :param time: A label, a function of the record, or `snet.ARRIVAL`.
    :param time_unit: What numeric times count: "s", "ms", "us" or "ns". Without it they count seconds, and
        1e11 or more is refused. Numeric durations are always seconds.
    :param lateness: How long after its end a window waits for records that are out of order. By default an
        input that ends may be in any order, and a live one gets a tenth of the size or gap, from 1 s to 10 s.
        `math.inf` waits for the end of the input.
    :param late: What becomes of a record whose window has closed. By default, and with "raise", it is a bad
        record, which goes to `errors=` or fails the job. "count" leaves it out, and "emit" passes it on with
        `"late": True`. With any of the three, `lateness` is 0 unless it is given.
    :param emit_every: Also emit the totals so far of the windows that have changed, this long by the wall
        clock after the first change. Nothing is emitted while nothing changes.
    :param update_for: Keep a window for this much event time after it has closed. A late record then updates
        it, and it comes out again: at once, or with `emit_every` at the next such moment. When this time is
        up, the final result comes out, and `late` applies to any further record.
    :param idle: Once a live input has been silent this long, time runs on by the wall clock, far enough to
        close what is open. By default only records move time on.
    :param max_jump: A time that is further than this from the one before it counts only when the next record
        bears it out. The default is 0, or with `late` two sizes or gaps. `math.inf` trusts every time.
    :param sources: The merged sources to wait for, if only some reach this step.
    :param name: The step's name in reports, errors and checkpoints.
    :param aggregates: Such as `n=snet.count()`. Without any, the window's records are listed under `records`.
    """
    timing = Timing(time, time_unit, lateness, late, idle, max_jump, sources)
    require_options(
        "snet.window", key=key, name=name, emit_every=emit_every, update_for=update_for, **vars(timing)
    )
    shape = shape if isinstance(shape, Fixed | Session | Counted) else tumbling(shape)
    key = None if key is None else checked_key(key)
    name = name or keyed_name(shape.name, key)
    aggregates = aggregates or {"records": collect()}
    is_provisional = emit_every is not None or update_for is not None
    if isinstance(shape, Fixed):
        has_calendar = shape.zone or shape.months
        if is_provisional:
            kind = ProvisionalCalendarWindow if has_calendar else ProvisionalWindow
            return kind(shape, key, aggregates, name, timing, emit_every=emit_every, update_for=update_for)
        return (CalendarWindow if has_calendar else FixedWindow)(shape, key, aggregates, name, timing)
    if is_provisional:
        raise ProgramError(
            f"window {name!r} has no fixed bounds by which one result could replace another, so it takes no "
            "emit_every= or update_for=. Use a tumbling or sliding window, or snet.fold."
        )
    if isinstance(shape, Session):
        return SessionWindow(shape, key, aggregates, name, timing)
    if time is not None or lateness:
        raise ProgramError(f"window {name!r} counts records as they come, so it takes no time= or lateness=")
    return CountWindow(shape, key, aggregates, name)
