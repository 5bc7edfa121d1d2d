"""All that a job writes in the client: results, dead letters, checkpoints and a recorded trace."""

from __future__ import annotations

import contextlib
import threading
import time
from typing import TYPE_CHECKING, cast

from lpel.client.options import JobSettings
from lpel.io.awaiting import Awaiting
from lpel.io.errands import Kept
from lpel.io.file_sink import FileSink
from lpel.io.routing import encoder_of, in_closing_order, is_named, require_apart, shares_in
from lpel.io.sink import Sink
from lpel.io.source import Source
from lpel.wire import messages as m
from lpel.wire.payloads import as_bytes, as_payload, unpack
from snet.engine.storage.page_file import PageFile
from snet.planner.plan import Plan

if TYPE_CHECKING:
    from lpel.client.checkpoints.checkpointer import Checkpointer
    from lpel.client.errands import JobErrands
    from lpel.client.recorder import Recorder
    from lpel.io.parts.sink import FolderSink
    from lpel.io.shared_sink import SharedWriter

# Stands for no message, so that the sinks get their `on_idle`.
WAKE = m.ToClient(0)


class Outputs:
    """Making this checks all that can be checked without touching an output."""

    def __init__(
        self,
        sinks: dict[str, Sink],
        settings: JobSettings,
        plan: Plan,
        stages: list[m.StageShape],
        source: Source,
        *,
        travels: bool,
    ) -> None:
        self._awaiting = Awaiting()
        given = sinks if settings.errors is None else sinks | {"errors": settings.errors}
        if settings.checkpoint:
            given = {role: each.with_checkpoints or each for role, each in given.items()}
        require_apart(given)
        self.folders: list[FolderSink | SharedWriter] = [
            cast("FolderSink", each) for each in given.values() if each.has_errands
        ]
        self.writer: SharedWriter | None = None
        self._errands: JobErrands | None = None
        self._travels = travels
        self._has_names = any(map(is_named, sinks))
        self._is_encoded = bool(encoder_of(sinks))
        self.sinks = {role: self._awaiting.adapt(each) for role, each in given.items()}
        self.recorder: Recorder | None = None
        if settings.record:
            from lpel.client.recorder import Recorder

            self.recorder = Recorder(settings.record, stages, is_hinted=settings.cost is not None)
        self.checkpointer: Checkpointer | None = None
        if settings.checkpoint:
            from lpel.client.checkpoints.checkpointer import Checkpointer  # Most jobs can start without it.

            self.checkpointer = Checkpointer(
                settings.checkpoint, plan, source, self.sinks, settings.accept_changes, travels=travels
            )
        # What the lanes are restored from, if a core is lost or the job resumes.
        self._pages = self.checkpointer.pages if self.checkpointer else PageFile()
        self._earlier = self.checkpointer.earlier if self.checkpointer else None
        self._opened: list[Sink] = []
        self._opener: threading.Thread | None = None
        self._is_recording = False
        # How many records the sinks have refused.
        self.refusals = 0
        for role, each in given.items():
            if type(each).take_refused is not Sink.take_refused:
                each.may_refuse = role != "errors" and "errors" in self.sinks
        with self._abandoned_on_error():
            for role, output in self.sinks.items():
                output.expect(source)
                if not (self._earlier and role in self._earlier.outputs):
                    output.check()

    @property
    def were_finished(self) -> bool:
        """Whether an earlier run has done all the work."""
        return bool(self._earlier and self._earlier.is_finished)

    @property
    def may_be_kept(self) -> bool:
        """Whether the results need never come here, because errands write them all."""
        return bool(self.writer) or ("sink" in self.sinks and self.sinks["sink"].has_errands)

    def let_cores_write(self) -> None:
        """If the results go to ordered files. Not with checkpoints: a core that has been given up might
        then write into the file of the next run."""
        sinks = {role: sink for role, sink in self.sinks.items() if role != "errors"}
        files = {role: sink for role, sink in sinks.items() if isinstance(sink, FileSink)}
        if self.checkpointer or not (self._travels and files and len(files) == len(sinks)):
            return
        if all(file.opener for file in files.values()):
            from lpel.io.shared_sink import SharedWriter

            self.writer = SharedWriter(files)
            self.folders.insert(0, self.writer)
        elif "sink" in files and (folder := files["sink"].by_cores()):
            self.sinks["sink"] = folder
            self.folders.insert(0, folder)

    def use_errands(self, errands: JobErrands) -> None:
        self._errands = errands
        for folder in self.folders:
            folder.errands = errands

    def open(self) -> None:
        """From now on, only this thread may use the outputs."""
        self._opener = threading.current_thread()
        with self._abandoned_on_error():
            for role, output in self.sinks.items():
                if self._earlier and role in self._earlier.outputs:
                    output.resume(self._earlier.outputs[role])
                else:
                    output.open()
                self._opened.append(output)
            if self.recorder:
                self.recorder.open()
                self._is_recording = True
            # So that the next run finds the unfinished files, however early this one is killed.
            if self._set_aside_refused() or not self.were_finished:
                self._save()

    def take(self, message: m.ToClient) -> m.Message | None:
        """Returns the answer, if it needs one."""
        if self._errands and message is not WAKE:
            self._errands.has_cores = self._travels
        match message:
            case m.DeliverKept(size=size):
                self.folders[0].take(Kept(size, message.payload))
            case m.Drained(job, is_stopped) if self._errands:
                for folder in self.folders:
                    folder.end(is_complete=not is_stopped)
                self._errands.has_cores = False
                self._errands = None
                return m.Dismiss(job)
            case m.Deliver() if self._has_names:
                for role, share in shares_in(message.payload):
                    if isinstance(share, bytes):
                        self.sinks[role].take(share)
                    else:
                        self.sinks[role].write(share)
                self._set_aside_refused()
            case m.Deliver() if "sink" not in self.sinks:
                pass
            case m.Deliver():
                self.sinks["sink"].take(as_bytes(message.payload) if self._is_encoded else message.payload)
                self._set_aside_refused()
            case m.DeadLetters():
                self.sinks["errors"].write(unpack(message.payload))
            case m.Checkpoint(job, snapshot) if self.checkpointer:
                began = time.monotonic()
                self.checkpointer.save(snapshot)
                self._set_aside_refused()
                return m.CheckpointSaved(job, time.monotonic() - began)
            case m.Costs() if self.recorder:
                self.recorder.add(message)
            case m.Pages(pages=pages):
                for name, page in pages.items():
                    if len(page):
                        self._pages.write(name, as_bytes(page))
                    elif name in self._pages:
                        self._pages.remove(name)
            case m.Fetch(job, stage, lane, generation, names):
                pages = {name: as_payload(self._pages.read(name)) for name in names}
                return m.Fetched(job, stage, lane, generation, pages)
        return None

    def idle(self) -> None:
        """No more messages are waiting."""
        if self.writer:
            self.writer.on_idle()
        for output in self._opened:
            output.on_idle()
            self._set_aside_refused()

    def flush(self) -> None:
        for output in self._opened:
            output.flush()
            self._set_aside_refused()

    def close(self) -> None:
        """The output is complete."""
        with self._abandoned_on_error():
            self.idle()
            if not self.were_finished:
                self._save(is_finished=True)
            # The results come last: if they are there, so is the rest.
            order = sorted(
                in_closing_order(self._opened), key=lambda each: each is not self.sinks.get("errors")
            )
            self._opened = order[::-1]
            if self.recorder:
                self.recorder.close()
            while self._opened:
                self._opened[-1].close()
                self._opened.pop()
        self._is_recording = False
        self.abandon()

    def show(self) -> None:
        """A live source has no end, so this is as complete as the output of a job with checkpoints gets."""
        assert self.checkpointer
        for output in self._opened:
            output.show()
        self._save()

    def abandon(self) -> None:
        """The output is not complete. With checkpoints, it is kept for the next run."""
        if self._opener not in (None, threading.current_thread()):
            return  # That thread will see to it.
        with contextlib.ExitStack() as steps:
            steps.callback(self._awaiting.close)
            if self.checkpointer:
                steps.callback(self.checkpointer.close)
            steps.callback(self._pages.close)
            if self.recorder and self._is_recording:
                steps.callback(self.recorder.abort)
            for output in self._opened:
                steps.callback(output.suspend if self.checkpointer else output.abort)
            self._opened, self._is_recording = [], False

    def warnings(self) -> list[str]:
        if self.were_finished:
            return ["an earlier run had finished this job; to run it again, delete its checkpoint folder"]
        return [warning for output in self.sinks.values() for warning in output.warnings()]

    def _save(self, *, is_finished: bool = False) -> None:
        """A sink that commits at a checkpoint refuses records only then, and those need one more."""
        while self.checkpointer:
            for folder in self.folders if is_finished else ():
                folder.end(is_complete=True)
            self.checkpointer.save(is_finished=is_finished)
            if not self._set_aside_refused():
                break

    def _set_aside_refused(self) -> bool:
        letters = [letter for output in self._opened if output.may_refuse for letter in output.take_refused()]
        if letters:
            self.sinks["errors"].write(letters)
            self.refusals += len(letters)
        return bool(letters)

    def _abandoned_on_error(self) -> contextlib.ExitStack:
        stack = contextlib.ExitStack()
        stack.push(lambda kind, error, traceback: self.abandon() if error else None)
        return stack
