"""Hands a job to a keeper: an ordinary client, in a process that does not end with this one."""

from __future__ import annotations

import os
import pickle
import subprocess
import sys
from collections.abc import Iterable

from lpel.api.sharing import registry
from lpel.client.options import JobOptions
from lpel.errors import InstanceError, OptionError, PicklingError
from lpel.io.routing import Sinks, sinks_by_role
from lpel.wire.hashing import hash_seed
from lpel.wire.modules.namesakes import namesake
from lpel.wire.pickling import dumps
from lpel.wire.program import module_paths
from snet import Net, Record
from snet.model.shared_data import current_values
from snet.steps.to import sink_names


def start_detached(
    name: str, cluster: str | None, net: Net, source: Iterable[Record], sink: Sinks, options: JobOptions
) -> str:
    """The job's id, once it has started. What keeps it from starting is raised here."""
    if not (sinks := sinks_by_role(sink, sink_names(net))):
        raise OptionError("a detached job needs a sink, because no loop can take its results")
    parts = {"program": net, "source": source, "sink": sink, "options": options}
    values = current_values()
    pickled = [_pickled(role, part) for role, part in (parts | {"shared values": values}).items()]
    data = {each.id: each.data for each in values.values()}
    for end in (source, *sinks.values(), options.get("errors")):
        if getattr(end, "is_standard_stream", False):
            raise OptionError("a detached job has no standard input or output. Give it files.")
    log = registry.log_path(name)
    with log.open("ab") as printed:
        keeper = subprocess.run(
            [sys.executable, "-P", "-m", "lpel.api.sharing.keeper", name, cluster or ""],
            input=pickle.dumps((module_paths(), data, pickled)),
            stdout=subprocess.PIPE,
            stderr=printed,
            env=os.environ
            | {
                "PYTHONPATH": os.pathsep.join(filter(_lacks_namesake, module_paths())),
                "PYTHONHASHSEED": hash_seed(),
            },
            start_new_session=True,
        )
    if not keeper.stdout:
        raise InstanceError(f"the detached job died while it started; see {log}")
    if isinstance(answer := pickle.loads(keeper.stdout), BaseException):
        raise answer
    return str(answer)


def _lacks_namesake(folder: str) -> bool:
    """The keeper gets a folder with an `lpel.py` only once it has imported the real one."""
    return not namesake("lpel", [folder])


def _pickled(role: str, part: object) -> bytes:
    try:
        return dumps(part)
    except Exception as error:
        advice = " Use a file, a list, or an lpel.Source that opens things in __iter__." * (role == "source")
        raise PicklingError(
            f"a detached job runs in another process, but its {role} cannot be pickled ({error}).{advice}"
        ) from None
