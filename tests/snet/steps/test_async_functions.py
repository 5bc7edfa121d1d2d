"""Wherever a user's function is taken, an async one is awaited or refused, and never taken for its result."""

import asyncio
import functools

import pytest

import lpel
import snet

RECORDS = [{"x": 1, "t": 1}, {"x": 1, "t": 2}]
SAME = snet.map(dict)
COUNT = snet.count()


async def fetch(*arguments):
    return 1


async def fetch_each(*arguments):
    yield 1


class Client:
    async def __call__(self, *arguments):
        return 1

    async def get(self, *arguments):
        return 1

    def by_way_of(self, *arguments):
        return self.get()


def passing_on(function):
    return functools.wraps(function)(lambda *arguments: function(*arguments))


CLIENT = Client()
FUNCTIONS = {
    "function": fetch,
    "generator": fetch_each,
    "object": CLIENT,
    "partial": functools.partial(CLIENT),
    "lambda": lambda *arguments: fetch(),
    "method": lambda *arguments: CLIENT.by_way_of(),
    "decorated": passing_on(fetch),
}
PLACES = {
    "map": snet.map,
    "flat_map": snet.flat_map,
    "where": snet.where,
    "branch": lambda f: snet.branch(f, SAME),
    "star": SAME.star,
    "feedback": SAME.feedback,
    "split": SAME.split,
    "cell": lambda f: snet.sync(f, "y"),
    "column box": lambda f: snet.box(f, inputs=["x"], columns=True),
    "fold key": lambda f: snet.fold(f, n=COUNT),
    "window key": lambda f: snet.window(1, f, time="t", n=COUNT),
    "window time": lambda f: snet.window(1, time=f, n=COUNT),
    "stateful": snet.stateful,
    "stateful key": lambda f: snet.stateful(lambda state, record: (1, record), f),
    "stateful initial": lambda f: snet.stateful(lambda state, record: (1, record), initial=f),
    "count of": lambda f: snet.fold(n=snet.count(f)),
    "collect of": lambda f: snet.fold(n=snet.collect(f)),
    "add": lambda f: snet.fold(n=snet.aggregate(f, 0)),
    "finish": lambda f: snet.fold(n=snet.aggregate(max, 0, of="x", finish=f)),
    "initial": lambda f: snet.fold(n=snet.aggregate(lambda total, value: total, f)),
}


@pytest.fixture(scope="module")
def inline():
    with lpel.launch(inline=True) as session:
        yield session


@pytest.mark.filterwarnings("ignore:coroutine")
@pytest.mark.parametrize("place", PLACES)
def test_where_nothing_is_awaited_an_async_function_is_refused(inline, place):
    for function in FUNCTIONS.values():
        with pytest.raises(
            snet.Error,
            match=r"Only a box or a sink is awaited|must return .*coroutine|coroutine .*must return",
        ):
            list(inline.submit(PLACES[place](function), RECORDS))


@pytest.mark.parametrize("place", ["where", "branch", "star", "split", "fold key", "count of"])
def test_a_test_or_key_that_yields_is_refused(place):
    with pytest.raises(snet.ProgramError, match=r"returns its answer, but 'lambda at .*' yields"):
        PLACES[place](lambda record: (yield))


def test_a_function_that_runs_a_coroutine_itself_is_left_to_do_so(inline):
    assert list(inline.submit(snet.where(lambda record: asyncio.run(fetch())), RECORDS)) == RECORDS


def test_an_async_iterable_is_a_source(inline):
    async def source():
        for record in RECORDS:
            yield record | {"x": await fetch()}

    assert list(inline.submit(SAME, source())) == RECORDS


def test_the_functions_of_sources_must_not_be_async(tmp_path):
    (tmp_path / "t.csv").write_text("x\n1\n")
    for make in (
        lambda: lpel.generate(fetch, range(3)),
        lambda: lpel.merge(a=RECORDS, by=fetch),
        lambda: lpel.read(tmp_path / "t.csv", types={"x": fetch}),
    ):
        with pytest.raises((snet.ProgramError, lpel.OptionError), match="fetch"):
            make()


def test_a_plain_box_that_hands_on_a_coroutine_is_refused(inline):
    with pytest.raises(snet.BoxError, match="called the async function 'fetch'"):
        list(inline.submit(snet.box(lambda x: fetch()), RECORDS))


def test_the_async_close_of_a_plain_class_box_is_awaited(inline):
    closed = []

    class Model:
        def __call__(self, x):
            return {}

        async def close(self):
            closed.append(await fetch())

    list(inline.submit(snet.box(Model), RECORDS))

    assert closed == [1]


@pytest.mark.parametrize("bound", [fetch, snet.box(fetch, inputs=["x"])])
def test_an_snet_program_refuses_an_async_box(tmp_path, bound):
    (tmp_path / "p.snet").write_text("net n { box f((x) -> (y)); } connect f;")

    with pytest.raises(snet.ProgramError, match="async function 'fetch'"):
        snet.load(tmp_path / "p.snet", boxes={"f": bound})
