"""What a box prints, logs and warns of on a core arrives as it does inline."""

import asyncio
import contextlib
import ctypes
import importlib
import logging
import multiprocessing
import os
import subprocess
import sys
import threading
import warnings

import pytest

import lpel
import snet


def run(session, action, count=1, **options):
    def call(x):
        action(x)
        return {}

    return list(session.submit(snet.box(call), [{"x": x} for x in range(count)], **options))


def test_every_way_of_printing_arrives_in_order_before_the_job_ends(each_engine, capsys):
    def say(x):
        print("print é")
        os.write(sys.stdout.fileno(), b"descriptor\n")
        ctypes.CDLL(None).printf(b"native\n")
        subprocess.run(["sh", "-c", "echo child >&2"], stderr=sys.stderr, check=True)
        os.system("echo shell > /dev/stderr")
        (forked := multiprocessing.get_context("fork").Process(target=print, args=["forked"])).start()
        forked.join()
        sys.stdout.buffer.write(b"bytes \xff\n")
        print("no line end", end="")

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        run(each_engine, say)

    expected = "print é\ndescriptor\nnative\nchild\nshell\nforked\nbytes \\xff\nno line end"
    assert capsys.readouterr() == ("", expected)


def test_native_code_may_print_more_than_a_pipe_holds_without_letting_python_run(session, capsys):
    run(session, lambda x: ctypes.PyDLL(None).puts(b"a" * 3_000_000))

    assert len(capsys.readouterr().err) == 3_000_001


def test_the_last_words_of_a_core_that_crashes_arrive(each_engine, capsys, caplog):
    def crash(x):
        logging.getLogger("app").error("about to crash")
        ctypes.PyDLL(None).puts(b"out of cheese")
        os.kill(os.getpid(), 9)

    with pytest.raises(snet.BoxError, match="kills its core"):
        run(each_engine, crash)

    assert "out of cheese\n" in capsys.readouterr().err
    assert "about to crash" in caplog.messages


def test_a_box_that_closes_standard_output_harms_no_later_job(session, capsys):
    run(session, lambda x: sys.stdout.close(), count=50)
    run(session, print, count=3)

    assert sorted(capsys.readouterr().err.split()) == ["0", "1", "2"]


def test_records_keep_their_level_place_exception_and_extras(each_engine, caplog):
    def log(x):
        logger = logging.getLogger("app.part")
        logger.debug("too fine")
        logging.getLogger("other").info("too fine for another logger")
        logger.info("seen %d%%", x, extra={"tags": {"a": 1}, "lock": threading.Lock()})
        try:
            {}["key"]
        except KeyError:
            logger.exception("failed")

    with caplog.at_level(logging.INFO, "app"):
        run(each_engine, log)

    seen, failed = caplog.records
    assert (seen.name, seen.levelname, seen.funcName) == ("app.part", "INFO", "log")
    assert (seen.getMessage(), seen.tags) == ("seen 0%", {"a": 1})
    assert "lock" in seen.lock
    assert failed.exc_info[0] is KeyError
    assert '{}["key"]' in caplog.text
    assert '{}["key"]' in logging.Formatter().formatException(failed.exc_info)


def test_jobs_that_share_a_core_each_keep_their_own_levels_and_output(caplog):
    def talker(name):
        async def talk(x):
            await asyncio.sleep(0.002)
            logging.getLogger("app").info(name)
            # The other job gets turns in the middle of this line.
            print(name, end="")
            await asyncio.sleep(0.002)
            print()
            return {}

        return snet.box(talk, concurrency=1)

    heard = []
    with lpel.launch(cores=1, engine="processes") as session:
        receive = lpel.Job._receive
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(lpel.Job, "_receive", lambda job, m: (heard.append((job, m)), receive(job, m)))
            quiet = session.submit(talker("quiet"), [{"x": 0}] * 50, len, name="quiet")
            with caplog.at_level(logging.INFO, "app"):
                loud = session.submit(talker("loud"), [{"x": 0}] * 50, len, name="loud")
                quiet.wait(), loud.wait()

    assert caplog.messages == ["loud"] * 50
    for job in (quiet, loud):
        printed = "".join(getattr(message, "text", "") for owner, message in heard if owner is job)
        assert printed == f"{job.name}\n" * 50


def test_a_handler_that_a_module_adds_as_it_is_imported_writes_once(session, tmp_path, monkeypatch):
    (tmp_path / "chatty.py").write_text(f"""
import logging
logger = logging.getLogger("chatty")
logger.addHandler(logging.FileHandler({str(tmp_path / "log")!r}))
def note(x):
    logger.warning("noted")
    return {{}}
""")
    monkeypatch.syspath_prepend(tmp_path)

    list(session.submit(snet.box(importlib.import_module("chatty").note), [{"x": 1}]))

    assert (tmp_path / "log").read_text() == "noted\n"


def test_a_handler_and_level_that_only_a_box_sets_up_work_on_its_core(session, tmp_path):
    def log(x):
        logger = logging.getLogger("only.here")
        logger.setLevel(logging.DEBUG)
        with contextlib.closing(logging.FileHandler(tmp_path / "log")) as handler:
            logger.addHandler(handler)
            logger.debug("fine")
            logger.removeHandler(handler)

    run(session, log)

    assert (tmp_path / "log").read_text() == "fine\n"


def test_a_record_that_cannot_be_formatted_is_reported_and_fails_nothing(session, capsys):
    assert run(session, lambda x: logging.getLogger("app").error("%d", "text")) == [{"x": 0}]
    assert "Logging error" in capsys.readouterr().err


def test_warnings_obey_the_scripts_filters(each_engine):
    class Stale(UserWarning):
        pass

    def warn(x):
        warnings.warn("stale", Stale, stacklevel=1)

    for action, count in [("always", 20), ("default", 1), ("ignore", 0)]:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter(action, Stale)
            run(each_engine, warn, count=20)
        assert [(each.category, str(each.message)) for each in caught] == [(Stale, "stale")] * count

    with warnings.catch_warnings(), pytest.raises(snet.BoxError, match="Stale: stale"):
        warnings.simplefilter("error", UserWarning)
        run(each_engine, warn)
