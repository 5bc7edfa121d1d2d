"""The 23 queries of the NEXMark suite (github.com/nexmark/nexmark), one to a file.

Each defines `net`. One that reads more than bids lists its `INPUTS`, and `WRITE` has options for its sink.
"""

from importlib import import_module
from pathlib import Path

import lpel


def job(name, folder, output, overwrite=False):
    """The net, source and sink of a query, on the files that `generate` wrote to a folder."""
    query = import_module(f"{__name__}.{name}")
    files = {kind: lpel.read(Path(folder, f"{kind}.jsonl")) for kind in getattr(query, "INPUTS", ["bid"])}
    source = lpel.merge(**files) if len(files) > 1 else files["bid"]
    return query.net, source, lpel.write(output, overwrite=overwrite, **getattr(query, "WRITE", {}))
