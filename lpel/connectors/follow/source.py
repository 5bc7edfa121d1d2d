"""A log as a source: read to its end, and then woken by the operating system when it grows."""

from __future__ import annotations

import codecs
import contextlib
import os
import threading
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

import msgspec
from msgspec.structs import replace
from watchdog import events
from watchdog.observers import Observer
from watchdog.observers.api import ObservedWatch

from lpel.connectors.address import settings_of
from lpel.connectors.follow.chunk import LogLines
from lpel.connectors.follow.logfile import LogFile, Place
from lpel.connectors.follow.rotation import GRACE_SECONDS, RotatingLog
from lpel.connectors.ledger import Ledger
from lpel.errors import InputError, OptionError
from lpel.io.chunk import Chunk, ChunkSource, TextChunk
from lpel.io.compression import codec_of
from lpel.io.formats import JsonLines
from lpel.io.lines import as_utf8, encoding_named
from lpel.io.live import LiveReader
from lpel.io.names import format_of
from snet.model.warning import warn

_ROTATIONS: list[type[events.FileSystemEvent]] = [events.FileCreatedEvent, events.FileMovedEvent]
_CHANGES = [*_ROTATIONS, events.FileModifiedEvent]
_ADVICE = "Have the log written as UTF-8, or read it without follow."


class _Settings(msgspec.Struct):
    start: Literal["earliest", "latest"] = "earliest"
    encoding: str = "utf-8"


def source(path: str, format: str | None, settings: dict[str, Any]) -> ChunkSource:
    chosen = format_of(path, format, "text")
    if chosen not in ("text", "jsonl") or codec_of(path):
        raise OptionError(f"cannot follow {path}: only uncompressed text and JSON Lines can be followed")
    if not os.path.isfile(path):
        raise InputError(f"cannot follow {path}: there is no such file")
    given = settings_of(_Settings, settings, "a followed log")
    given.encoding = encoding_named(given.encoding)
    if b"a\n".decode(given.encoding, "replace") != "a\n":
        raise OptionError(
            f"cannot follow {path}: in {given.encoding}, a line does not end in one byte. {_ADVICE}"
        )
    return _Log(os.path.abspath(path), chosen, given)


class _Log(ChunkSource):
    def __init__(self, path: str, format: str, settings: _Settings) -> None:
        self._path = path
        self._format = format
        self._settings = settings

    def open(self) -> LiveReader:
        return self._reader(None, keeps_places=False)

    def resume(self, position: Any) -> LiveReader:
        return self._reader(position, keeps_places=True)

    def fingerprint(self) -> str:
        """Without the encoding, so that a job can go on once that has been named."""
        return f"follow {self._format} {self._path}"

    def _reader(self, position: Any, *, keeps_places: bool) -> LiveReader:
        log = RotatingLog(self._path)
        with contextlib.ExitStack() as unless_opened, _explaining(self._path):
            unless_opened.callback(log.close)
            if position:
                log.resume(msgspec.convert(position, list[Place]))
            else:
                log.files.append(LogFile(self._path))
                # Read, not sought past, so that errors can still name their line.
                while self._settings.start == "latest" and log.read():
                    pass
            kind = LogLines if self._format == "text" else JsonLines
            reader = _LogReader(log, kind, self._settings.encoding, keeps_places)
            unless_opened.pop_all()
        return reader


class _Mark(NamedTuple):
    """Lines that were read from one of the log's files, and where all its files stood after that."""

    data: bytes
    file: int
    places: list[Place]

    def places_after(self, lines: int) -> list[Place]:
        rest, places = self.data.split(b"\n", lines)[-1], self.places.copy()
        end = places[self.file]
        places[self.file] = replace(end, offset=end.offset - len(rest), line=end.line - rest.count(b"\n"))
        return places


class _LogReader(LiveReader, events.FileSystemEventHandler):
    can_doze = True

    def __init__(self, log: RotatingLog, kind: type[TextChunk], encoding: str, keeps_places: bool) -> None:
        super().__init__(log.path)
        self._log = log
        self._kind = kind
        self._encoding = encoding
        self._ledger = Ledger[_Mark](is_kept=keeps_places)
        self._places = log.places
        self._bytes_read = 0
        self._lock = threading.Lock()
        self._changed = threading.Event()
        self._is_interrupted = self._has_warned = False
        self._watches: dict[str, ObservedWatch] = {}
        self._watched = _CHANGES
        self._watcher = Observer()
        self._watch(_CHANGES)
        self._watcher.start()

    def on_any_event(self, event: events.FileSystemEvent) -> None:
        # Opened at once: a job that is behind might otherwise miss a whole file. It meets any error itself.
        with self._lock, contextlib.suppress(OSError):
            self._log.notice_new_file()
        self._changed.set()

    def chunks(self) -> Iterator[Chunk]:
        log = self._log
        with _explaining(self._name):
            while True:
                # Before looking, so that no change can fall between the look and the wait.
                self._changed.clear()
                if self._is_interrupted:
                    return
                if self._watched is _CHANGES:
                    self._watch(_CHANGES)
                with self._lock:
                    log.notice_new_file()
                    chunk = self._chunk(*found) if (found := log.read()) else None
                if chunk:
                    yield chunk
                elif self._watched is not _CHANGES:
                    self._watch(_CHANGES)
                else:
                    self._warn_of_carriage_returns()
                    self._changed.wait(GRACE_SECONDS if log.is_retiring else None)

    def position(self, count: int) -> Any:
        if settled := list(self._ledger.settle(count)):
            mark, lines = settled[-1]
            self._places = mark.places_after(lines.stop)
        return [msgspec.structs.asdict(place) for place in self._places]

    def arrived(self) -> int:
        """Unread lines are taken to be as long as those so far."""
        with self._lock:
            unread, lines = sum(file.unread_bytes for file in self._log.files), self._ledger.total
            return lines + unread * lines // max(self._bytes_read, 1)

    def has_backlog(self) -> bool:
        with self._lock:
            return any(file.unread_bytes for file in self._log.files)

    def doze(self) -> None:
        if self._watched is not _ROTATIONS:
            with _explaining(self._name):
                self._watch(_ROTATIONS)

    def has_waiting(self) -> bool:
        return self.has_backlog()

    def interrupt(self) -> bool:
        self._is_interrupted = True
        self._changed.set()
        return True

    def close(self) -> None:
        self._watcher.stop()
        self._watcher.join()
        with self._lock:
            self._log.close()

    def _watch(self, kinds: list[type[events.FileSystemEvent]]) -> None:
        """The log's name may be a link into another folder, and into yet another after a rotation."""
        real = os.path.realpath
        folders = set(
            filter(os.path.isdir, [real(os.path.dirname(self._name)), os.path.dirname(real(self._name))])
        )
        for folder in self._watches.keys() - (folders if kinds is self._watched else set()):
            self._watcher.unschedule(self._watches.pop(folder))
        self._watched = kinds
        for folder in folders - self._watches.keys():
            self._watches[folder] = self._watcher.schedule(self, folder, event_filter=kinds)

    def _warn_of_carriage_returns(self) -> None:
        """They are no error, because a progress bar writes them too."""
        file = self._log.files[-1]
        if not self._has_warned and file.place.line == 1 and b"\r" in file.unfinished[:-1]:
            self._has_warned = True
            warn(f"{self._name} has carriage returns, but only a line feed ends its lines")

    def _chunk(self, file: LogFile, start: Place, data: bytes) -> TextChunk:
        # UTF-16 has a NUL beside every letter, and may still pass for UTF-8.
        if start.line == 1 and b"\0" in data[: data.find(b"\n")]:
            raise InputError(f"{file.path}, line 1: this is not UTF-8 text, and may be UTF-16. {_ADVICE}")
        count = max(file.place.line - start.line, 1)
        self._ledger.add(count, _Mark(data, self._log.files.index(file), self._log.places))
        self._bytes_read += len(data)
        text = data.replace(b"\r\n", b"\n") if b"\r" in data else data
        text = text if start.offset else text.removeprefix(codecs.BOM_UTF8)
        chunk = self._kind(self._name, self._encoding, start.line, count, as_utf8(text, self._encoding))
        chunk.backlog = ("",) * any(each.unread_bytes for each in self._log.files)
        return chunk


@contextlib.contextmanager
def _explaining(path: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"cannot follow {path}: {error.strerror or error}") from None
