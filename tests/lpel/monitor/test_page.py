import io
import os
from html.parser import HTMLParser

import pytest
from matplotlib.figure import Figure
from msgspec.structs import replace
from PIL import Image

import lpel
from lpel.monitor.charts import comparison_figure
from lpel.monitor.page import require_writable, write_page
from lpel.monitor.summary import runs_table

PROGRAM = "import snet\nnet = snet.map(lambda record: open('ran', 'w').close() or record)\n"


@pytest.fixture(scope="module")
def reports():
    trace = lpel.Trace([0.0, 2.0], [100, 300], 4.0)
    return {name: lpel.simulate(trace=trace, service=0.1, governor=name) for name in ("max", "paper")}


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.attributes, self.texts = [], [], []
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes += attributes

    def handle_data(self, data):
        self.texts.append(data.strip())


@pytest.fixture
def page_of(tmp_path):
    def write(reports, title="Runs", **options):
        write_page(tmp_path / "page.html", title, reports, **options)
        return Page(tmp_path / "page.html")

    return write


def titles(figure):
    return [axes.get_title(loc="left") for axes in figure.axes]


def column(table, header):
    return [row[table.headers.index(header)] for row in table.rows]


def test_a_page_has_a_chart_for_each_run_and_two_for_all_and_refers_only_to_itself(reports, page_of):
    page = page_of(reports)
    ids = [value for name, value in page.attributes if name == "id"]
    assert page.tags.count("svg") == 4
    assert not {"script", "link", "img", "image", "iframe"} & set(page.tags)
    assert {value[1:] for name, value in page.attributes if name.endswith(("href", "src"))} <= set(ids)
    assert len(set(ids)) == len(ids)


def test_the_same_runs_give_the_same_page(reports, tmp_path):
    for name in "ab":
        write_page(tmp_path / name, "Runs", {"paper": reports["paper"]})
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", ["<script>alert(1)</script>", r"_$\nosuch{$ & 日本", '"><g id="x">'])
def test_users_text_stays_text_in_the_page_and_its_charts(reports, page_of, name):
    run = replace(reports["paper"], governor=name, chip=name, warnings=[name])
    page = page_of({"max": reports["max"], name: run}, title=name)
    assert "script" not in page.tags
    assert ("id", "x") not in page.attributes
    assert name in page.texts
    assert any(text.startswith(f"{name}: ") and "% less" in text for text in page.texts)


def test_a_name_that_is_not_unicode_is_written_all_the_same(reports, page_of):
    name = os.fsdecode(b"caf\xe9")
    assert "caf?" in page_of({name: reports["paper"], "max": reports["max"]}, title=name).texts


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("rows", [0, 1])
def test_a_run_may_have_next_to_no_timeline(reports, page_of, rows):
    run = replace(reports["paper"], timeline=reports["paper"].timeline[:rows], seconds=0.0, joules=0.0)
    assert page_of({"max": run, "other": run}).tags.count("svg") == 1 + 3 * rows
    assert all(len(axes.lines[0].get_xdata()) == 2 * rows for axes in run.plot().axes[:5])


def test_a_page_may_have_no_runs(page_of):
    assert "svg" not in page_of({}).tags


def test_the_table_sets_runs_against_max_and_the_floor(reports):
    top = replace(reports["max"], joules=200.0)
    run = replace(reports["paper"], joules=50.0, energy="measured", latency_target=2.0, records_cancelled=7)
    table = runs_table({"top": top, "run": run}, floor_joules=40.0)
    assert column(table, "energy") == ["200 J modelled", "50.0 J measured"]
    assert column(table, "saving against max") == ["–", "75.0%"]
    assert column(table, "above the floor") == ["400.0%", "25.0%"]
    assert column(table, "target") == ["–", "2.00 s, met"]
    assert column(table, "final backlog") == ["0", "7"]
    assert "saving against max" not in runs_table({"run": run}).headers


def test_a_missed_target_is_marked_in_the_table_and_in_both_charts(reports, page_of):
    runs = {
        name: replace(run, latency_target=1.0, latency_p99=p99)
        for (name, run), p99 in zip(reports.items(), (0.5, 3), strict=True)
    }
    page = page_of(runs)
    assert {"1.00 s, met", "1.00 s, missed", "paper, missed", "target 1.00 s"} <= set(page.texts)
    assert any(text.startswith("paper: ") and text.endswith("p99 3.00 s, missed") for text in page.texts)


def test_a_plot_has_the_papers_five_panels_with_their_thresholds(reports):
    figure = reports["paper"].plot()
    assert titles(figure) == [
        "Offered, records/s",
        "Finished, records/s",
        "Predicted overload",
        "Predicted waiting cores",
        "Power, W modelled",
        "Longest latency, s",
    ]
    assert max(figure.axes[5].lines[0].get_ydata()) == pytest.approx(reports["paper"].latency_max, rel=0.05)
    assert [set(axes.lines[1].get_ydata()) for axes in figure.axes[2:4]] == [{0.2}, {3.0}]
    assert list(figure.axes[4].lines[0].get_ydata()[1:]) == [
        row["watts"] for row in reports["paper"].timeline
    ]


def test_a_plot_without_predictors_shows_what_the_timeline_has(reports):
    on_host = [{name: row[name] for name in row.keys() - {"mhz"}} for row in reports["max"].timeline]
    assert titles(reports["max"].plot())[2:-2] == ["Backlog, records", "Waiting cores", "Mean frequency, MHz"]
    assert titles(replace(reports["max"], timeline=on_host, energy="measured").plot())[2:-1] == [
        "Backlog, records",
        "Waiting cores",
        "Power, W measured",
    ]


def test_a_figure_shows_itself_in_a_notebook(reports):
    figure = comparison_figure(reports)
    assert isinstance(figure, Figure)
    assert Image.open(io.BytesIO(figure._repr_png_())).format == "PNG"


def test_checking_a_path_leaves_nothing_behind(tmp_path):
    require_writable(tmp_path / "page.html")
    assert os.listdir(tmp_path) == []


def test_run_writes_a_page(command, tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)
    done = command("run", "program.py", "--inline", "--rate", 4, "--html", "page.html", stdin="a\n" * 5)
    assert done.returncode == 0
    assert {"program.py", "Power, W modelled"} <= set(Page(tmp_path / "page.html").texts)


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["nowhere/page.html"], "folder does not exist"),
        (["."], "it is a folder"),
        (["-"], "written to a file"),
        (["old.html"], "--overwrite"),
        (["out", "-o", "out"], "the job's output file"),
        (["program.py", "--overwrite"], "the job's program file"),
    ],
)
def test_run_refuses_a_page_that_it_cannot_write_before_the_job_runs(command, tmp_path, arguments, complaint):
    (tmp_path / "program.py").write_text(PROGRAM)
    (tmp_path / "old.html").write_text("old")
    done = command("run", "program.py", "--inline", "--html", *arguments, stdin="a\n")
    assert done.returncode == 1
    assert complaint in done.stderr
    assert sorted(os.listdir(tmp_path)) == ["old.html", "program.py"]


def test_jobs_that_shared_a_chip_are_not_drawn_as_a_choice(page_of):
    job = {"trace": lpel.Trace([0.0], [20], 1.0), "service": 0.01}
    together = lpel.simulate_together([job | {"latency": 0.2}, job | {"latency": 3}], chip="scc-island")

    texts = page_of(dict(zip("ab", together, strict=True))).texts

    assert not any(text.startswith("Energy against") for text in texts)
    assert any("These jobs shared the chip" in text for text in texts)
