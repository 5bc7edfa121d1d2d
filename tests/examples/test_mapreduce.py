"""The programs of examples/mapreduce, each against a result that was found in another way."""

import json
import subprocess
import sys
from pathlib import Path

import duckdb
import numpy as np
import pytest
from sklearn.cluster import KMeans

import lpel
from examples.mapreduce import (
    grep,
    histogram,
    inverted_index,
    k_means,
    linear_regression,
    rankboost,
    rating_sums,
    ship_mode_average,
    word_count,
)

EXAMPLES = Path(__file__).parents[2] / "examples"
VOYAGE = EXAMPLES / "data" / "voyage.txt"


def shell(line):
    environment = {"LC_ALL": "C", "PATH": "/usr/bin:/bin"}
    with VOYAGE.open() as text:
        return subprocess.check_output(line, shell=True, stdin=text, env=environment).decode().splitlines()


def rows(session, net, path):
    return sorted(tuple(record.values()) for record in session.submit(net, lpel.read(path)))


def write_lines(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


@pytest.mark.parametrize("net", [word_count.net, word_count.in_columns])
def test_word_count(session, net):
    counted = map(str.split, shell("tr -s '[:space:]' '\\n' | grep . | sort | uniq -c"))

    assert rows(session, net, VOYAGE) == sorted((word, int(n)) for n, word in counted)


def test_grep(command):
    found = command("run", grep.__file__, "--input", VOYAGE, "--inline").stdout.splitlines()

    assert len(found) > 100
    assert [json.loads(line)["line"] for line in found] == shell(r"grep -E '\b[A-Z][a-z]+ [A-Z][a-z]+\b'")


@pytest.mark.parametrize("net", [inverted_index.net, inverted_index.in_columns])
def test_inverted_index(session, net, tmp_path):
    paragraphs = [" ".join(text.replace('"', "").split()) for text in VOYAGE.read_text().split("\n\n")]
    path = write_lines(tmp_path / "in.jsonl", ({"id": n, "text": text} for n, text in enumerate(paragraphs)))
    query = """select word, list(distinct id order by id) from
        (select id, unnest(string_split(text, ' ')) word from read_json(?)) where word != '' group by word"""

    assert rows(session, net, path) == sorted(duckdb.execute(query, [str(path)]).fetchall())


def test_ship_mode_average(session, tmp_path):
    generate = [Path(sys.executable).with_name("tpchgen-cli"), "csv", "-s", "0.01", "--tables", "lineitem"]
    subprocess.run(generate, cwd=tmp_path, check=True, capture_output=True)
    path = tmp_path / "lineitem.csv"
    query = "select l_shipmode, count(*), avg(l_extendedprice * (1 - l_discount)) from read_csv(?) group by 1"
    expected = sorted(duckdb.execute(query, [str(path)]).fetchall())

    assert len(expected) == 7
    assert rows(session, ship_mode_average.net, path) == [
        (*row[:2], pytest.approx(row[2], rel=1e-12)) for row in expected
    ]


def test_rating_sums(session, tmp_path):
    random = np.random.default_rng(1)
    reviews = zip(random.zipf(2, 5000).tolist(), random.choice([1, 2, 3, 4, 5, None], 5000), strict=True)
    path = write_lines(tmp_path / "in.jsonl", ({"category": f"c{c}", "rating": r} for c, r in reviews))
    query = "select category, count(rating), coalesce(sum(rating), 0) from read_json(?) group by 1"

    assert rows(session, rating_sums.net, path) == sorted(duckdb.execute(query, [str(path)]).fetchall())


def test_histogram(session):
    path = EXAMPLES / "data" / "greenhouse.csv"
    counts, edges = np.histogram(np.loadtxt(path, delimiter=",", skiprows=1, usecols=1), np.arange(120))

    assert rows(session, histogram.net, path) == [(e, n) for e, n in zip(edges, counts, strict=False) if n]


def test_linear_regression(session, tmp_path):
    random = np.random.default_rng(1)
    x = random.uniform(0, 100, 20_000)
    y = 3 * x - 7 + random.normal(0, 5, len(x))
    np.savetxt(tmp_path / "in.csv", np.c_[x, y], "%.17g", ",", header="x,y", comments="")

    [line] = rows(session, linear_regression.net, tmp_path / "in.csv")

    assert line == pytest.approx(tuple(np.polyfit(x, y, 1)), rel=1e-9)


def test_k_means(session):
    random = np.random.default_rng(1)
    points = random.normal(size=(50_000, 3)) + random.choice(4 * np.eye(3), 50_000)
    expected = KMeans(3, init=points[:3], n_init=1, tol=0).fit(points).cluster_centers_

    assert k_means.k_means(session, points, points[:3]) == pytest.approx(expected, abs=1e-9)


def test_rankboost_equals_the_algorithm_with_a_weight_for_every_pair(session):
    levels, is_relevant = rankboost.made_up_documents(features=5, documents=300)
    passes = (levels[:, None, :] > np.arange(256)[:, None]).astype(float)
    good, bad = passes[..., is_relevant], passes[..., ~is_relevant]
    pairs, expected = np.ones((good.shape[-1], bad.shape[-1])), []
    for _ in range(6):
        pairs /= pairs.sum()
        edges = good @ pairs.sum(axis=1) - bad @ pairs.sum(axis=0)
        best = np.unravel_index(np.abs(edges).round(12).argmax(), edges.shape)
        vote = np.log((1 + edges[best]) / (1 - edges[best])) / 2
        expected.append(pytest.approx((*best, vote)))
        pairs *= np.exp(vote * (bad[best] - good[best][:, None]))

    assert rankboost.rankboost(rankboost.searching(session, levels), levels, is_relevant, 6) == expected
