"""The options by which commands choose an engine or a served instance."""

from __future__ import annotations

import argparse


def add_engine_argument(
    parser: argparse._ActionsContainer, default: str = "processes, or ray for an emulated chip or an address"
) -> None:
    parser.add_argument(
        "--engine", choices=("processes", "ray"), help=f"what starts the cores (default: {default})"
    )


def add_instance_name(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--name", default="default", metavar="N", help="the name of the instance (default: %(default)s)"
    )


def add_instance_anywhere(parser: argparse.ArgumentParser) -> None:
    add_instance_name(parser)
    parser.add_argument("--address", metavar="A", help="find it on this Ray cluster: HOST:PORT or auto")
