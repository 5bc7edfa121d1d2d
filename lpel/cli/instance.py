"""The option by which commands choose a served instance."""

from __future__ import annotations

import argparse


def add_instance_name(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--name", default="default", metavar="N", help="the name of the instance (default: %(default)s)"
    )
