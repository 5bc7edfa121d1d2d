"""A slow and literal S-Net, written from the language's rules, that shares no code with `snet`.

A net is a tuple whose first member names its kind. Every replica is a real object, and every record walks
through all of them. A pattern is (labels, guard); a guard or computed tag is (text, function).
"""

from collections import deque
from itertools import product

NOTHING = frozenset()


class Mismatch(Exception):
    pass


class TooLong(Exception):
    pass


def text(net):
    match net:
        case ("identity",):
            return "[]"
        case ("seed",):
            return "seed"
        case ("filter", labels, cases):
            actions = [
                (f"if <{guard[0]}> then " if guard else "") + "; ".join(map(_output_text, outputs))
                for guard, outputs in cases
            ]
            return f"[{_braces(labels)} -> {' else '.join(actions)}]"
        case ("cell", patterns):
            return f"[| {_patterns_text(patterns)} |]"
        case (".." | "|" as operator, left, right):
            return f"({text(left)} {operator} {text(right)})"
        case ("*" | "\\" as operator, body, patterns):
            return f"({text(body)} {operator} {_patterns_text(patterns)})"
        case ("!", body, tag):
            return f"({text(body)} ! {tag})"


def _braces(items):
    return "{" + ", ".join(sorted(items)) + "}"


def _patterns_text(patterns):
    return ", ".join(_braces(labels) + (f" if <{guard[0]}>" if guard else "") for labels, guard in patterns)


def _output_text(output):
    return _braces(
        f"{label[:-1]}={origin[0]}>" if label[0] == "<" else f"{label}={origin}"
        for label, origin in output.items()
    )


def binding(labels):
    return {label for label in labels if label.startswith("<#")}


def subtype(labels, variant):
    return variant <= set(labels) and binding(labels) == binding(variant)


def matches(record, pattern):
    labels, guard = pattern
    return subtype(record, labels) and (guard is None or guard[1](record))


def variants(net):
    match net:
        case ("identity",):
            return {NOTHING}
        case ("seed",):
            return set()
        case ("filter", labels, _):
            return {labels}
        case ("cell", patterns):
            return {labels for labels, _ in patterns}
        case ("|", left, right):
            return variants(left) | variants(right)
        case ("*", body, patterns):
            return variants(body) | {labels for labels, _ in patterns}
        case ("\\", body, _):
            return variants(body)
        case ("!", body, tag):
            return {variant | {tag} for variant in variants(body)}
        case ("..", left, right):
            widened, wanted = set(), variants(right)
            for variant in variants(left):
                picks = [
                    {v - labels for v in wanted if binding(v) == binding(labels) and not (v - labels) & used}
                    for labels, used in outputs(left, variant, NOTHING)
                ]
                widened |= {variant.union(*combination) for combination in product(*picks)}
            return widened


def branch(net, labels):
    scores = [max((len(v) for v in variants(side) if subtype(labels, v)), default=-1) for side in net[1:]]
    return None if max(scores) < 0 else scores.index(max(scores))


def outputs(net, labels, used):
    """The label sets that may come out, each with the labels consumed on the way."""
    match net:
        case ("identity",):
            return {(labels, used)}
        case ("filter", pattern, cases) if subtype(labels, pattern):
            return {((labels - pattern).union(out), used | pattern) for _, action in cases for out in action}
        case ("cell", patterns):
            joined = labels.union(*(pattern for pattern, _ in patterns))
            return {(labels, used), (joined if subtype(labels, patterns[0][0]) else labels, used)}
        case ("..", left, right):
            return {last for middle in outputs(left, labels, used) for last in outputs(right, *middle)}
        case ("|", *sides) if (side := branch(net, labels)) is not None:
            return outputs(sides[side], labels, used)
        case ("!", body, _):
            return outputs(body, labels, used)
        case ("*" | "\\" as operator, body, patterns):
            todo = [(labels, used)] if operator == "*" else list(outputs(body, labels, used))
            seen, leaving = set(), set()
            while todo:
                if (flow := todo.pop()) not in seen:
                    seen.add(flow)
                    guards = [guard for pattern, guard in patterns if subtype(flow[0], pattern)]
                    may_match, may_not = bool(guards), None not in guards
                    may_leave, may_stay = (may_match, may_not) if operator == "*" else (may_not, may_match)
                    leaving |= {flow} if may_leave else set()
                    todo += outputs(body, *flow) if may_stay else []
            return leaving
    return set()


class Instance:
    def __init__(self, net, fuel):
        self.net, self.fuel = net, fuel
        self.inner = {}
        self.slots = {}

    def part(self, name, net):
        if name not in self.inner:
            self.inner[name] = Instance(net, self.fuel)
        return self.inner[name]

    def start(self):
        """What this instance's initialisers cause."""
        match self.net:
            case ("seed",):
                yield dict(SEED)
            case ("..", left, right):
                yield from self.part(1, right).feed(self.part(0, left).start())
                yield from self.part(1, right).start()
            case ("|", left, right):
                yield from self.part(0, left).start()
                yield from self.part(1, right).start()
            case ("\\", body, _):
                yield from self.circulate(self.part(0, body).start())

    def feed(self, records):
        for record in records:
            if next(self.fuel, None) is None:
                raise TooLong
            yield from self.take(record)

    def replica(self, name, body, record):
        if name not in self.inner:
            yield from self.part(name, body).start()
        yield from self.inner[name].feed([record])

    def circulate(self, produced):
        _, body, patterns = self.net
        waiting = deque()
        while True:
            for record in produced:
                if any(matches(record, pattern) for pattern in patterns):
                    waiting.append(record)
                else:
                    yield record
            if not waiting:
                return
            produced = self.part(0, body).feed([waiting.popleft()])

    def take(self, record):
        match self.net:
            case ("identity",):
                yield record
            case ("filter", labels, cases) if subtype(record, labels):
                action = next(action for guard, action in cases if guard is None or guard[1](record))
                inherited = {label: value for label, value in record.items() if label not in labels}
                for output in action:
                    yield inherited | {
                        label: origin[1](record) if label[0] == "<" else record[origin]
                        for label, origin in output.items()
                    }
            case ("cell", patterns):
                free = [n for n, p in enumerate(patterns) if n not in self.slots and matches(record, p)]
                self.slots |= dict.fromkeys(free, record)
                if not free:
                    yield record
                elif len(self.slots) == len(patterns):
                    later = range(1, len(patterns))
                    yield self.slots[0] | {key: self.slots[n][key] for n in later for key in patterns[n][0]}
            case ("..", left, right):
                yield from self.part(1, right).feed(self.part(0, left).feed([record]))
            case ("|", *sides) if (side := branch(self.net, record)) is not None:
                yield from self.part(side, sides[side]).feed([record])
            case ("*", body, patterns):
                if any(matches(record, pattern) for pattern in patterns):
                    yield record
                else:
                    yield from self.part("rest", self.net).feed(self.replica("first", body, record))
            case ("!", body, tag) if tag in record:
                yield from self.replica(record[tag], body, record)
            case ("\\", body, _):
                yield from self.circulate(self.part(0, body).feed([record]))
            case _:
                raise Mismatch


SEED = {"a": "seed", "<n>": 1, "<k>": 0}


def run(net, records, steps=2000):
    instance = Instance(net, iter(range(steps)))
    try:
        return [*instance.start(), *instance.feed(records)]
    except RecursionError:
        raise TooLong from None
