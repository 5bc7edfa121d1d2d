"""Whether an engine's output holds the same rows as DuckDB's answer, in any order."""

from pathlib import Path

from benchmarks.nexmark.with_duckdb import QUERIES, connect

_TIMES = {"start", "end", "dateTime", "expires", "bid_dateTime"}
# Engines that the query lets differ, and the labels that must still agree. Flink SQL can order sales only by
# their window. It also drops the wall clock's last window when the input ends.
_PARTLY = {("flink", "q6"): ["seller"], ("flink", "q12"): []}


class Answers:
    def __init__(self, folder: Path) -> None:
        self._database = connect(folder)
        self._digests: dict[tuple[str, ...], object] = {}

    def agrees(self, engine: str, name: str, output: Path) -> bool:
        expected = self._database.sql(QUERIES[int(name[1:])])
        types = dict(zip(expected.columns, map(str, expected.types), strict=True))
        labels = _PARTLY.get((engine, name), list(types))
        if not labels:
            return True
        if engine == "pathway" and "id" in types:  # It keeps that name for itself.
            found = self._read(name, output, [*types, "number"], True).select("* replace (number as id)")
        else:
            found = self._read(name, output, list(types), has_header=engine != "flink")
        if name == "q12":  # Where the wall clock cuts its windows is not the input's to say.
            found = found.aggregate("bidder, sum(bid_count::bigint) bid_count")
        row = ", ".join(_plain(label, types[label]) for label in labels)
        digest = f"count(*), sum(hash({row}))"
        if (key := (name, *labels)) not in self._digests:
            self._digests[key] = expected.aggregate(digest).fetchall()
        return found.aggregate(digest).fetchall() == self._digests[key]

    def _read(self, name: str, output: Path, labels: list[str], has_header: bool):
        parts = [each for each in output.rglob("[!._]*") if each.is_file()] if output.is_dir() else [output]
        paths, texts = list(map(str, parts)), dict.fromkeys(labels, "text")
        if name == "q10":
            options = {"header": has_header, "names": labels[:-2], "all_varchar": True}
            return self._database.read_csv(paths, hive_types_autocast=False, **options)
        return self._database.read_json(paths, columns=texts, format="newline_delimited")


def _plain(label: str, kind: str) -> str:
    """Engines spell times differently, and add fractions in different orders."""
    if label in _TIMES:
        return f'"{label}"::timestamp'
    return f'"{label}"::double::float' if kind == "DOUBLE" else f'"{label}"::text'
