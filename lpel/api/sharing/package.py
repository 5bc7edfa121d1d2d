"""All that another process needs to run a job as this one would, now or after a restart."""

from __future__ import annotations

import io
import linecache
import os
import pickle
import sys
from collections.abc import Iterable
from types import CodeType
from typing import Any, NamedTuple

from lpel.client.options import JobOptions
from lpel.errors import OptionError, PicklingError
from lpel.io.routing import Sinks, sinks_by_role
from lpel.wire.hashing import hash_seed
from lpel.wire.modules.gathering import gather_modules
from lpel.wire.modules.namesakes import namesake
from lpel.wire.program import module_paths
from snet import Net, Record
from snet.model.pickling import Pickler
from snet.model.shared_data import current_values
from snet.steps.to import sink_names


class Package(NamedTuple):
    python: str
    directory: str
    umask: int
    environment: dict[str, str]
    # The address by which the client reached the cluster.
    cluster: str | None
    # Only the keeper opens this.
    job: bytes


def pack(net: Net, source: Iterable[Record], sink: Sinks, options: JobOptions, cluster: str | None) -> bytes:
    if not (sinks := sinks_by_role(sink, sink_names(net))):
        raise OptionError("a detached job needs a sink, because no loop can take its results")
    parts = {"program": net, "source": source, "sink": sink, "options": options}
    values = current_values()
    modules = gather_modules(net)
    files = {file.path for file in modules.files.values()}
    pickled = [_pickled(role, part, files) for role, part in (parts | {"shared values": values}).items()]
    data = {each.id: each.data for each in values.values()}
    for end in (source, *sinks.values(), options.get("errors")):
        if getattr(end, "is_standard_stream", False):
            raise OptionError("a detached job has no standard input or output. Give it files.")
    environment = os.environ | {
        "PYTHONPATH": os.pathsep.join(filter(_lacks_namesake, module_paths())),
        "PYTHONHASHSEED": hash_seed(),
    }
    # It can be read only by setting it. What another thread makes meanwhile is private.
    os.umask(umask := os.umask(0o077))
    linecache.checkcache()
    texts = {file: linecache.getlines(file) for file in files}
    job = pickle.dumps((module_paths(), modules, texts, data, pickled))
    return pickle.dumps(Package(sys.executable, os.getcwd(), umask, environment, cluster, job))


def _lacks_namesake(folder: str) -> bool:
    """The keeper gets a folder with an `lpel.py` only once it has imported the real one."""
    return not namesake("lpel", [folder])


class _Pickler(Pickler):
    # Gains those of the code that is pickled by value, as a script's is.
    files: set[str]

    def reducer_override(self, value: Any) -> Any:
        if type(value) is CodeType:
            self.files.add(value.co_filename)
        return super().reducer_override(value)


def _pickled(role: str, part: object, files: set[str]) -> bytes:
    pickler = _Pickler(pickled := io.BytesIO())
    pickler.files = files
    try:
        pickler.dump(part)
        return pickled.getvalue()
    except Exception as error:
        advice = " Use a file, a list, or an lpel.Source that opens things in __iter__." * (role == "source")
        raise PicklingError(
            f"a detached job runs in another process, but its {role} cannot be pickled ({error}).{advice}"
        ) from None
