"""Each engine starts, and gives a function that runs a job on a corpus and writes JSON Lines to a folder."""

from __future__ import annotations

import contextlib
import dataclasses
import multiprocessing
import operator
import os
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import msgspec

from benchmarks.engines import loopback_addresses
from benchmarks.mapreduce.corpus import Corpus

Run = Callable[[Corpus, Path], None]

CORES = len(os.sched_getaffinity(0))
RESULTS = {"word_count": "n", "inverted_index": "documents"}
_PEER_BATCH = {"word_count": 50_000, "inverted_index": 2_000}


@contextlib.contextmanager
def ours(variant: str) -> Iterator[Run]:
    import lpel

    def run(corpus: Corpus, out: Path) -> None:
        net = our_net(corpus.job, variant)
        session.submit(net, lpel.read(corpus.whole), lpel.write(out / "0.jsonl")).wait()

    with lpel.launch() as session:
        yield run


def our_net(job: str, variant: str) -> Any:
    import snet
    from examples.mapreduce import inverted_index, word_count

    if job == "inverted_index":
        return inverted_index.in_columns if variant else inverted_index.net
    if variant == "generator":
        return snet.box(each_word) >> snet.fold("word", n=snet.count())
    if variant == "shuffled":
        # An aggregate that cannot be merged has every pair sent to the lane of its key.
        unmerged = dataclasses.replace(snet.count(), merge=None)
        return word_count.split >> snet.explode("word") >> snet.fold("word", n=unmerged)
    return word_count.in_columns if variant == "columns" else word_count.net


def each_word(line: str) -> Iterator[dict[str, str]]:
    for word in line.split():
        yield {"word": word}


@contextlib.contextmanager
def bytewax(variant: str) -> Iterator[Run]:
    """One process for each core, with a shard each."""

    def run(corpus: Corpus, out: Path) -> None:
        pool.map(partial(_bytewax_process, variant, corpus, out, loopback_addresses(CORES)), range(CORES), 1)

    with multiprocessing.Pool(CORES) as pool:
        yield run


def _bytewax_process(variant: str, corpus: Corpus, out: Path, addresses: list[str], process: int) -> None:
    import bytewax.operators as op
    from bytewax.connectors.files import DirSource
    from bytewax.dataflow import Dataflow
    from bytewax.testing import cluster_main

    from benchmarks.engines.bytewax_flows import Calling

    flow, label = Dataflow("bench"), RESULTS[corpus.job]
    batch = _PEER_BATCH[corpus.job] if variant == "combined" else 1000
    lines = op.input("in", flow, DirSource(corpus.shards, batch_size=batch))
    if variant == "combined":
        combine = _count_lines if corpus.job == "word_count" else _index_lines
        totals = op.reduce_final("reduce", op.flat_map_batch("combine", lines, combine), operator.iadd)
    elif corpus.job == "word_count":
        totals = op.count_final("count", op.flat_map("split", lines, str.split), lambda word: word)
    else:
        totals = op.reduce_final("reduce", op.flat_map("split", lines, _postings), operator.iadd)
    encode = msgspec.json.Encoder().encode_lines
    with (out / f"{process}.jsonl").open("wb") as file:
        write = Calling(lambda items: file.write(encode([{"word": w, label: total} for w, total in items])))
        op.output("out", totals, write)
        # A process that finds an earlier one not yet listening sleeps for a second.
        time.sleep(0.01 * process)
        cluster_main(flow, addresses, process)


def _postings(line: str) -> list[tuple[str, list[int]]]:
    document = msgspec.json.decode(line)
    return [(word, [document["id"]]) for word in set(document["text"].split())]


def _count_lines(lines: list[str]) -> Any:
    return Counter(" ".join(lines).split()).items()


def _index_lines(lines: list[str]) -> Any:
    index = defaultdict(list)
    for document in map(msgspec.json.decode, lines):
        number = document["id"]
        for word in set(document["text"].split()):
            index[word].append(number)
    return index.items()


@contextlib.contextmanager
def ray_data(variant: str) -> Iterator[Run]:
    """`map_batches` on Arrow, combined by hand, then `groupby`. Row by row it takes many minutes."""
    from benchmarks.engines.ray_data import started

    def run(corpus: Corpus, out: Path) -> None:
        options: Any = {"batch_format": "pyarrow", "zero_copy_batch": True, "batch_size": None}
        if corpus.job == "word_count":
            counts = data.read_text(str(corpus.shards)).map_batches(_count_table, **options)
            totals = counts.groupby("word").aggregate(data.aggregate.Sum("n", alias_name="n"))
        else:
            postings = data.read_json(str(corpus.shards)).map_batches(_index_table, **options)
            totals = postings.repartition(CORES, keys=["word"]).map_batches(_joined_lists, **options)
        totals.write_json(str(out))

    with started() as data:
        yield run


def _count_table(table: Any) -> Any:
    import pyarrow as pa
    import pyarrow.compute as pc

    counts = pc.value_counts(pc.list_flatten(pc.utf8_split_whitespace(table["text"])))
    return pa.table({"word": counts.field("values"), "n": counts.field("counts")})


def _index_table(table: Any) -> Any:
    import pyarrow as pa
    import pyarrow.compute as pc

    words = pc.utf8_split_whitespace(table["text"].combine_chunks())
    pairs = pa.table({"word": words.flatten(), "id": table["id"].take(pc.list_parent_indices(words))})
    return pairs.group_by("word").aggregate([("id", "distinct")])


def _joined_lists(table: Any) -> Any:
    import pyarrow as pa
    import pyarrow.compute as pc

    lists = table["id_distinct"].combine_chunks()
    pairs = pa.table({"word": table["word"].take(pc.list_parent_indices(lists)), "id": lists.flatten()})
    return pairs.group_by("word").aggregate([("id", "list")]).rename_columns({"id_list": "documents"})


@contextlib.contextmanager
def duckdb(variant: str) -> Iterator[Run]:
    import duckdb

    duckdb.execute("set enable_progress_bar = false")

    queries = {
        "word_count": """select word, count(*) n from (select unnest(string_split(line, ' ')) word
            from read_csv($path, columns={line: 'text'}, header=false, auto_detect=false)) group by word""",
        "inverted_index": """select word, list(id) documents from (select id,
            unnest(list_distinct(string_split(text, ' '))) word from read_json($path)) group by word""",
    }

    def run(corpus: Corpus, out: Path) -> None:
        copy = f"copy ({queries[corpus.job]}) to '{out / '0.jsonl'}' (format json)"
        duckdb.execute(copy, {"path": str(corpus.whole)})

    yield run


@contextlib.contextmanager
def polars(variant: str) -> Iterator[Run]:
    import polars as pl

    def run(corpus: Corpus, out: Path) -> None:
        if corpus.job == "word_count":
            lines = pl.scan_csv(corpus.whole, has_header=False, new_columns=["line"])
            totals = (
                lines.select(word=pl.col("line").str.split(" ")).explode("word").group_by("word").len("n")
            )
        else:
            words = pl.scan_ndjson(corpus.whole).select(
                "id", word=pl.col("text").str.split(" ").list.unique()
            )
            totals = words.explode("word").group_by("word").agg(documents="id")
        totals.sink_ndjson(out / "0.jsonl")

    yield run
