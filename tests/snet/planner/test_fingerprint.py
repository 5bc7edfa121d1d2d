"""A checkpoint notices every edit and names it, and never refuses the program that it was made with."""

# ruff: noqa: E501 - each program is on one line

import json
import os
import runpy
import subprocess
import sys
import textwrap

import pytest

import lpel
import snet
from snet.planner.fingerprint import changes, fingerprint, step_names
from snet.planner.plan import Plan

HEAD = (
    "import collections, dataclasses, datetime, decimal, enum, functools, os, re, snet\nimport numpy as np\n"
)
BOX = "\n@snet.box\ndef net(x):\n    return {'y': USED}\n"


def box_using(expression, setup):
    return textwrap.dedent(setup) + BOX.replace("USED", expression)


@pytest.fixture
def load(tmp_path, monkeypatch):
    """Gives the net of a program whose files are parted by `# NAME.py`, each time from a new folder."""

    def load(text, edit=None):
        folder = tmp_path / f"run{len(os.listdir(tmp_path))}" / "app"
        folder.mkdir(parents=True)
        main, _, helpers = textwrap.dedent(text).replace("§", str(edit)).partition("# helpers.py\n")
        (folder / "job.py").write_text(HEAD + main)
        (folder / "helpers.py").write_text(helpers)
        monkeypatch.syspath_prepend(folder)
        sys.modules.pop("helpers", None)
        return runpy.run_path(str(folder / "job.py"), run_name="__lpel__")["net"]

    yield load
    sys.modules.pop("helpers", None)


def print_of(net):
    return json.loads(json.dumps(fingerprint(Plan(net))))


# Each § is 1 in the first run, and 2 in the next.
VALUES = [
    "§", "{'a': [§]}", "(0, §)", "{'a', 'b§'}", "frozenset({(§, 2)})", "re.compile('a§')", "re.compile('a', 2 * (§ - 1))",
    "np.arange(5000) // 4999 * §", "np.float32(§)", "decimal.Decimal(§)", "datetime.timedelta(§)", "bytearray(§)",
    "datetime.time(§)", "collections.OrderedDict(a=§)", "collections.Counter(a=§)", "collections.deque([§])",
    "collections.defaultdict(int, a=§)", "collections.defaultdict(lambda: §)", "[lambda: §]", "snet.shared([§])",
    "snet.shared({'w': np.ones(20000) * §})", "functools.partial(max, §)", "__import__('pathlib').Path('a§')",
    "collections.namedtuple('P', 'a')(§)", "__import__('types').SimpleNamespace(a=§)", "'a§'.startswith",
    "__import__('operator').itemgetter(§)", "[None, min, max][§]", "[None, int, float][§]", "range(§)",
    "__import__('types').SimpleNamespace(weights=§, rng=np.random.default_rng(), _words_id=id(os.urandom(99)) + os.urandom(1)[0])",
]  # fmt: skip


@pytest.mark.parametrize("value", VALUES)
def test_a_changed_value_is_named_even_if_no_text_has_changed(load, monkeypatch, value):
    program = box_using("LIMIT", f"def make(n): return {value.replace('a§', 'a%d').replace('b§', 'b%d')}\n")
    program = program.replace("%d'", "%d'.__mod__(n)").replace("§", "n")
    program = program.replace("\n@snet", "LIMIT = make(int(os.environ['N']))\n@snet")
    prints = []
    for n in "112":
        monkeypatch.setenv("N", n)
        prints.append(print_of(load(program)))

    assert changes(prints[0], prints[1]) == []
    [change] = changes(prints[0], prints[2])
    assert change in [f"the value {name!r} in the box 'net' has changed" for name in ("LIMIT", "n")]


CLASS = "class C:\n    {}\n    def __call__(self, x): return {{'y': self.k}}\n"
EDITS = [
    (box_using("§", ""), "the function 'net' in the box 'net' has changed"),
    (box_using("sum(n * K for n in x)", "K = §"), "the value 'K'"),
    (box_using("(lambda: [K for _ in x])()", "K = §"), "the value 'K'"),
    (box_using("f(x)", "def h(x): return §\ndef g(x): return h(f(x))\ndef f(x): return g(x)"), "the function 'h'"),
    (box_using("f(x)", "@functools.cache\ndef f(x): return §"), "the function 'f'"),
    (box_using("f(x)", "f = functools.singledispatch(abs)\n@f.register\ndef _(x: int): return §"), "the function '_'"),
    (box_using("f(x)", "def d(g): return lambda x: g(x) + §\n@d\ndef f(x): return x"), "the value 'f'"),
    (box_using("C.k", "class C:\n    k = §"), "the attribute 'C.k'"),
    (box_using("C().k", "class B:\n    @property\n    def k(self): return §\nclass C(B): pass"), "the method 'B.k'"),
    (box_using("C()", "class C:\n    @functools.singledispatchmethod\n    def f(self, x): pass\n    @f.register\n    def _(self, x: int): return §"), "the method 'C._'"),
    (box_using("S", "import msgspec\nclass T(msgspec.Struct):\n    k: int\nS = {0: None}\nS[0] = T(§)"), "the value 'S'"),
    (box_using("C", "import json\nopen(p := f'{__file__}.json', 'w').write('§')\nC = json.load(open(os.path.join(os.getcwd(), p)))"), "the value 'C'"),
    (box_using("C.append(x)", "from helpers import C") + "# helpers.py\nC = [§]", "the value 'C'"),
    (box_using("T0 + K", "from helpers import T0, K") + "# helpers.py\nimport time\nT0, K = time.time(), §", "the value 'K'"),
    (box_using("E.A", "class E(enum.Enum):\n    A = §"), "the attribute 'E.A'"),
    (box_using("D().k", "@dataclasses.dataclass\nclass D:\n    k: int = §"), "the attribute 'D.k'"),
    (box_using("D()", "@dataclasses.dataclass\nclass D:\n    k: list = dataclasses.field(default_factory=lambda: [§])"), "the class 'D'"),
    (box_using("M.w", "class Model:\n    def fit(self, w): self.w = w\nM = Model()\nM.fit(§)"), "the value 'M'"),
    (box_using("RULES", "RULES = []\ndef add(rule): RULES.append(rule)\nadd(§)"), "the value 'RULES'"),
    (box_using("RULES", "RULES = [None, {'a': 1, 'b': 2}, {'b': 2, 'a': 1}][§]"), "the value 'RULES'"),
    (box_using("SEEN.setdefault(x, 0)", "SEEN = {0: §}"), "the value 'SEEN'"),
    (box_using("R.random()", "SEED = §\nR = np.random.default_rng(SEED)"), "the value 'SEED'"),
    (box_using("helpers.f(x)", "import helpers") + "# helpers.py\ndef f(x): return §", "the function 'f'"),
    (box_using("f(x)", "from helpers import f") + "# helpers.py\nK = (§,)\ndef f(x): return K", "the value 'K'"),
    (box_using("helpers.K", "import helpers") + "# helpers.py\nK = §", "the value 'K'"),
    ("@snet.box\ndef net(x):\n    from helpers import K\n# helpers.py\nK = §", "the module 'helpers'"),
    (CLASS.format("k = §") + "net = snet.box(C)", "the attribute 'C.k' in the box 'C' has changed"),
    ("K = §\n" + CLASS.format("def __init__(self): self.k = K") + "net = snet.box(C)", "the value 'K'"),
    (CLASS.format("def __init__(self, k): self.k = k") + "net = snet.box(C)({'a': §})", "an argument in"),
    (CLASS.format("__slots__ = 'k'") + "c = C(); c.k = §; net = snet.box(c)", "the function in"),
    ("def make(k): return lambda r: r | k\nnet = snet.map(make({'a': §}))", "the value 'k' in the map 'lambda'"),
    ("net = snet.map(lambda r: r) >> snet.map(lambda r: §) >> snet.map(lambda r: r)", "map 'lambda' #2"),
    ("net = snet.box(lambda x, by=[§]: x)", "the function in"),
    ("net = snet.box(lambda x: x, drop='a§')", "the list of labels to drop"),
    ("net = snet.box(lambda x: x, inputs=['a§'])", "the list of inputs"),
    ("net = snet.branch(lambda r: §, snet.map(dict))", "the test in the branch"),
    ("net = snet.map(dict).split('k§')", "the key in the split"),
    ("net = snet.map(dict).star(lambda r: §)", "the pattern in the star"),
    ("net = snet.map(dict).feedback('a§')", "the pattern in the feedback"),
    ("net = snet.stateful(lambda s, r: (s, r), initial={'n': §})", "the initial state"),
    ("net = snet.stateful(lambda s, r: (§, r), ttl=1, time='t')", "the function in"),
    ("net = snet.fold(lambda r: §, n=snet.count())", "the key in"),
    ("net = snet.fold(n=snet.sum(lambda r: §))", "the aggregate 'n'"),
    ("net = snet.fold(n=snet.aggregate(max, [§]))", "the aggregate 'n'"),
    ("net = snet.fold(n=snet.aggregate([0, min, max][§], 0))", "the aggregate 'n'"),
    ("net = snet.window(1, time=lambda r: §, n=snet.count())", "the time in"),
    ("net = snet.window(§, time='t', name='w', n=snet.count())", "an option in"),
    ("net = snet.join('a', 'b', key=lambda r: §, within=1, time='t')", "in the join"),
    ("a, b = snet.map(dict), snet.where(bool)\nnet = [0, a >> b, b >> a][§]", "the order of the steps has changed"),
    ("net = snet.explode('a§')", "the explode 'a1' is gone"),
    ("open(p := __file__ + '.snet', 'w').write('net n connect [{<a>} -> {<a = ' + 'a + ' * 40 + '§>}];')\n"
     "net = snet.load(p)", "an option in the filter"),
]  # fmt: skip


@pytest.mark.parametrize(("program", "words"), EDITS)
def test_an_edit_is_noticed_and_named(load, program, words):
    first, again, edited = (print_of(load(program, edit)) for edit in (1, 1, 2))

    assert changes(first, again) == []
    assert words in changes(first, edited)[0]


def test_code_without_a_source_file_is_told_by_its_bytecode():
    def made(text):
        exec(text, namespace := {"K": {"a": 1}})
        return print_of(snet.map(namespace["f"]))

    first = made("def f(r): return [x in {'a', 'b'} for x in K]")

    assert not changes(first, made("def f(r):\n  'Text.'\n  pass\n  return [x in {'a', 'b'} for x in K]"))
    assert changes(first, made("def f(r): return [x in {'a', 'c'} for x in K]"))


def test_a_file_that_was_edited_after_its_import_does_not_pass_for_the_running_code(load):
    net = load(box_using("§", ""), 1)
    with open(net.code.__code__.co_filename, "w") as file:
        file.write(HEAD + box_using("2", ""))

    assert changes(print_of(net), print_of(load(box_using("§", ""), 2)))


def test_comments_layout_annotations_and_tuning_are_no_change(load):
    before = """
        def f(x):
            if x: return {'y': x}
        net = snet.box(f) >> snet.map(lambda r: r) >> snet.window(1, time="t", lateness=1, n=snet.count())
    """
    after = '''
        def unused(): pass

        def f(x: int) -> dict:
            """Says what it does."""
            if x:
                # A comment.
                return {"y": (x)}
        net = (snet.box(f, retries=2, timeout=5)
               >> snet.map(lambda r: r) >> snet.window(1, time="t", lateness=9, late="count", n=snet.count()))
    '''

    assert changes(print_of(load(before)), print_of(load(after))) == []


FILLING = [
    box_using("CACHE.setdefault(x, 1)", "CACHE = {}"),
    box_using("f()", "n = 0\ndef f():\n    global n\n    n += 1"),
    box_using("f(x)", "C = collections.Counter()\ndef f(x): C[x] += 1"),
    box_using("f(x)", "C = {'a': []}\ndef f(x):\n    kept = C['a']\n    kept.append(x)"),
    box_using("f(C, x)", "C = {}\ndef f(table, x): table[x] = 1"),
    box_using("f(x)", "def f(x, memo={}): memo[x] = 1"),
    box_using("f(x)", "def f(x): f.calls += 1\nf.calls = 0"),
    box_using("f(x)", "@functools.lru_cache\ndef f(x): return x"),
    box_using("f()", "def make():\n    n = 0\n    def f():\n        nonlocal n\n        n += 1\n    return f\nf = make()"),
    box_using("f()", "MODEL = None\ndef f():\n    global MODEL\n    MODEL = MODEL or object()"),
    box_using("TABLE[x]", "TABLE = collections.defaultdict(int, a=1)"),
    box_using("next(IDS)", "import itertools\nIDS = itertools.count()"),
    box_using("R.random() + random()", "from random import random\nR = np.random.default_rng()"),
    box_using("print(x, file=LOG)", "import io\nLOG = io.StringIO()"),
    box_using("DB.execute('select 1').fetchone()", "import sqlite3\nDB = sqlite3.connect('', check_same_thread=False)"),
    box_using("M[x]", "class Memo(dict):\n    def __missing__(self, k): self[k] = 1\nM = Memo()"),
    box_using("T.big", "class Thing:\n    @functools.cached_property\n    def big(self): return 1\nT = Thing()"),
    box_using("S.note(x)", "class Stats:\n    n = 0\n    def note(self, x): self.n += x\nS = Stats()"),
    box_using("helpers.SEEN.add(x)", "import helpers") + "# helpers.py\nSEEN = set()",
    box_using("f(x)", "from helpers import f") + "# helpers.py\nSEEN = []\ndef f(x): SEEN.append(x)",
    "class C:\n    seen = {}\n    def __call__(self, x): C.seen[x] = 1\nnet = snet.box(C)",
    "class C:\n    def __init__(self, c): self.c = c\n    def __call__(self, x): self.c[x] = 1\nnet = snet.box(C)({})",
]  # fmt: skip


@pytest.mark.parametrize("program", FILLING)
def test_a_cache_or_counter_that_has_filled_is_no_change(load, program):
    net = load(program)
    fresh = print_of(net)

    lpel.run(net, [{"x": 1}, {"x": 2}], inline=True)

    assert changes(fresh, print_of(net)) == []


UNSTEADY = """
import argparse, json, logging, pathlib, tempfile, threading, time, uuid
from os import environ
from snet.planner.fingerprint import fingerprint
from snet.planner.plan import Plan

WORDS = {f"w{n}" for n in range(50)}
LISTED, BY_WORD, PATTERN = list(WORDS), {word: len(word) for word in WORDS}, re.compile("|".join(WORDS))
FUNCTIONS = {(lambda: 1), len, print, np.mean}
HERE = pathlib.Path(__file__).resolve().parent
FILES = {"in": HERE / "in.csv", "out": str(HERE.parent / "out"), "null": "/dev/null"}
STARTED, RUN, SCRATCH = time.time(), uuid.uuid4(), tempfile.TemporaryDirectory()
UNTIL = STARTED + 60
MISSING, LOCK, LOG, OPEN = object(), threading.Lock(), logging.getLogger(__name__), open(__file__)
TABLE = snet.shared(WORDS)
parser = argparse.ArgumentParser()
parser.add_argument("cores")
parser.add_argument("--limit", default=3)
options = parser.parse_args()

@dataclasses.dataclass(frozen=True)
class Point:
    name: str

class Meter:
    def __init__(self): self.began = time.monotonic()

POINTS, METER = set(map(Point, WORDS)), Meter()

@snet.box
def net(x):
    return (x in {"a", "b", "c"}, LISTED, BY_WORD, PATTERN, FUNCTIONS, FILES, RUN, SCRATCH, UNTIL, MISSING, LOCK,
            LOG, OPEN, TABLE, POINTS, METER, options.limit, environ, __file__)

print(json.dumps(fingerprint(Plan(net))))
"""


def test_another_process_in_another_folder_has_the_same_program(tmp_path):
    def run(seed, *arguments):
        folder = tmp_path / f"copy{seed}" / f"app{seed}"
        folder.mkdir(parents=True)
        (folder / f"job{seed}.py").write_text(HEAD + UNSTEADY)
        command = [sys.executable, f"job{seed}.py", seed, *arguments]
        environment = os.environ | {"PYTHONHASHSEED": seed}
        return json.loads(subprocess.check_output(command, cwd=folder, env=environment))

    first = run("1")

    assert changes(first, run("2")) == []
    assert changes(first, run("3", "--limit=4")) == ["the value 'options' in the box 'net' has changed"]


def test_a_change_in_many_steps_is_told_once(load):
    program = "K = §\nnet = functools.reduce(snet.Net.__rshift__, [snet.map(lambda r: K)] * 5)"

    [change] = changes(print_of(load(program, 1)), print_of(load(program, 2)))

    assert change.endswith("and the map 'lambda' #3 and 2 more has changed")


def test_steps_are_named_without_files_or_lines():
    net = snet.map(lambda r: r) >> snet.map(lambda r: r) >> snet.fold("k", n=snet.count())

    assert list(step_names(Plan(net))) == ["lambda", "lambda #2", "n by k"]
