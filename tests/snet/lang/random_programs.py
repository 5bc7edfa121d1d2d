"""Seeded random programs, each with an input on which it ends without an error."""

from random import Random

from tests.snet.lang import reference

FIELDS = ["a", "b", "c"]
GUARDS = [
    ("n > 0", lambda r: r["<n>"] > 0),
    ("n <= 0", lambda r: r["<n>"] <= 0),
    ("!(n % 2)", lambda r: r["<n>"] % 2 == 0),
]
COUNT_DOWN = ("n - 1", lambda r: r["<n>"] - 1)
CONSTANTS = [("0", lambda r: 0), ("2", lambda r: 2)]


def labels(random):
    chosen = random.sample(FIELDS, random.choice([0, 1, 1, 1, 1, 2]))
    return frozenset(chosen + ["<n>"] * (random.random() < 0.4) + ["<#t>"] * (random.random() < 0.04))


def guard(random, pattern):
    return random.choice(GUARDS) if "<n>" in pattern and random.random() < 0.6 else None


def patterns(random, counts):
    return [(pattern := labels(random), guard(random, pattern)) for _ in range(random.choice(counts))]


def output(random, pattern):
    sources = sorted(pattern.intersection(FIELDS))
    items = {name: random.choice(sources) for name in FIELDS if sources and random.random() < 0.4}
    if "<n>" in pattern:
        items["<n>"] = COUNT_DOWN
    return items | {tag: random.choice(CONSTANTS) for tag in ("<k>", "<#t>") if random.random() < 0.05}


def filter_on(random, pattern):
    guards = [test, None] if (test := guard(random, pattern)) else [None]
    sizes = [0, 1, 1, 1, 2, 2]
    return (
        "filter",
        pattern,
        [(g, [output(random, pattern) for _ in range(random.choice(sizes))]) for g in guards],
    )


def fold(random):
    """A star in which most records only pass cells, as in the idiom that has a short cut."""
    state, piece, done = random.sample(FIELDS, 3)
    body = ("cell", [(frozenset({state}), None), (frozenset({piece}), None)])
    if random.random() < 0.3:
        body = (
            "..",
            body,
            random.choice([body, ("cell", patterns(random, [2])), ("|", ("seed",), ("identity",))]),
        )
    action = random.sample(
        [{state: piece}, {done: state}, {done: piece}, {piece: state}], random.randint(1, 3)
    )
    step = ("filter", frozenset({state, piece}), [(None, action)])
    return "*", ("..", body, ("|", ("identity",), step)), [(frozenset({done}), None)]


def net(random, depth):
    leaves = ["filter", "filter", "filter", "cell", "cell", "identity", "fold", "chain", "seed"]
    match random.choice(["..", "..", "..", "|", "|", "*", "!", "\\", "leaf"] if depth else leaves):
        case ".." | "|" as operator:
            return operator, net(random, depth - 1), net(random, depth - 1)
        case "*" | "\\" as operator:
            return operator, net(random, depth - 1), patterns(random, [1, 1, 2])
        case "!":
            return "!", net(random, depth - 1), "<k>"
        case "leaf":
            return net(random, 0)
        case "filter":
            return filter_on(random, labels(random))
        case "cell":
            return "cell", patterns(random, [2, 2, 3])
        case "chain":
            slots = patterns(random, [2, 2, 3])
            return "*", ("cell", slots), [(frozenset().union(*(slot for slot, _ in slots)), None)]
        case "fold":
            return fold(random)
        case "seed":
            return "|", ("seed",), ("identity",)
    return ("identity",)


def record(random, number):
    fields = {name: f"{name}{number}" for name in random.sample(FIELDS, random.choice([1, 1, 1, 2]))}
    binding = {"<#t>": number} if random.random() < 0.05 else {}
    return fields | {"<n>": random.randint(0, 3), "<k>": random.randint(0, 3)} | binding


def case(seed):
    """A program's text, its input, and the output that the reference gives."""
    random = Random(seed)
    while True:
        program, records, expected = net(random, random.randint(1, 3)), [], []
        for number in range(25):
            candidate = record(random, number)
            try:
                expected = reference.run(program, [*records, candidate])
                records.append(candidate)
            except (reference.Mismatch, reference.TooLong):
                if number - len(records) > 3 + 2 * len(records):
                    break
        if len(records) >= 8 and len(expected) >= 3:
            declarations = "box seed(-> (a, <n>, <k>));"
            return f"{declarations} net main connect {reference.text(program)};", records, expected
