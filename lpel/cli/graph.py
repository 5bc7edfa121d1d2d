"""Print a program's net and its stages as Mermaid or DOT."""

from __future__ import annotations

import argparse


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("program", metavar="PROGRAM", help="a .snet file, or a .py file with a net")
    parser.add_argument("--net", metavar="NAME", help="the net to draw, if not the program's usual one")
    parser.add_argument(
        "--boxes", metavar="FILE.py", help="needed only to draw the nets that this file supplies"
    )
    parser.add_argument("--format", choices=["mermaid", "dot"], default="mermaid", help="default: mermaid")
    parser.add_argument("--no-fuse", dest="fuse", action="store_false", help="make every box a stage")


def main(arguments: argparse.Namespace) -> int:
    from snet.planner import diagram
    from snet.planner.plan import Plan

    if arguments.program.lower().endswith(".snet") and arguments.boxes is None:
        from snet.lang.load import outline

        net = outline(arguments.program, arguments.net)
    else:
        from lpel.cli.program import load_program

        net = load_program(arguments.program, arguments.net, arguments.boxes)
    draw = diagram.dot if arguments.format == "dot" else diagram.mermaid
    print(draw(Plan(net, fuse=arguments.fuse)), end="")
    return 0
