"""Sinks: anything that takes records."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lpel.errors import OutputError
from lpel.io.source import Source
from lpel.wire.payloads import unpack
from snet import Record
from snet.columns.rows import Rows, table_of
from snet.model.errors import brief

if TYPE_CHECKING:
    from lpel.wire.program import Encoder
    from snet.columns.table import Table

# What checkpoints hold for a sink that resumes by writing records again.
REPEATS = {"idempotent": True}


class TableEncoder:
    """An encoder that can also take records as columns."""

    def __call__(self, records: list[Record]) -> bytes:
        raise NotImplementedError

    def encode_table(self, table: Table) -> bytes:
        """Bytes that have the same effect on the sink as those of the table's records."""
        return self(table.records())

    def encode_rows(self, slices: Iterable[Rows], without: tuple[str, ...] = ()) -> bytes:
        """The same for one or more slices with the same labels, `without` some of those.

        Each slice is best used before the next is made.
        """
        return self.encode_table(table_of(rows.without(without) for rows in slices))


class Sink:
    """Subclass this and write `write`, or pass a function of one record.

    A sink runs in the process that submitted the job. All its methods from `open` on are called on one
    thread, one at a time. Any of them may be `async def`, and so may the function.
    """

    # If set, this runs on the cores and `take` gets its bytes.
    encoder: Encoder | None = None
    # Whether the job has a sink for errors, and so takes what `take_refused` gives. Set before `open`.
    may_refuse = False
    #: Whether writing a record again does no harm. It then works with checkpoints: see `lpel.idempotent`.
    idempotent = False
    # Whether it alone will do for a net that uses `snet.to`.
    takes_any_name = False
    # Whether it is a `FolderSink`, whose files the cores write.
    has_errands = False
    # The sink that takes its place in a job with checkpoints, if its file cannot grow.
    with_checkpoints: Sink | None = None

    def expect(self, source: Source) -> None:
        """Called with the job's source before `check`, and before `encoder` goes to the cores."""

    def check(self) -> None:
        """Raise if `open` would. Called before anything is started."""

    def open(self) -> None:
        """Called before the job starts."""

    def write(self, records: list[Record]) -> None:
        raise NotImplementedError

    def on_idle(self) -> None:
        """Called when no more results are waiting, so that a sink which gathers them can write them out."""

    def take_refused(self) -> list[Record]:
        """Dead letters for the records that could not be written, since the last call. See `may_refuse`."""
        return []

    def flush(self) -> None:
        """Return when all that was written is safe. Called before a broker is told to forget its input."""

    def close(self) -> None:
        """Called when the job has finished and every record has been written."""

    def abort(self) -> None:
        """Called instead of `close` if the job fails or is cancelled."""

    def warnings(self) -> list[str]:
        """What the job's report should say about the output. To say something at once, call `lpel.warn`."""
        return []

    # To work with checkpoints, a sink that is not idempotent writes the next three too.

    def save(self) -> Any:
        """Make all that was written durable, and return plain data that says how far that is."""
        raise NotImplementedError

    def resume(self, saved: Any) -> None:
        """Called instead of `open`: undo what was written after `save` gave this, even if `close` has run."""
        raise NotImplementedError

    def suspend(self) -> None:
        """Called instead of `abort` when a later run may resume."""

    def use_folder(self, folder: Path) -> None:
        """Called before anything else, with a place among the checkpoints that it may make and fill."""

    def checkpointed(self, saved: Any) -> None:
        """Called once the checkpoint that holds `saved` is on disk, so that output may be made final."""

    def show(self) -> None:
        """Make the output so far usable, and stay resumable: a live job with checkpoints was stopped."""

    @property
    def can_resume(self) -> bool:
        return self.idempotent or type(self).save is not Sink.save

    @property
    def resumes_by_repeating(self) -> bool:
        return self.idempotent and type(self).save is Sink.save

    @property
    def is_provisional(self) -> bool:
        """Whether `abort` takes back what was written."""
        return self.can_resume and not self.resumes_by_repeating

    @property
    def can_start_over(self) -> bool:
        """Whether nothing shows before `close`, and it can be opened again after `abort`."""
        return False

    def take(self, payload: bytes) -> None:
        self.write(unpack(payload))


class FunctionSink(Sink):
    def __init__(self, function: Callable[[Record], object]) -> None:
        self.function = function

    def write(self, records: list[Record]) -> None:
        for record in records:
            self.function(record)


SinkLike = Sink | Callable[[Record], object]


def as_sink(given: SinkLike) -> Sink:
    if isinstance(given, Sink):
        return given
    if callable(given):
        return FunctionSink(given)
    is_path = isinstance(given, str) or hasattr(given, "__fspath__")
    advice = f" To write a file, pass lpel.write({str(given)!r})." if is_path else ""
    raise OutputError(f"a sink is an lpel.Sink or a function of one record, not {brief(given)}.{advice}")
