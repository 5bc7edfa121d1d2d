"""Runs stream programs on as little energy as their latency allows."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

from lpel.wire.modules.namesakes import claim_names

if TYPE_CHECKING:
    from lpel.api.launch import launch
    from lpel.api.oneshot import run
    from lpel.api.read_write import read, write
    from lpel.api.sharing.client import connect
    from lpel.api.streaming import Stream, stream
    from lpel.client.job import Job
    from lpel.client.service import Service
    from lpel.client.session import Session
    from lpel.client.warnings import warn
    from lpel.errors import (
        Cancelled,
        CheckpointError,
        Error,
        InputError,
        InstanceError,
        OptionError,
        OutputError,
        Overloaded,
        PicklingError,
    )
    from lpel.io.generate import generate
    from lpel.io.idempotent import idempotent
    from lpel.io.merge import merge
    from lpel.io.sink import Sink
    from lpel.io.source import Source
    from lpel.io.trace import Trace, read_trace
    from lpel.report import Report
    from lpel.simulation.comparison import compare
    from lpel.simulation.results import Comparison
    from lpel.simulation.scenario import simulate, simulate_together
    from lpel.simulation.tuning import Tuning, tune

__version__ = "0.1.0"

# Each name is imported when it is first used, so that `lpel --help` and the cores start quickly.
_NAMES = {
    "errors": "Cancelled CheckpointError Error InputError InstanceError OptionError OutputError "
    "Overloaded PicklingError",
    "io.generate": "generate",
    "io.idempotent": "idempotent",
    "io.merge": "merge",
    "io.sink": "Sink",
    "io.source": "Source",
    "api.read_write": "read write",
    "client.job": "Job",
    "client.warnings": "warn",
    "api.oneshot": "run",
    "api.streaming": "Stream stream",
    "report": "Report",
    "client.service": "Service",
    "client.session": "Session",
    "api.launch": "launch",
    "api.sharing.client": "connect",
    "simulation.comparison": "compare",
    "simulation.results": "Comparison",
    "simulation.scenario": "simulate simulate_together",
    "simulation.tuning": "Tuning tune",
    "io.trace": "Trace read_trace",
}

__all__ = [
    "Cancelled", "CheckpointError", "Comparison", "Error", "InputError", "InstanceError", "Job",
    "OptionError", "OutputError", "Overloaded", "PicklingError", "Report", "Service", "Session", "Sink",
    "Source", "Stream", "Trace", "Tuning", "compare", "connect", "generate", "idempotent", "launch", "merge",
    "read", "read_trace", "run", "simulate", "simulate_together", "stream", "tune", "warn", "write",
]  # fmt: skip


def __getattr__(name: str) -> Any:
    for module, names in _NAMES.items():
        if name in names.split():
            return getattr(import_module(f"lpel.{module}"), name)
    raise AttributeError(f"module 'lpel' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__


claim_names()
