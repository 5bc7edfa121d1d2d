"""The runs as tables, with each peer's geometric mean as a multiple of ours."""

from collections.abc import Callable
from statistics import geometric_mean

from tabulate import tabulate

from benchmarks.command import Cost

# By engine, query and number of events.
Runs = dict[tuple[str, str, int], Cost]


def of(runs: Runs, engines: list[str]) -> str:
    queries = sorted({query for _, query, _ in runs}, key=lambda query: int(query[1:]))

    def table(title: str, figure: Callable[[str, str], float | None]) -> str:
        columns = {engine: [figure(engine, query) for query in queries] for engine in engines}
        ratios = {
            engine: [peer / ours for peer, ours in zip(column, columns["lpel"], strict=True) if peer and ours]
            for engine, column in columns.items()
        }
        shown = {"query": [*queries, "mean multiple", "least multiple"]}
        for engine, found in ratios.items():
            if any(columns[engine]):
                shown[engine] = [*columns[engine], *([geometric_mean(found), min(found)] if found else [])]
        return f"{title}\n\n{tabulate(shown, 'keys', 'github', floatfmt='.2f')}"

    def further(engine: str, query: str) -> float | None:
        sizes = sorted(events for *key, events in runs if key == [engine, query])[-2:]
        if len(sizes) < 2:
            return None
        small, large = (runs[engine, query, events].cpu for events in sizes)
        return max(1e6 * (large - small) / (sizes[1] - sizes[0]), 0.001)

    def whole(events: int, field: str) -> Callable[[str, str], float | None]:
        return lambda engine, query: getattr(runs.get((engine, query, events)), field, None)

    parts = [table("CPU µs for each further event, between an engine's two largest inputs", further)]
    for events in sorted({events for *_, events in runs}):
        for field in ("seconds", "megabytes"):
            parts.append(table(f"Whole commands on {events:,} events, in {field}", whole(events, field)))
    return "\n\n".join(parts)
