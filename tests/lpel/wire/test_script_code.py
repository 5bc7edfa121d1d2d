"""What a script defines works on cores as it does inline."""

import pickle
import runpy
import subprocess
import sys
from types import ModuleType

import lpel
import snet
from lpel.wire.pickling import dumps
from snet.model.frozen import Frozen

SCRIPT = """
import functools, struct, snet

@functools.lru_cache(maxsize=7, typed=True)
def fib(n):
    return n if n < 2 else fib(n - 1) + fib(n - 2)

@functools.cache
def is_even(n): return n == 0 or is_odd(n - 1)
@functools.cache
def is_odd(n): return n > 0 and is_even(n - 1)

@functools.singledispatch
def shown(value): return "other"
@shown.register
def _(value: int | float): return "number"
@shown.register
def _(value: list): return [shown(each) for each in value]

class Model:
    @functools.cached_property
    def table(self): return [1, 2]
    @functools.lru_cache
    def double(self, x): return 2 * x
    @staticmethod
    @functools.cache
    def triple(x): return 3 * x
    @functools.singledispatchmethod
    def kind(self, value): return type(self).__name__
    @kind.register
    def _(self, value: int): return "int"
    twice = functools.partialmethod(double, 2)

@shown.register
def _(value: Model): return "model"

MODEL, WORD = Model(), struct.Struct(">H")
BACKWARDS, LENGTH = functools.cmp_to_key(lambda a, b: b - a), functools.cache(len)

@snet.box
def net(x):
    return {"y": [
        fib(x), fib.cache_parameters(), fib.__name__, is_even(x), shown([x, "a", MODEL]), MODEL.table,
        MODEL.table is MODEL.table, MODEL.double(x), Model.triple(x), MODEL.kind(x), MODEL.kind(""),
        MODEL.twice(), WORD.pack(x), sorted([1, x], key=BACKWARDS), LENGTH("abc"),
    ]}

@snet.box
@functools.lru_cache
def cached_box(x): return {"z": x}
"""


def test_caches_and_dispatchers_of_a_script_work_on_cores(session, tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    names = runpy.run_path(str(tmp_path / "script.py"), run_name="__main__")
    net, records = names["net"] >> names["cached_box"], [{"x": 30}, {"x": 5}]

    on_cores = list(session.submit(net, records))

    assert on_cores == list(lpel.stream(net, records, inline=True))
    assert on_cores[0]["y"][:2] == [832040, {"maxsize": 7, "typed": True}]


SPAWNING = """
import dataclasses, functools, multiprocessing, lpel, snet

offset = snet.shared(10)

@dataclasses.dataclass
class Point:
    x: int

@functools.cache
def doubled(x): return 2 * x

@snet.box
def moved(point): return {"point": Point(doubled(point.x) + offset.value)}

def work():
    print(list(lpel.stream(moved, [{"point": Point(1)}], cores=1)) == [{"point": Point(12)}])

if __name__ == "__main__":
    multiprocessing.get_context("spawn").Process(target=work).start()
"""


def test_a_script_submits_its_code_from_a_process_that_it_has_spawned(tmp_path):
    (tmp_path / "script.py").write_text(SPAWNING)

    ran = subprocess.run([sys.executable, tmp_path / "script.py"], capture_output=True, text=True, timeout=60)

    assert ran.stdout == "True\n", ran.stderr


def test_the_cache_of_a_module_stays_the_modules_own():
    from urllib.parse import urlsplit

    assert pickle.loads(dumps(urlsplit)) is urlsplit


def test_pickling_while_another_thread_is_half_way_through_importing_numpy(monkeypatch):
    monkeypatch.setitem(sys.modules, "numpy", ModuleType("numpy"))

    assert pickle.loads(dumps([range(3), snet.Net])) == Frozen.of([range(3), snet.Net]).value
