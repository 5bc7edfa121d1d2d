"""Watch a running instance: its chip, jobs, bottlenecks and governor."""

from __future__ import annotations

import argparse
import contextlib
import sys
import time

_SHORTEST_INTERVAL, _LONGEST_INTERVAL = 0.1, 3600


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "url",
        nargs="?",
        default="http://127.0.0.1:9464",
        metavar="URL",
        help="its metrics endpoint, or just the port (default: %(default)s)",
    )
    parser.add_argument("--interval", default="1s", metavar="T", help="between readings (default: 1s)")
    parser.add_argument("--once", action="store_true", help="print one reading; implied without a terminal")
    parser.add_argument("--json", action="store_true", help="print one reading as JSON")


def main(arguments: argparse.Namespace) -> int:
    import msgspec
    import rich

    from lpel.monitor.overview import overview
    from lpel.monitor.scraping import endpoint_url, scrape
    from lpel.monitor.screen import draw

    url, interval = endpoint_url(arguments.url), _interval(arguments.interval)
    if sys.stdout.isatty() and not (arguments.once or arguments.json):
        with contextlib.suppress(KeyboardInterrupt):
            _follow(url, interval)
        return 0
    before = scrape(url)
    time.sleep(interval)
    reading = overview(before, scrape(url))
    if arguments.json:
        print(msgspec.json.encode(reading).decode())
    else:
        rich.print(draw(reading))
    return 0


def _follow(url: str, interval: float) -> None:
    """Until Ctrl-C. An instance that goes away is waited for, since it may be restarting."""
    from rich.console import Group
    from rich.live import Live
    from rich.text import Text

    from lpel.errors import InstanceError
    from lpel.monitor.overview import overview
    from lpel.monitor.scraping import scrape
    from lpel.monitor.screen import draw

    before = scrape(url)
    picture = draw(overview(before, before))
    status = connected = Text(f"{url}  Ctrl-C leaves", "dim")
    with Live(screen=True, auto_refresh=False) as live:
        while True:
            live.update(Group(status, picture), refresh=True)
            time.sleep(interval)
            try:
                now = scrape(url)
            except InstanceError:
                status = Text(f"{url} does not answer; this is its last reading", "bold red")
            else:
                status, picture, before = connected, draw(overview(before, now)), now


def _interval(text: str) -> float:
    from lpel.errors import OptionError
    from snet.model import units

    try:
        seconds = units.seconds(text, "--interval")
    except ValueError as error:
        raise OptionError(str(error)) from None
    if not _SHORTEST_INTERVAL <= seconds <= _LONGEST_INTERVAL:
        raise OptionError(f"--interval must be between 100ms and 1h, not {text}")
    return seconds
