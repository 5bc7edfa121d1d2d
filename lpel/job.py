"""A running job, as its client sees it."""

from __future__ import annotations

import contextlib
import queue
import sys
import threading
from collections.abc import Callable, Iterator
from itertools import chain

from lpel.errors import Cancelled, Error, InstanceError
from lpel.feeder import Feeder
from lpel.io.sink import Sink
from lpel.recorder import Recorder
from lpel.report import Report, Status
from lpel.submission import Submission
from lpel.wire import messages as m
from lpel.wire.parcels import unpack
from snet import Record


class Job:
    """Iterate over a job for its results, unless it has a sink."""

    def __init__(
        self, submission: Submission, submit: m.Submit, send: Callable[[m.Message], None], hold: float
    ) -> None:
        self.name = submit.name
        self.has_sink = submission.sink is not None
        self.was_awaited = False
        self._id = submit.job
        self._send = send
        self._recorder = submission.recorder
        # None follows the last parcel.
        self._parcels: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        self._records: Iterator[Record] = iter(())
        self._reader: threading.Thread | None = None
        self._error: BaseException | None = None
        self._report: Report | None = None
        self._reported = threading.Condition()
        self._is_over = False
        self._ended = threading.Event()
        with contextlib.ExitStack() as undo:
            reader = submission.source.open()
            undo.callback(reader.close)
            for output in (self._recorder, submission.sink):
                if output is not None:
                    output.open()
                    undo.callback(output.abort)
            undo.pop_all()
        self._feeder = Feeder(
            self._id,
            reader,
            entry=submission.plan.graph.entry,
            live=submission.source.live,
            pace=submit.pace,
            hold=hold,
            send=send,
            fail=self._fail,
        )
        self._feeder.start()
        if submission.sink is not None:
            threading.Thread(
                target=self._write, args=(submission.sink,), name="lpel-sink", daemon=True
            ).start()

    def __iter__(self) -> Iterator[Record]:
        """The results, in order. A second loop goes on where the first stopped."""
        if self.has_sink:
            raise Error(f"the results of the job {self.name!r} go to its sink; use wait()")
        self._reader = threading.current_thread()
        return chain.from_iterable(self._batches())

    def wait(self, timeout: float | None = None) -> Report:
        """The final report, once the job has finished. Raises what made it fail, or `Cancelled`."""
        has_reader = self._reader not in (None, threading.current_thread())
        if not (self.has_sink or has_reader or self._is_over):
            raise Error(
                f"nothing takes the results of the job {self.name!r}, so it might never finish. "
                "Loop over the job, or give it a sink."
            )
        if not self._ended.wait(timeout):
            raise TimeoutError(f"the job {self.name!r} is still running after {timeout} s")
        self.was_awaited = True
        if self._error:
            raise self._error
        return self.report()

    def cancel(self) -> None:
        """Stop now, discarding unfinished records and output files. Harmless once it has ended."""
        self._fail(Cancelled(f"the job {self.name!r} was cancelled"))

    def status(self) -> Status:
        if self._error:
            return "cancelled" if isinstance(self._error, Cancelled) else "failed"
        return "finished" if self._ended.is_set() else "running"

    def report(self, *, timeline: bool = True) -> Report:
        """The figures so far, or the final ones. Without `timeline`, a running job gives its last row."""
        with self._reported:
            if not self._is_over:
                self._report = None
                self._send(m.Ask(self._id, timeline))
                self._reported.wait_for(lambda: self._is_over or (self._report and not self._error))
            if self._report is None:
                raise InstanceError(f"the job {self.name!r} has no report, because its instance is gone")
            if self._error:
                self._report.status = self.status()
            return self._report

    def __repr__(self) -> str:
        return f"<Job {self.name!r}, {self.status()}>"

    def _receive(self, message: m.ToClient) -> None:
        match message:
            case m.Credit():
                self._feeder.grant(message)
            case m.Deliver(parcel=parcel):
                self._parcels.put(parcel)
            case m.Printed(text=text):
                sys.stderr.write(text)
            case m.Costs() if self._recorder:
                self._attempt(self._recorder.add, message)
            case m.Reported(report=sealed, error=error, is_final=True):
                self._conclude(sealed.open(), error.open() if error else None)
            case m.Reported(report=sealed):
                with self._reported:
                    self._report = sealed.open()
                    self._reported.notify_all()

    def _conclude(self, report: Report | None, error: BaseException | None) -> None:
        """The instance is done with this job."""
        with self._reported:
            if self._is_over:
                return
            self._error = self._error or error
            self._feeder.stop()
            if self._recorder:
                self._settle(self._recorder)
            self._report, self._is_over = report, True
            self._reported.notify_all()
        self._parcels.put(None)
        if not self.has_sink:
            self._ended.set()

    def _fail(self, error: BaseException) -> None:
        if self._error is None and not self._ended.is_set():
            self._error = error
            self._feeder.stop()
            self._send(m.Cancel(self._id))
            self._parcels.put(None)

    def _attempt(self, action: Callable[..., None], *arguments: object) -> None:
        try:
            action(*arguments)
        except BaseException as error:
            self._fail(error)

    def _settle(self, output: Sink | Recorder) -> None:
        if self._error is None:
            self._attempt(output.close)
        if self._error is not None:
            self._attempt(output.abort)

    def _taken(self) -> Iterator[bytes]:
        while not isinstance(self._error, Cancelled) and (parcel := self._parcels.get()) is not None:
            self._send(m.Acknowledge(self._id))
            yield parcel
        self._parcels.put(None)

    def _batches(self) -> Iterator[Iterator[Record]]:
        yield self._records
        for parcel in self._taken():
            self._records = iter(unpack(parcel))
            yield self._records
        if self._error:
            raise self._error
        self._ended.wait()

    def _write(self, sink: Sink) -> None:
        try:
            for parcel in self._taken():
                sink.take(parcel)
        except BaseException as error:
            self._fail(error)
        self._settle(sink)
        self._ended.set()
