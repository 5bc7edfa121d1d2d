"""Random nets, each with what it means in plain Python."""

import random
from collections import defaultdict, deque

import snet


def random_records(rng, count):
    return [{"x": rng.randrange(100), "id": n} | ({"t": 1} if n % 3 else {}) for n in range(count)]


def random_net(seed, state=False):
    """A net, and a function from a list of records to the list that the net must give."""
    net, make = _Builder(random.Random(seed), state).any(depth=3, in_loop=False)

    def oracle(records):
        step = make()
        return [output for record in records for output in step(dict(record))]

    return net, oracle


class _Builder:
    """Each method gives a net, and a maker of fresh replicas: functions from a record to its outputs."""

    def __init__(self, rng, state):
        self.rng = rng
        self.state = state
        self.loops = 0

    def any(self, depth, in_loop):
        leaves = [self.box, self.generator, self.class_box, self.map, self.flat_map, self.where]
        leaves += [self.pairs] * (3 * self.state)
        combinators = [self.serial, self.serial, self.parallel, self.branch, self.tee, self.split]
        combinators += [] if in_loop else [self.star, self.feedback]
        if depth == 0 or self.rng.random() < 0.1:
            return self.rng.choice(leaves)(self.rng.randrange(2, 9))
        return self.rng.choice(combinators)(lambda loop=False: self.any(depth - 1, in_loop or loop))

    def box(self, k):
        net = snet.box(lambda x: None if x % 11 == k else {"x": (x * k + 1) % 101})
        return net, lambda: lambda r: [] if r["x"] % 11 == k else [r | {"x": (r["x"] * k + 1) % 101}]

    def generator(self, k):
        def several(x):
            for n in range((x + k) % 4):
                yield {"x": x + n}

        return snet.box(several), lambda: lambda r: [r | {"x": r["x"] + n} for n in range((r["x"] + k) % 4)]

    def class_box(self, k):
        class Add:
            def __init__(self, amount):
                self.amount = amount

            def __call__(self, x):
                return {"x": x + self.amount, "added": True}

        return snet.box(Add)(k), lambda: lambda r: [r | {"x": r["x"] + k, "added": True}]

    def map(self, k):
        def change_in_place(record):
            record["x"] = record["x"] // 2 + k
            return record

        return snet.map(change_in_place), lambda: lambda r: [r | {"x": r["x"] // 2 + k}]

    def flat_map(self, k):
        return snet.flat_map(lambda r: [r] * (r["x"] % 3)), lambda: lambda r: [r] * (r["x"] % 3)

    def where(self, k):
        return snet.where(lambda r: r["x"] % k), lambda: lambda r: [r] if r["x"] % k else []

    def pairs(self, k):
        """Joins the i-th record with an even x to the i-th with an odd one."""
        mark = snet.map(lambda r: r | {"even": 0} if r["x"] % 2 == 0 else {"odd": r["x"]})
        merge = snet.box(lambda x, odd: {"x": (x + odd * k) % 101}, drop=["even", "odd"])

        def make():
            even, odd = deque(), deque()

            def step(record):
                (odd if record["x"] % 2 else even).append(record)
                if not (even and odd):
                    return []
                first = even.popleft()
                return [first | {"x": (first["x"] + odd.popleft()["x"] * k) % 101}]

            return step

        return mark >> snet.sync("even", "odd").star({"even", "odd"}) >> merge, make

    def serial(self, part):
        (a, make_a), (b, make_b) = part(), part()

        def make():
            first, second = make_a(), make_b()
            return lambda r: [output for middle in first(r) for output in second(middle)]

        return a >> b, make

    def parallel(self, part):
        (a, make_a), (b, make_b) = part(), part()
        same = snet.map(lambda r: r)
        net = (snet.box(lambda x: {}) >> same >> a) | (snet.box(lambda x, t: {}) >> same >> b)
        return net, self._either(lambda r: "t" not in r, make_a, make_b)

    def branch(self, part):
        (a, make_a), (b, make_b) = part(), part()
        return snet.branch(lambda r: r["x"] < 50, a, b), self._either(lambda r: r["x"] < 50, make_a, make_b)

    def _either(self, test, make_a, make_b):
        def make():
            first, second = make_a(), make_b()
            return lambda r: first(r) if test(r) else second(r)

        return make

    def tee(self, part):
        (a, make_a), (b, make_b) = part(), part()

        def make():
            first, second = make_a(), make_b()
            return lambda r: first(r) + second(r)

        return snet.tee(a, b), make

    def split(self, part):
        body, make_body = part()

        def make():
            replicas = defaultdict(make_body)
            return lambda r: replicas[r["x"] % 5](r)

        return body.split(lambda r: r["x"] % 5), make

    def _rounds(self):
        self.loops += 1
        label = f"rounds{self.loops}"
        start = snet.map(lambda r: r | {label: r["x"] % 4})
        return label, start, snet.map(lambda r: r | {label: r[label] - 1})

    def star(self, part):
        (body, make_body), (label, start, count_down) = part(True), self._rounds()

        def make():
            replicas = defaultdict(make_body)

            def step(r, depth):
                if r[label] <= 0:
                    return [r]
                inner = [output | {label: output[label] - 1} for output in replicas[depth](r)]
                return [output for record in inner for output in step(record, depth + 1)]

            return lambda r: step(r | {label: r["x"] % 4}, 0)

        return start >> (body >> count_down).star(lambda r: r[label] <= 0), make

    def feedback(self, part):
        (body, make_body), (label, start, count_down) = part(True), self._rounds()

        def make():
            instance = make_body()

            def step(r):
                queue, leaving = deque([r | {label: r["x"] % 4}]), []
                while queue:
                    for output in instance(queue.popleft()):
                        counted = output | {label: output[label] - 1}
                        (queue if counted[label] > 0 else leaving).append(counted)
                return leaving

            return step

        return start >> (body >> count_down).feedback(lambda r: r[label] > 0), make
