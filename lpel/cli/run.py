"""Run a program over a file or standard input."""

from __future__ import annotations

import argparse
import contextlib
import os
import sys
from typing import TYPE_CHECKING

from lpel.cli.instance import add_engine_argument

if TYPE_CHECKING:
    from lpel.client.job import Job
    from lpel.client.options import JobOptions, LaunchOptions
    from lpel.io.routing import Sinks
    from lpel.io.source import Source
    from snet import Net


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_job_arguments(parser)
    chip = add_launch_arguments(parser)
    chip.add_argument("--inline", action="store_true", help="run on one thread of this process")


def add_launch_arguments(parser: argparse.ArgumentParser) -> argparse._ArgumentGroup:
    chip = parser.add_argument_group("chip")
    chip.add_argument(
        "--chip", default="host", metavar="C", help="host (default), an emulated chip, or a profile"
    )
    chip.add_argument("--governor", metavar="G", help="a governor's name, or FILE.py:CLASS")
    chip.add_argument("--control", action="store_true", help="let the governor set real frequencies")
    chip.add_argument("--cores", type=int, metavar="N", help="on the host (default: one per CPU)")
    add_engine_argument(chip)
    chip.add_argument("--address", metavar="A", help="use every node of this Ray cluster: HOST:PORT or auto")

    metrics = parser.add_argument_group("metrics, for Prometheus and `lpel top`")
    metrics.add_argument("--metrics-port", type=int, metavar="P", help="0 for any (default: %(default)s)")
    metrics.add_argument("--metrics-host", default="127.0.0.1", metavar="H", help="default: %(default)s")
    return chip


def add_job_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("program", metavar="PROGRAM", help="a .py file that defines `net`, or a .snet file")
    parser.add_argument("--net", metavar="NAME", help="the net to run, if the file has several")
    parser.add_argument("--boxes", metavar="FILE.py", help="the boxes of a .snet program")

    files = parser.add_argument_group("input and output")
    files.add_argument(
        "-i",
        "--input",
        default="-",
        metavar="FILE",
        help="or a folder, pattern or URL (default: -, standard input)",
    )
    files.add_argument("--query", metavar="SQL", help="what to read, if the input is a database")
    files.add_argument("--follow", action="store_true", help="go on reading the input as it grows")
    files.add_argument("--realtime", action="store_true", help="play a video at its own frame rate")
    files.add_argument(
        "-o",
        "--output",
        action="append",
        default=[],
        metavar="[NAME=]FILE",
        help="or a URL; one with a name for each snet.to (default: -, standard output)",
    )
    files.add_argument("--overwrite", action="store_true", help="replace the output and page if they exist")
    files.add_argument(
        "--input-format",
        metavar="F",
        help="text, jsonl, csv, tsv, parquet or xml (default: by the file's name)",
    )
    files.add_argument(
        "--output-format", metavar="F", help="the same (default: by the file's name, or jsonl)"
    )
    files.add_argument("--parts", action="store_true", help="write a folder of parts, from the cores")
    files.add_argument("--roll", metavar="T", help="commit a part at least this often, such as 30s")
    files.add_argument(
        "--partition-by", type=_labels, metavar="L,...", help="write a folder for each of their values"
    )
    files.add_argument(
        "--no-partitions", action="store_true", help="folders named L=V give the input no labels"
    )
    files.add_argument("--encoding", default="utf-8", help="of the input (default: utf-8)")
    files.add_argument(
        "--json", action="store_true", help="give the report as JSON, on standard output if it is free"
    )
    files.add_argument("--html", metavar="FILE", help="write the report as a page with charts")
    files.add_argument("--record", metavar="FILE", help="write the job's arrivals and costs as a trace")

    tables = parser.add_argument_group("CSV and TSV (the input's layout is found out if not given)")
    tables.add_argument("--types", type=_types, metavar="L=T,...", help="such as zip=str,price=float")
    tables.add_argument(
        "--header", type=_header, metavar="N|L,...", help="its line, or the labels if it has none"
    )
    tables.add_argument("--delimiter", type=_delimiter, metavar="D", help="such as ';' or tab")
    tables.add_argument("--decimal", metavar="MARK", help="'.' or ','")
    tables.add_argument("--totals", choices=("skip", "keep"), help="what becomes of rows that say Total")
    tables.add_argument("--no-quotes", action="store_true", help="quotes in the input are ordinary text")
    tables.add_argument("--columns", type=_labels, metavar="L,...", help="the labels to write, in order")
    tables.add_argument("--output-delimiter", type=_delimiter, metavar="D", help="default: by the format")
    tables.add_argument("--raw-formulas", action="store_true", help="write text such as =1+1 unmarked")

    job = parser.add_argument_group("job")
    pace = job.add_mutually_exclusive_group()
    pace.add_argument("--rate", type=float, metavar="R", help="offer R records a second")
    pace.add_argument("--trace", metavar="FILE", help="offer records at the times in this trace")
    job.add_argument("--speedup", type=float, metavar="X", help="play the trace X times as fast")
    job.add_argument("--latency", metavar="T", help="the target for p99, such as 200ms")
    job.add_argument(
        "--cost", metavar="LABEL", help="a hint of each record's cost, such as its tokens or text"
    )
    job.add_argument("--deadline", metavar="T", help="finish all the input in this time, such as 10min")
    job.add_argument("--unordered", action="store_true", help="write results as they come")
    job.add_argument("--no-fuse", action="store_true", help="make every box a stage of its own")
    job.add_argument(
        "--state-memory", metavar="SIZE", help="state beyond this goes to disk (default: 128MB for each core)"
    )
    job.add_argument("--state-limit", metavar="SIZE", help="fail if state in memory and on disk passes this")

    failures = parser.add_argument_group("failures")
    failures.add_argument("--errors", metavar="FILE", help="write records that fail here, and go on")
    failures.add_argument("--checkpoint", metavar="DIR", help="save progress here, and resume from it")
    failures.add_argument("--checkpoint-every", default="1s", metavar="T", help="default: 1s")
    failures.add_argument(
        "--accept-changes", action="store_true", help="resume although the code has changed"
    )
    failures.add_argument(
        "--overflow",
        choices=("block", "latest", "drop"),
        help="if a live source outruns the job (default: block)",
    )


def main(arguments: argparse.Namespace) -> int:
    from lpel.api.oneshot import draining
    from lpel.client.options import Options

    net, source, sink = load_job(arguments)
    options = Options(**launch_options(arguments), **job_options(arguments))
    options["inline"] = arguments.inline
    return follow(arguments, source, draining(net, source, sink, options))


def load_job(arguments: argparse.Namespace) -> tuple[Net, Source, Sinks]:
    from lpel.api.read_write import read
    from lpel.cli.outputs import output_paths, sinks_of
    from lpel.cli.program import load_program
    from lpel.io.file_source import FileSource

    net = load_program(arguments.program, arguments.net, arguments.boxes)
    source = read(
        arguments.input,
        format=arguments.input_format,
        encoding=arguments.encoding,
        types=arguments.types,
        header=arguments.header,
        delimiter=arguments.delimiter,
        decimal=arguments.decimal,
        totals=arguments.totals,
        partitions=not arguments.no_partitions,
        quotes=not arguments.no_quotes,
        **{
            name: getattr(arguments, name)
            for name in ("follow", "realtime", "query")
            if getattr(arguments, name)
        },
    )
    file = source if isinstance(source, FileSource) else None
    if file and arguments.program.lower().endswith(".snet") and not arguments.input_format:
        file.expect_records()
    arguments.paths = output_paths(arguments.output, net)
    sink = sinks_of(arguments, "xml" if file and file.format == "xml" else None)
    if arguments.html is not None:
        _require_room_for_page(arguments)
    return net, source, sink


def follow(
    arguments: argparse.Namespace, source: Source, running: contextlib.AbstractContextManager[Job]
) -> int:
    """Show a job's progress and then its report, and give the exit status."""
    from msgspec.structs import replace

    from lpel.cli.progress import watch
    from lpel.monitor.page import write_page

    to_stdout = "-" in arguments.paths.values()
    shares_terminal = (to_stdout and sys.stdout.isatty()) or (arguments.input == "-" and sys.stdin.isatty())
    with contextlib.redirect_stdout(sys.stderr), running as job:
        job._warnings.is_summarised = True
        report = watch(job, show=not shares_terminal)
    if arguments.json:
        print(report.to_json(), file=sys.stderr if to_stdout else sys.stdout)
    if not (arguments.json and to_stdout):
        unseen = [text for text in report.warnings if text not in job._warnings.shown]
        print(replace(report, warnings=unseen), file=sys.stderr)
    if arguments.html is not None:
        write_page(arguments.html, report.name, {report.name: report})
    # Stopping is how a live source ends, but a file would have had more to give.
    return 128 + job.stopped_by if job.stopped_by and report.status == "stopped" and not source.live else 0


def _labels(text: str) -> list[str]:
    return [label.strip() for label in text.split(",")]


def _header(text: str) -> int | list[str]:
    return int(text) if text.isdecimal() else _labels(text)


def _delimiter(text: str) -> str:
    return "\t" if text in ("tab", "\\t") else text


def _types(text: str) -> dict[str, type]:
    kinds = {kind.__name__: kind for kind in (str, int, float, bool)}
    try:
        return {label: kinds[kind] for label, _, kind in (pair.rpartition("=") for pair in _labels(text))}
    except KeyError as error:
        raise argparse.ArgumentTypeError(f"{error} is not one of {', '.join(kinds)}") from None


def _require_room_for_page(arguments: argparse.Namespace) -> None:
    from lpel.errors import OutputError
    from lpel.monitor.page import require_writable

    require_writable(arguments.html, overwrite=arguments.overwrite)
    others = [(role, getattr(arguments, role)) for role in ("program", "boxes", "input", "trace", "record")]
    for role, path in [*others, *(("output", path) for path in arguments.paths.values())]:
        if path and os.path.realpath(path) == os.path.realpath(arguments.html):
            raise OutputError(f"cannot write the page to {arguments.html}: that is the job's {role} file")


def launch_options(arguments: argparse.Namespace) -> LaunchOptions:
    from lpel.cli.program import load_governor

    return {
        "chip": arguments.chip,
        "governor": load_governor(arguments.governor),
        "cores": arguments.cores,
        "control": arguments.control,
        "engine": arguments.engine,
        "address": arguments.address,
        "metrics_port": arguments.metrics_port,
        "metrics_host": arguments.metrics_host,
    }


def job_options(arguments: argparse.Namespace) -> JobOptions:
    from lpel.api.read_write import write

    return {
        "name": os.path.basename(arguments.program),
        "rate": arguments.rate,
        "trace": arguments.trace,
        "speedup": arguments.speedup,
        "latency": arguments.latency,
        "cost": arguments.cost,
        "deadline": arguments.deadline,
        "ordered": not arguments.unordered,
        "fuse": not arguments.no_fuse,
        "state_memory": arguments.state_memory,
        "state_limit": arguments.state_limit,
        "record": arguments.record,
        "errors": write(arguments.errors, overwrite=arguments.overwrite) if arguments.errors else "raise",
        "overflow": arguments.overflow,
        "checkpoint": arguments.checkpoint,
        "checkpoint_every": arguments.checkpoint_every,
        "accept_changes": arguments.accept_changes,
    }
