"""Finds and kills the processes of the instance that a test has launched."""

import contextlib

import psutil


def actors(role, root=None):
    """Ray names each process after the call that it is running, and the supervisor after its role."""
    found = []
    for process in (root or psutil.Process()).children(recursive=True):
        with contextlib.suppress(psutil.Error):
            is_ours = process.name() == f"lpel-{role.lower()}" and is_alive(process)
            if is_ours or process.cmdline()[:1] == [f"ray::{role}.serve"]:
                found.append(process)
    return found


def is_alive(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False
