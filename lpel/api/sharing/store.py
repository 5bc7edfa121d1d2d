"""Keeps a server's detached jobs on disk, in a folder that only its user can enter."""

from __future__ import annotations

import contextlib
import logging
import os
from pathlib import Path

import filelock
import msgspec

from lpel.api.sharing import registry
from lpel.api.sharing.records import JobRecord
from lpel.client.job import show_id
from lpel.errors import InstanceError
from lpel.io.partial import sync_folder
from lpel.report import Report

_RECORD, _PACKAGE, _REPORT = ".json", ".package", ".report"


class JobStore:
    """A folder in `parent`, or in the user's folder for state. It is made with the first job, and locked."""

    def __init__(self, name: str, parent: str | None = None) -> None:
        self.folder = (Path(parent) if parent else _usual_parent()).absolute() / name
        self._lock = filelock.FileLock(self.folder / "lock", blocking=False, mode=0o600, thread_local=False)
        if parent or os.path.exists(self.folder):
            self._open()

    def records(self) -> list[JobRecord]:
        """Oldest first. One that cannot be read is left as it is."""
        records = []
        for path in self.folder.glob(f"*{_RECORD}") if self._lock.is_locked else ():
            try:
                records.append(msgspec.json.decode(path.read_bytes(), type=JobRecord))
            except (OSError, msgspec.DecodeError) as error:
                logging.getLogger("lpel").warning(
                    "lpel: leaving out the job in %s, which is damaged or from a newer release: %s",
                    path,
                    error,
                )
        return sorted(records, key=lambda record: record.submitted)

    def add(self, record: JobRecord, package: bytes) -> None:
        """Only a job that can resume needs its package again."""
        self._open()
        try:
            if record.checkpoint:
                self._write(record, _PACKAGE, package)
            self.save(record)
        except OSError as error:
            self.remove(record)
            raise InstanceError(f"cannot keep the job in {self.folder}: {error.strerror}") from None

    def save(self, record: JobRecord, report: Report | None = None) -> None:
        if record.status != "running":
            # It may hold secrets. Without it the job stays ended, even if the disk is too full to say so.
            self._path(record, _PACKAGE).unlink(missing_ok=True)
        if report:
            self._write(record, _REPORT, msgspec.json.encode(report))
        self._write(record, _RECORD, msgspec.json.encode(record))

    def package(self, record: JobRecord) -> bytes:
        return self._path(record, _PACKAGE).read_bytes()

    def report(self, record: JobRecord) -> Report | None:
        with contextlib.suppress(OSError, msgspec.DecodeError):
            return Report.from_json(self._path(record, _REPORT).read_bytes())
        return None

    def remove(self, record: JobRecord) -> None:
        for path in self.folder.glob(f"{show_id(record.id)}.*"):
            path.unlink(missing_ok=True)

    def close(self) -> None:
        self._lock.release(force=True)

    def _open(self) -> None:
        advice = "Name another with `lpel serve --jobs-folder`."
        registry.make_private(self.folder, advice)
        try:
            self._lock.acquire()
        except filelock.Timeout:
            raise InstanceError(f"another server keeps its jobs in {self.folder}. {advice}") from None

    def _path(self, record: JobRecord, suffix: str) -> Path:
        return self.folder / (show_id(record.id) + suffix)

    def _write(self, record: JobRecord, suffix: str, data: bytes) -> None:
        """After a crash at any point, the file is whole: this one, or the one before."""
        draft = self._path(record, f"{suffix}.new")
        with open(draft, "wb", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(self._path(record, suffix))
        sync_folder(self.folder)


def _usual_parent() -> Path:
    # Each registry has names of its own, and so has each of the machines that share a home folder.
    if own_registry := os.environ.get(registry.VARIABLE):
        return Path(own_registry, "jobs")
    parent = Path(os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state"), "lpel", "jobs")
    with contextlib.suppress(OSError):
        parent /= Path("/etc/machine-id").read_text().strip()[:8]
    return parent
