"""Generated events, kept between runs."""

import json
from contextlib import ExitStack
from itertools import cycle
from pathlib import Path

from benchmarks.nexmark.schema import LABELS, SIDE_INPUT
from examples.nexmark import generate

SHARDS = 2


def prepared(root: Path, events: int) -> Path:
    """A file for each kind, and its lines dealt into shards for the engines that do not split a file."""
    folder = root / str(events)
    if not (side := folder / "side.jsonl").exists():
        generate.write(folder, events)
        for kind in LABELS:
            (shards := folder / "shards" / kind).mkdir(parents=True, exist_ok=True)
            with ExitStack() as stack:
                files = [stack.enter_context((shards / f"{n}.jsonl").open("wb")) for n in range(SHARDS)]
                lines = stack.enter_context((folder / f"{kind}.jsonl").open("rb"))
                for line, file in zip(lines, cycle(files)):
                    file.write(line)
        side.write_text("".join(json.dumps(row) + "\n" for row in SIDE_INPUT))
    return folder
