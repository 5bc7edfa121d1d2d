"""With `lateness=`, windows close while a folder is being read, as far as its unread files allow."""

import lpel
import snet


@snet.box
def parse(line):
    return {"t": int(line) - 1000}


@snet.box
def parse_aloud(line):
    print(end="")
    return {"t": int(line) - 1000}


def run(folder, files, before=parse):
    for number, times in enumerate(files):
        (folder / f"{number}.txt").write_text("".join(f"{1000 + time}\n" for time in times))
    net = before >> snet.window(10, time="t", lateness=2, late="emit", n=snet.count())
    outputs = lpel.stream(net, lpel.read(folder), inline=True)
    return [output["t"] if output.get("late") else (output["start"], output["n"]) for output in outputs]


def test_windows_close_before_the_last_file(tmp_path):
    # The record at 5 shows whether its window has closed by then.
    files = [range(20), [], [*range(20, 30), 5], range(30, 40)]
    assert run(tmp_path, files) == [(0, 10), (10, 10), 5, (20, 10), (30, 10)]


def test_a_file_that_starts_early_holds_the_watermark_back(tmp_path):
    assert run(tmp_path, [range(20), range(20, 30), [9, 30]]) == [(0, 11), (10, 10), (20, 10), (30, 1)]


def test_a_box_that_may_have_effects_is_not_run_ahead(tmp_path):
    files = [range(20), [*range(20, 30), 5], range(30, 40)]
    assert run(tmp_path, files, parse_aloud) == [(0, 11), (10, 10), (20, 10), (30, 10)]
