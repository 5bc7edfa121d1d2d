import random

import pytest

import lpel
import snet
from lpel.simulation.workload import trace_workload


@pytest.fixture
def read(tmp_path):
    def written(text, encoding="utf-8"):
        (tmp_path / "t.csv").write_text(text, encoding, newline="")
        return lpel.read_trace(tmp_path / "t.csv")

    return written


@pytest.mark.parametrize(
    "text",
    [
        "t,work\n10,2\n10.5,4000\n",
        "\ufeffT, Work\r\n10, 2\r\n\r\n10.5, 4000",
        "Requests, as exported\n\nwork;note;t\n2;a;10\n4000;b;10,5\n;;\n",
        '"t"\t"work"\n"1e1"\t"2"\n"10.5"\t"4000"\n',
    ],
)
def test_a_trace_is_read_however_a_spreadsheet_saved_it(read, text):
    assert read(text) == lpel.Trace([0, 0.5], [1, 1], 1, work=[2, 4000])


def test_counts_are_spread_evenly_and_the_last_row_gets_the_mean_interval(read):
    pace = read("t,count\n0,2\n1,0\n4,4\n").pace()
    assert [pace.due(n) for n in range(7)] == [0, 0.5, 4, 4.5, 5, 5.5, 6]
    assert [pace.count_by(t) for t in (-1, 0, 0.6, 3.9, 4, 5.9)] == [0, 1, 2, 2, 3, 6]


@pytest.mark.parametrize("seed", range(5))
def test_a_simulation_offers_records_when_a_live_job_would(seed):
    draw = random.Random(seed)
    times = [0, *sorted(draw.randrange(20) / 2 for _ in range(30))]
    trace = lpel.Trace(times, [draw.randrange(5) for _ in times], 11)
    workload = trace_workload(trace, "", service=1, spread=None, stages=None, seed=0)
    assert workload.arrivals == pytest.approx([trace.pace().due(n) for n in range(trace.records)])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "line 1: no header"),
        ("0,1\n1,1\n", "line 1: no header"),
        ("t,work\n", "has no arrivals"),
        ("t,count\n0,0\n", "has no arrivals"),
        ("t,t\n0,1\n", "line 1: the header has the label 't' 2 times"),
        ("t,counts\n0,10\n", "line 1: the column 'counts' would be ignored"),
        ("t,work\n0,1\n\n1,lots\n", "line 4: 'work' is 'lots'"),
        ("t,T\n0,1\n", "line 1: a column is named twice"),
        ("t,work\n0,1\n1,\n", "line 3: work is empty"),
        ("t,work\n0,-1\n", "line 2: work is -1"),
        ("t,work\nnan,1\n", "line 2: t is nan"),
        ("t,work\n0,1,2\n", "line 2: this row has 3 cells"),
        ("t\n0\n2\n1\n", "line 4: t goes back"),
        ("t,count\n0,1.500\n", "line 2: 'count' is '1.500'"),
        ("t;work\n0;4,818\n", "line 2: 'work' is '4,818'"),
        ("t;work\n0;4.818\n", "line 2: 'work' is '4.818'.*thousands"),
        ("# ralpel trace format 2\nt\n0\n", "line 1: format 2 is newer"),
        ("t\n" + "1" * 200_000, "line 2: 't' is '111"),
    ],
    ids=lambda text: repr(text[:24]),
)
def test_a_malformed_trace_names_its_line(read, text, message):
    with pytest.raises(lpel.InputError, match=rf"t\.csv.*{message}"):
        read(text)


def test_a_trace_that_is_missing_or_not_utf_8_says_so(read):
    with pytest.raises(lpel.InputError, match="Save the file as UTF-8"):
        read("t\n0\n", "utf-16")
    with pytest.raises(lpel.InputError, match=r"cannot read the trace nowhere\.csv"):
        lpel.read_trace("nowhere.csv")


def test_numbered_stages_keep_their_order_when_columns_are_moved(read):
    assert list(read("stage:10 c,t,stage:2 b\n1,0,1\n").stages) == ["2 b", "10 c"]


def test_format_1_is_still_read(traces):
    report = lpel.simulate(trace=traces / "recorded_format_1.csv", governor="max")
    assert [stage.name for stage in report.stages] == ["0 parse", "1 n by key", "2 route"]
    assert (report.records_out, report.stages[0].cpu_seconds) == (12, pytest.approx(0.07436, rel=1e-3))


def test_a_recording_has_each_records_arrival_and_its_cost_on_the_chip(tmp_path):
    net = snet.map(lambda record: {"n": sum(range(20_000))}) >> snet.map(dict)
    options = {"rate": 100, "fuse": False, "chip": "scc-island", "governor": "max"}
    live = lpel.run(net, [{}] * 20, record=tmp_path / "job.csv", inline=True, **options)
    trace = lpel.read_trace(tmp_path / "job.csv")
    assert trace.times == pytest.approx([n / 100 for n in range(20)], abs=1e-5)
    assert len(trace.stages) == len(live.stages)
    replayed = lpel.simulate(trace=trace, chip="scc-island", governor="max")
    # Time that a firing spent off the CPU is recorded as work too.
    assert replayed.cpu_seconds >= live.cpu_seconds * live.slowdown * 0.999
    assert replayed.mean_watts == pytest.approx(live.mean_watts)
