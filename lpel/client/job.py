"""A running job, as its client sees it."""

from __future__ import annotations

import contextlib
import queue
import sys
import threading
import time
from collections.abc import Generator, Iterator
from contextvars import Context
from functools import partial
from itertools import chain
from signal import Signals
from typing import TYPE_CHECKING, Any, Self

from hwmodel import Chip
from lpel.client.bell import Bell
from lpel.client.carrying import Carrier
from lpel.client.errands import JobErrands
from lpel.client.feeder import Feeder
from lpel.client.lease import Tenant, can_hold_lease
from lpel.client.outputs import WAKE
from lpel.client.pacer import Owed
from lpel.client.splitting import use_splits
from lpel.client.submission import Submission
from lpel.client.threads import AttendedEvent, CallThread, is_on_top_of
from lpel.client.warnings import Warnings
from lpel.errors import Cancelled, Error, InstanceError, explained
from lpel.report import Report, Status
from lpel.wire import messages as m
from lpel.wire.link import Link
from lpel.wire.logs import replay
from lpel.wire.payloads import unpack
from lpel.wire.shared_buffer import free_kept_files
from snet import Record
from snet.model.warning import listener

if TYPE_CHECKING:
    import pyarrow as pa

# None follows the last message.
Inbox = queue.SimpleQueue[m.ToClient | None]
# Tells a caller who loops over the results that its thread is needed.
_CALL_WAITS = m.ToClient(0)
# Is given to a reader who must not wait.
_NOTHING_YET = m.ToClient(0)


def show_id(job: int) -> str:
    return f"{job:012x}"


def may_hold_job_locks() -> bool:
    """Whether a signal handler or finaliser has interrupted this thread where it takes a job's locks."""
    return is_on_top_of(Job._taken, Job.report)


class Job:
    """A net that is running on a source. Iterate over it for its results, unless it has a sink.

    In a coroutine, use ``async for`` and ``await job``, which is `wait` without blocking the event loop.
    Cancelling either loses no result, and leaves the job running.
    """

    # As a source it gives each record as it comes, though it has Arrow's interface.
    _gives_records = True

    def __init__(self, submission: Submission, submit: m.Submit, chip: Chip, link: Link) -> None:
        self.id = show_id(submit.job)
        self.name = submit.name
        self.has_sink = bool(submission.sinks)
        self.was_awaited = False
        self._id = submit.job
        self._send = link.send
        self._is_listed = link.is_shared
        # This process's CPU time when the job began. Inline, its cores count that until the job is over.
        self._cpu_since = time.process_time() - submission.cpu_gone if link.is_remote else None
        self._outputs = submission.outputs
        self._skipped = submission.skipped
        self._sampling = submission.sampling
        # Stopping is how a live source ends. Any other would have had more to give.
        self._is_live = submission.source.live
        self._for_reader, self._for_writer = Inbox(), Inbox()
        self._results = self._for_writer if self.has_sink else self._for_reader
        self._records: Iterator[Record] = iter(())
        self._reader: threading.Thread | None = None
        self._reading_task: object = None
        self._loop_thread = submission.source.loop_thread
        self._bell = Bell()
        # For the types of its columns, until the last result has been taken.
        self._source = None if self.has_sink else submission.source
        self._exported: pa.Table | None = None
        self._error: BaseException | None = None
        # A signal handler may cancel the job while its thread holds this.
        self._failing = threading.RLock()
        # Its outputs are being closed, so it is too late to discard them.
        self._is_finishing = False
        self.stopped_by: Signals | None = None
        self._report: Report | None = None
        self._asking = threading.Lock()
        self._reported = threading.Condition()
        self._owed, self._owing, self._has_pages = Owed(), threading.Lock(), False
        self._is_over = False
        self._errands = JobErrands(self._id, chip.cores, self._send, lambda: self._for_writer.put(WAKE))
        self._outputs.use_errands(self._errands)
        self._tenant = Tenant(self._id, link)
        self._wants_progress = submit.wants_progress
        self._warnings = Warnings(lambda: self.report(timeline=False), is_held=submission.is_trial)
        context = Context()
        context.run(listener.set, self._warnings.add)
        # A source or sink that works only on the caller's thread runs there, while the caller waits for us.
        self._caller = CallThread(context, nudge=self._nudge_reader)
        self._carrier = Carrier(context, self._send, self._fail)
        self._ended = AttendedEvent(self._caller)
        with contextlib.ExitStack() as undo:
            reading = self._caller if submission.source_is_tied else CallThread(context, "lpel-source")
            undo.callback(reading.close)
            reader = reading.call(submission.open_reader)
            undo.callback(reading.call, reader.close)
            use_splits(reader, submission, link)
            self._sender = submission.sender(submit, reader, chip, self._send_input)
            self._sender.tenant = self._tenant if can_hold_lease(submission, submit, chip, link) else None
            self._feeder = Feeder(
                self._sender, reading, context, live=self._is_live, skip=submission.to_skip, fail=self._fail
            )
            writer = CallThread(context, "lpel-sink")
            self._writing = self._caller if submission.sink_is_tied else writer
            undo.callback(writer.close)
            # For a Ctrl-C in a slow `open`.
            undo.callback(writer.submit, self._outputs.abandon)
            self._writing.call(self._outputs.open)
            undo.pop_all()
        writer.submit(self._write)
        writer.close()

    def __iter__(self) -> Iterator[Record]:
        """The results, in order. A second loop goes on where the first stopped."""
        self._require_free_loop()
        self._become_reader()
        return chain.from_iterable(self._batches())

    def __aiter__(self) -> Self:
        import asyncio

        self._become_reader()
        # An event loop cannot wait for a core.
        self._tenant.decline()
        self._reading_task = asyncio.current_task()
        return self

    async def __anext__(self) -> Record:
        while (record := next(self._records, None)) is None:
            aiter(self)
            await self._bell.until(self._for_reader.qsize)
            # Another task may have fetched a batch meanwhile.
            if (record := next(self._records, None)) is not None:
                break
            delivery = next(self._taken(self._for_reader, waits=False), None)
            if isinstance(delivery, m.Deliver):
                self._records = iter(unpack(delivery.payload))
            elif delivery is None:
                self._source = None
                if not self._error:
                    await self._bell.until(self._has_ended)
                raise self._error or StopAsyncIteration
        return record

    def __await__(self) -> Generator[Any, None, Report]:
        return self._awaited().__await__()

    def to_arrow(self) -> pa.Table:
        """Wait for all the results that no loop has taken yet, and give them as a table."""
        from lpel.io.arrow_sink import table_of

        return table_of(iter(self), self._source)

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        # DuckDB asks twice.
        if self._exported is None:
            self._exported = self.to_arrow()
        return self._exported.__arrow_c_stream__(requested_schema)

    def wait(self, timeout: float | None = None) -> Report:
        """The final report, once the job has ended. Raises what made it fail, or `Cancelled`.

        It raises `TimeoutError` after `timeout` seconds, and `Error` at once if nothing takes the results.
        """
        self._require_free_loop()
        self._require_reader()
        if not self._ended.wait(timeout):
            raise TimeoutError(f"the job {self.name!r} is still running after {timeout} s")
        self.was_awaited = True
        if self._error:
            raise self._error
        return self.report()

    def stop(self) -> None:
        """Take no more input, finish what is in flight, and write a checkpoint if the job has them."""
        self._feeder.stop()

    def cancel(self) -> None:
        """Stop now, discarding unfinished records and output files.

        Boxes that are running are interrupted, except on an inline instance. This does nothing once the job
        has begun to close its outputs.
        """
        with self._failing:
            if self._is_finishing or not self._note_error(Cancelled(f"the job {self.name!r} was cancelled")):
                return
        if may_hold_job_locks():
            threading.Thread(target=self._call_off, name="lpel-cancel", daemon=True).start()
        else:
            self._call_off()

    def status(self) -> Status:
        """One of "running", "finished", "stopped", "failed" and "cancelled"."""
        if self._error:
            return "cancelled" if isinstance(self._error, Cancelled) else "failed"
        return self._report.status if self._ended.is_set() and self._report else "running"

    @property
    def error(self) -> BaseException | None:
        """What `wait` raises, as soon as the job has failed or been cancelled. Otherwise None."""
        return self._error

    def report(self, *, timeline: bool = True) -> Report:
        """The figures so far, or the final ones. Without `timeline`, a running job gives its last row."""
        with self._asking, self._reported:
            if not self._is_over:
                self._report = None
                self._tenant.give_back()
                self._send(m.Ask(self._id, timeline))
                self._reported.wait_for(lambda: self._is_over or (self._report and not self._error))
            if self._report is None:
                raise InstanceError(f"the job {self.name!r} has no report, because its instance is gone")
            self._report.records_skipped = self._skipped
            self._warnings.complete(self._report)
            if self._error:
                self._report.status = self.status()
            return self._report

    def __repr__(self) -> str:
        return f"<Job {self.name!r}, {self.status()}>"

    async def _awaited(self) -> Report:
        import asyncio

        # A task that was made to read the results may not have begun yet.
        await asyncio.sleep(0)
        if self._reading_task in (None, asyncio.current_task()):
            self._require_reader()
        await self._bell.until(self._has_ended)
        return self.wait()

    def _has_ended(self) -> bool:
        self._caller.serve()
        return self._ended.is_set()

    def _become_reader(self) -> None:
        if self.has_sink:
            raise Error(f"the results of the job {self.name!r} go to its sink; use wait()")
        self._reader = threading.current_thread()

    def _require_reader(self) -> None:
        has_reader = self._reader not in (None, threading.current_thread())
        if not (self.has_sink or has_reader or self._is_over or self._error):
            raise Error(
                f"nothing takes the results of the job {self.name!r}, so it might never finish. "
                "Loop over the job, or give it a sink."
            )

    def _require_free_loop(self) -> None:
        if self._loop_thread == threading.get_ident() and not (self._is_over or self._error):
            raise Error(
                f"the source of the job {self.name!r} runs on this thread's event loop, which must not be "
                "blocked. Use `await job` or `async for`."
            )

    def _tell_reader(self, message: m.ToClient | None) -> None:
        self._for_reader.put(message)
        self._bell.ring()

    def _receive(self, message: m.ToClient) -> None:
        if type(message) is m.Answer:
            self._results.put(message)
            return
        if not isinstance(message, m.Reported):
            self._warnings.note_activity()
        match message:
            case m.Deliver() if not self.has_sink:
                self._tell_reader(message)
            case m.Credit() | m.SampleReadings():
                try:
                    if isinstance(message, m.Credit):
                        self._sender.grant(message)
                    elif self._sampling:
                        self._sampling.hear(message)
                except Exception as error:
                    self._fail(error)
            case m.Lease():
                self._tenant.hear(message)
                self._results.put(message)
            case m.Recall():
                self._tenant.give_back()
            case m.Unread():
                self._carrier.carry(message)
            case m.ErrandDone():
                self._errands.hear(message)
            case m.Printed(text=text):
                sys.stderr.write(text)
            case m.Logged(entry=entry):
                replay(entry.open())
            case m.Warned(text=text):
                self._warnings.add(text)
            case m.Reported(report=pickled, error=error, is_final=True):
                self._conclude(pickled.open(), error.open() if error else None)
            case m.Reported(report=pickled):
                with self._reported:
                    self._report = self._report if self._is_over else self._with_own_cpu(pickled.open())
                    self._reported.notify_all()
            case _:
                self._for_writer.put(message)

    def _conclude(self, report: Report | None, error: BaseException | None) -> None:
        """The instance is done with this job."""
        with self._reported:
            if self._is_over:
                return
            if error:
                self._note_error(error)
            elif report and report.status == "cancelled":
                self._note_error(Cancelled(f"the job {self.name!r} was cancelled by another client"))
            self._report, self._is_over = report and self._with_own_cpu(report), True
            self._cpu_since = time.process_time()
            self._reported.notify_all()
        self._wind_down()

    def _with_own_cpu(self, report: Report) -> Report:
        if self._cpu_since is not None:
            report.runtime_cpu_seconds += time.process_time() - self._cpu_since
        return report

    def _fail(self, error: BaseException) -> None:
        if self._note_error(error):
            self._call_off()

    def _call_off(self) -> None:
        self._tenant.close()
        self._send(m.Cancel(self._id))
        self._wind_down()

    def _note_error(self, error: BaseException) -> bool:
        """Whether it is the first. Any other may be no more than its effect."""
        with self._failing:
            if is_first := self._error is None and not self._ended.is_set():
                self._error = error
        return is_first

    def _wind_down(self) -> None:
        self._tenant.close()
        self._feeder.close()
        self._errands.close()
        self._carrier.close()
        free_kept_files()
        self._tell_reader(None)
        self._for_writer.put(None)

    def _send_input(self, message: m.Message) -> None:
        if self._owed.is_nearly_due and type(message) is m.Batch:
            with self._owing:
                message.acknowledged = self._owed.settle()
        self._send(message)
        self._warnings.note_activity()

    def _nudge_reader(self) -> None:
        if not self.has_sink:
            self._for_reader.put(_CALL_WAITS)
        self._bell.ring()

    def _taken(self, inbox: Inbox, *, waits: bool = True) -> Iterator[m.ToClient]:
        tenant = self._tenant
        message: m.ToClient | None
        while not isinstance(self._error, Cancelled):
            while not waits and inbox.empty():
                yield _NOTHING_YET
            if tenant.is_listening and inbox is self._results:
                if (message := tenant.wait()) is None:
                    continue
            elif (message := inbox.get()) is None:
                break
            if type(message) is m.Answer:
                if (delivery := tenant.take(message)) and delivery.count:
                    yield delivery
                elif self.has_sink and not tenant.is_listening:
                    # Its sinks may have been kept from idling by this, as by a lease below.
                    yield WAKE
                if delivery and self._wants_progress:
                    self._writing.call(self._outputs.flush)
                    self._feeder.acknowledge(message.number)
                continue
            if type(message) is m.Lease:
                tenant.accept(message)
                if self.has_sink:
                    # Its sinks may have been kept from idling by this.
                    yield WAKE
                continue
            if message is _CALL_WAITS:
                self._caller.serve()
                continue
            if type(message) is m.Progress:
                self._pass_on(message, inbox)
                continue
            if isinstance(message, m.Deliver | m.Pages):
                with self._owing:
                    # The conductor takes acknowledgements for its oldest messages. If any were still put off,
                    # it would think that large pages were waiting, and hold the job back for ever.
                    if isinstance(message, m.Deliver) and not self._has_pages:
                        count = self._owed.add(len(message.payload))
                    else:
                        count, self._has_pages = self._owed.settle() + 1, True
                if count:
                    self._send(m.Acknowledge(self._id, count))
            elif type(message) not in (m.Costs, m.Drained) and message is not WAKE:
                self._send(m.Acknowledge(self._id))
            yield message
        inbox.put(None)

    def _pass_on(self, progress: m.Progress, inbox: Inbox) -> None:
        """It follows the results through the sinks and the caller's loop before it reaches the source."""
        if inbox is self._for_writer:
            self._writing.call(self._outputs.flush)
            if not self.has_sink:
                return self._tell_reader(progress)
        self._feeder.acknowledge(progress.count)
        with self._owing:
            # The job ends only when nothing is owed.
            count = self._owed.settle() + 1
        return self._send(m.Acknowledge(self._id, count))

    def _batches(self) -> Iterator[Iterator[Record]]:
        yield self._records
        for delivery in self._taken(self._for_reader):
            assert isinstance(delivery, m.Deliver)
            self._records = iter(unpack(delivery.payload))
            yield self._records
        self._source = None
        if not self._error:
            self._ended.wait()
        if self._error:
            raise self._error

    def _write(self) -> None:
        abandon = partial(self._writing.call, self._outputs.abandon)
        # A failure is noted before the next step, or what that step upsets could pass for the cause.
        for step in (self._write_outputs, abandon, self._feeder.release):
            try:
                step()
            except BaseException as error:
                self._fail(error)
        with self._reported:
            if self._is_over and self._report:
                self._with_own_cpu(self._report)
        self._warnings.close(None if self._error else self._report)
        if self._is_listed:
            status = self._report.status if self._report and not self._error else self.status()
            self._send(m.Concluded(self._id, status, explained(self._error) if self._error else None))
        self._ended.set()
        self._bell.ring()

    def _write_outputs(self) -> None:
        for message in self._taken(self._for_writer):
            if answer := self._writing.call(self._outputs.take, message):
                self._send(answer)
            if self._for_writer.empty():
                self._writing.call(self._outputs.idle)
        self._writing.call(self._finish_outputs)

    def _finish_outputs(self) -> None:
        report = self._report
        with self._failing:
            if self._error or report is None:
                return
            self._is_finishing = True
        if report.status == "finished" or (self._is_live and not self._outputs.checkpointer):
            self._outputs.close()
            if self._outputs.checkpointer:
                # No snapshot follows the last records of a source that has ended.
                self._feeder.acknowledge(self._sender.pacer.offered)
        elif self._is_live:
            self._outputs.show()
        elif self._outputs.checkpointer:
            report.warnings.append("the output is not complete yet; run the job again to go on")
        elif self.has_sink:
            report.warnings.append(
                "the output was not complete: no file was kept, and any other sink has a part"
            )
        report.dead_letters += self._outputs.refusals
        report.warnings += self._outputs.warnings()
