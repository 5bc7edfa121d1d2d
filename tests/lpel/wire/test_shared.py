import asyncio
import contextlib
import gc
import glob
import importlib
import os
import pickle
import secrets
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pyarrow as pa
import pytest

import lpel
import snet
from lpel.scheduler.frames import Frame, Frames, Origin
from lpel.scheduler.job_state import JobState
from lpel.wire.messages import Load
from lpel.wire.pickled import Pickled
from lpel.wire.shared_values import NodeValues
from snet.model.frozen import Frozen


def mapped_file(array):
    """The inode of the file in whose pages an array lies, or 0."""
    with open("/proc/self/maps") as maps:
        for words in map(str.split, maps):
            start, end = (int(address, 16) for address in words[0].split("-"))
            if start <= array.ctypes.data < end:
                return int(words[4])
    return 0


def test_cores_read_arrays_in_the_one_place_where_they_lie(session):
    numbers = np.arange(400_000.0)
    data = snet.shared({"whole": numbers, "scattered": numbers[::2], "arrow": pa.array(numbers), "n": 3})

    def look(name):
        array = np.asarray(data.value[name])
        return {"file": mapped_file(array), "last": array[-1]}

    results = list(
        session.submit(snet.box(look), [{"name": name} for name in ("whole", "scattered", "arrow")] * 20)
    )

    assert {result["file"] for result in results} == {mapped_file(data.value["whole"])} != {0}
    assert [result["last"] for result in results[:3]] == [399_999, 399_998, 399_999]
    assert len(pickle.dumps(data)) < 200


@pytest.mark.parametrize("kind", ["M8[s]", "m8[ns]", [("at", "M8[D]"), ("n", "i4")]])
def test_arrays_of_times_are_not_copied_either(kind):
    times = np.arange(20_000).reshape(2, -1).T.astype(kind)

    found = snet.shared(times).value

    assert (found.dtype, found.tolist()) == (times.dtype, times.tolist())
    assert mapped_file(found)
    assert not found.flags.writeable


def test_a_value_keeps_the_shared_values_inside_it(anywhere):
    outer = snet.shared({"inner": snet.shared(5)})
    gc.collect()

    assert list(anywhere.submit(snet.box(lambda: {"x": outer.value["inner"].value}), [{}])) == [{"x": 5}]


def test_a_class_in_a_value_sees_what_a_box_would_see(anywhere):
    class Model:
        def predict(self):
            return str(scale)

    model = snet.shared(Model())
    predict = snet.box(lambda: {"y": model.value.predict()})

    for scale in (1, 2):
        assert list(anywhere.submit(predict, [{}] * 9)) == [{"y": str(scale)}] * 9
        assert model.value.predict() == Model().predict() == str(scale)


def test_a_class_that_cannot_travel_fails_only_the_jobs_that_read_it(session):
    class Guarded:
        lock = threading.Lock()

    data = snet.shared(Guarded())

    assert list(session.submit(snet.map(dict), [{}])) == [{}]
    with pytest.raises(snet.ProgramError, match=r"snet\.shared value cannot be pickled.*lock"):
        list(session.submit(snet.box(lambda: {"x": data.value}), [{}]))


def test_a_program_file_can_share_its_own_classes_and_functions(command, tmp_path):
    (tmp_path / "program.py").write_text(
        "import dataclasses, snet\n"
        "@dataclasses.dataclass(frozen=True)\n"
        "class Key: name: str\n"
        "def shout(text): return text.upper() + ending\n"
        "actions = snet.shared({Key('a'): shout})\n"
        "ending = '!'\n"
        "net = snet.map(lambda record: {'out': actions.value[Key(record['line'])]('hi')})\n"
    )
    (tmp_path / "in.txt").write_text("a\n")

    done = command("run", "program.py", "--input", "in.txt", "--output", "-")

    assert done.stdout.strip() == '{"out":"HI!"}', done.stderr


@pytest.mark.parametrize("size", [3, 100_000])
def test_the_value_is_a_copy_that_cannot_be_written_to(anywhere, size):
    original = np.zeros(size)
    data = snet.shared(original)
    original += 1

    assert list(anywhere.submit(snet.box(lambda: {"sum": data.value.sum()}), [{}])) == [{"sum": 0}]
    with pytest.raises(snet.BoxError, match="read-only"):
        list(anywhere.submit(snet.box(lambda: data.value.fill(2)), [{}]))
    with pytest.raises(snet.ProgramError, match="a box cannot set a shared value"):
        list(anywhere.submit(snet.box(lambda: data.set(1)), [{}]))


@pytest.mark.parametrize("kind", ["plain", "async", "class"])
def test_a_job_keeps_the_value_that_it_was_submitted_with(anywhere, kind):
    round_number, gate = snet.shared(1), threading.Event()

    async def waiting():
        await asyncio.sleep(0)
        return {"round": round_number.value}

    class Built:
        def __init__(self):
            self.round = round_number.value

        def __call__(self):
            return {"round": self.round}

    def gated():
        yield {}
        gate.wait()
        yield from [{}] * 5

    net = snet.box({"plain": lambda: {"round": round_number.value}, "async": waiting, "class": Built}[kind])
    first = anywhere.submit(net, gated())
    round_number.set(2)
    second = list(anywhere.submit(net, [{}] * 5))
    gate.set()

    assert (list(first), second, round_number.value) == ([{"round": 1}] * 6, [{"round": 2}] * 5, 2)


def test_it_reaches_records_generated_sources_and_the_threads_of_a_box(anywhere):
    data = snet.shared("here")

    def look(carried, made):
        with ThreadPoolExecutor() as pool:
            return {"seen": [made, carried.value, pool.submit(lambda: data.value).result()]}

    source = lpel.generate(lambda n: {"made": data.value, "carried": data}, range(1))

    assert [result["seen"] for result in anywhere.submit(snet.box(look), source)] == [["here"] * 3]


@pytest.fixture
def imported(tmp_path, monkeypatch):
    """Imports a module with these lines and a box that gives the contents of its dict `values`."""
    name = f"shares_{secrets.token_hex(4)}"

    def load(*lines):
        look = "@snet.box\ndef look(): return {name: each.value for name, each in values.items()}"
        (tmp_path / f"{name}.py").write_text("\n".join(["import os, snet", *lines, look]))
        monkeypatch.syspath_prepend(tmp_path)
        return importlib.import_module(name)

    yield load
    del sys.modules[name]


def test_a_value_made_by_importing_a_module_is_not_made_again_on_the_cores(session, imported):
    module = imported("values = {name: snet.shared((name, os.getpid())) for name in 'ab'}")

    [before] = session.submit(module.look, [{}])
    module.values["b"].set("changed")
    [after] = session.submit(module.look, [{}])

    assert before == {"a": ("a", os.getpid()), "b": ("b", os.getpid())}
    assert after == before | {"b": "changed"}


def test_a_module_may_make_its_values_in_another_order_on_the_cores(session, imported):
    module = imported(
        f"names = 'abc' if os.getpid() == {os.getpid()} else 'cab'",
        "values = {name: snet.shared(name.upper()) for name in names}",
    )
    module.values["b"].set("changed")

    assert list(session.submit(module.look, [{}])) == [{"a": "A", "b": "changed", "c": "C"}]


def test_a_reloaded_module_replaces_its_values_on_the_cores(session, imported, tmp_path):
    (data := tmp_path / "data.txt").write_text("old")
    module = imported("import pathlib", f"values = {{'a': snet.shared(pathlib.Path('{data}').read_text())}}")
    before, old = list(session.submit(module.look, [{}] * 9)), module.values["a"]

    data.write_text("new")
    after = list(session.submit(importlib.reload(module).look, [{}] * 9))

    assert (before, after, old.value) == ([{"a": "old"}] * 9, [{"a": "new"}] * 9, "old")


def test_a_module_may_set_its_value_as_it_is_imported(session, imported):
    module = imported("values = {'a': snet.shared(None)}", "values['a'].set(os.getpid())")

    assert list(session.submit(module.look, [{}])) == [{"a": os.getpid()}]


def test_a_value_made_after_its_job_is_an_error_that_says_so(session):
    gate = threading.Event()

    def late():
        gate.wait()
        yield {"data": snet.shared(1)}

    job = session.submit(snet.box(lambda data: {"seen": data.value}), late())
    gate.set()

    with pytest.raises(snet.ProgramError, match="made after its job was submitted"):
        list(job)


def test_the_cores_of_another_node_share_one_copy_until_they_move_on():
    values, data = NodeValues(), Frozen.of(np.ones(100_000))

    def is_sent(core, *held):
        load = Load(core, 1, Pickled("program"), {each.id: each.data for each in held})
        values.leave(core, load)
        return any(load.shared.values())

    assert [is_sent(0, data), is_sent(1, data), is_sent(0), is_sent(1, data)] == [True, False, False, False]
    assert [is_sent(1), is_sent(0, data)] == [False, True]


def test_what_cannot_be_pickled_is_refused_at_once():
    with pytest.raises(snet.ProgramError, match=r"snet\.shared cannot store <unlocked"):
        snet.shared(threading.Lock())


def test_old_values_are_freed_in_every_process(anywhere, eventually):
    def is_open(inode):
        for process in [psutil.Process(), *psutil.Process().children(recursive=True)]:
            for file in glob.glob(f"/proc/{process.pid}/fd/*"):
                with contextlib.suppress(OSError):
                    if "memfd:lpel" in os.readlink(file) and os.stat(file).st_ino == inode:
                        return True
        return False

    def one_round():
        data = snet.shared(np.ones(100_000))
        list(anywhere.submit(snet.box(lambda: {"sum": data.value.sum()}), [{}] * 20, latency="1s"))
        return mapped_file(data.value), weakref.ref(data)

    inode, first = one_round()

    def is_freed():
        gc.collect()
        one_round()
        return first() is None and not is_open(inode)

    eventually(is_freed)


def test_the_conductor_lets_go_of_an_ended_job_without_the_collector(eventually):
    def jobs():
        return [each for each in gc.get_objects() if type(each) is JobState and each.submit.name == "brief"]

    gc.disable()
    try:
        with lpel.launch(inline=True) as session:
            assert list(session.submit(snet.map(dict), [{}], name="brief")) == [{}]
            eventually(lambda: not jobs())
    finally:
        gc.enable()


def test_unfinished_frames_let_go_of_their_payloads_without_the_collector():
    frames, payload = Frames(), {"a set, which can be referred to weakly"}
    for number in range(3):
        frames.append(Frame(Origin(number, 1, [], 0.0, 0, {}), (number,), 0, 1, [payload], 0))
    held = weakref.ref(payload)

    del frames, payload

    assert held() is None
