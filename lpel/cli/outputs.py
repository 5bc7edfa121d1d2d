"""Turns `--output` into a job's sinks."""

from __future__ import annotations

import argparse

from lpel.api.read_write import write
from lpel.connectors.address import scheme_of
from lpel.errors import OptionError
from lpel.io.names import DELIMITERS, format_of, without_options
from lpel.io.routing import Sinks, require_names
from lpel.io.sink import Sink
from snet import Net
from snet.steps.to import is_name, sink_names


def output_paths(given: list[str], net: Net) -> dict[str, str]:
    """By name, which is empty for a net without `snet.to`. Only the net tells `NAME=PATH` from a path."""
    if not (names := sink_names(net)):
        if len(given) > 1:
            raise OptionError("--output is given more than once, but the net has no snet.to(name)")
        return {"": given[0] if given else "-"}
    paths: dict[str, str] = {}
    for name, _, path in (text.partition("=") for text in given or [""]):
        if not (path and is_name(name)):
            example = " ".join(f"--output {name}=FILE" for name in names)
            raise OptionError(f"the net uses snet.to, so each output needs its name: {example}")
        if name in paths:
            raise OptionError(f"--output {name}= is given twice")
        paths[name] = path
    require_names(paths, names)
    return paths


def sinks_of(arguments: argparse.Namespace, stdout_format: str | None) -> Sinks:
    """Of several outputs, those that are CSV or TSV take the options of those formats, and files --parts."""
    paths: dict[str, str] = arguments.paths
    if len(paths) > 1 and (arguments.columns or arguments.partition_by):
        raise OptionError(
            "--columns and --partition-by are for one output. Choose labels with snet.select, "
            "or give lpel.run a dict of sinks."
        )
    paths_of_files = [path for path in paths.values() if scheme_of(path) in ("", "s3")]
    files = [path for path in paths_of_files if path != "-"]
    tables = [
        path
        for path in paths_of_files
        if format_of(without_options(path), arguments.output_format, "jsonl") in DELIMITERS
    ]

    def sink(path: str) -> Sink:
        takes_options = path in tables or not tables
        takes_parts = path in files or not files
        return write(
            path,
            format=arguments.output_format or (stdout_format if path == "-" else None),
            overwrite=arguments.overwrite,
            parts=arguments.parts and takes_parts,
            roll=arguments.roll if takes_parts else None,
            partition_by=arguments.partition_by,
            columns=arguments.columns,
            delimiter=arguments.output_delimiter if takes_options else None,
            raw_formulas=arguments.raw_formulas and takes_options,
        )

    return sink(paths[""]) if "" in paths else {name: sink(path) for name, path in paths.items()}
