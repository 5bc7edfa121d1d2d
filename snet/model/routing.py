"""Best-match routing: which label sets a net accepts, found by running it on labels alone."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable

from snet.model.errors import ProgramError
from snet.model.net import Branch, Feedback, Flow, Named, Net, Parallel, Serial, Split, Star, Step, Tee
from snet.model.patterns import Pattern, Variant, binding_tags, fits, show

MAX_VARIANTS = 4096
MAX_TRIALS = 2_000_000

_NONE: Variant = frozenset()
# None stands for outputs that only running the program can tell.
Flows = set[Flow | None]


class Types:
    """Answers questions about the parts of one net, each only once.

    `on_unroutable(net, labels)` hears of every label set that reaches a part which cannot take it.
    """

    def __init__(self, on_unroutable: Callable[[Net, Variant], object] | None = None) -> None:
        self._on_unroutable = on_unroutable or _ignore
        # The label sets tried in search of variants are guesses, and not worth a warning.
        self._quiet = Types() if on_unroutable else None
        self._trials = 0
        self._variants: dict[Net, tuple[Variant, ...]] = {}
        self._flows: dict[tuple[Net, Variant], Flows] = {}

    def variants(self, net: Net) -> tuple[Variant, ...]:
        if self._quiet:
            return self._quiet.variants(net)
        if net not in self._variants:
            self._variants[net] = tuple(dict.fromkeys(self._find_variants(net)))
        return self._variants[net]

    def choose(self, parallel: Parallel, labels: Collection[str]) -> int | None:
        """The index of the branch that a record with these labels enters."""
        chosen, best = None, -1
        for index, branch in enumerate(parallel.parts):
            for variant in self.variants(branch):
                if len(variant) > best and fits(labels, variant):
                    chosen, best = index, len(variant)
        return chosen

    def flows(self, net: Net, labels: Variant) -> Flows:
        """Everything that a record with these labels may turn into, letting guards go either way."""
        if (net, labels) not in self._flows:
            self._flows[net, labels] = self._find_flows(net, labels)
        return self._flows[net, labels]

    def _find_variants(self, net: Net) -> Iterable[Variant]:
        match net:
            case Step():
                return net.variants()
            case Named(inputs=inputs) if inputs is not None:
                return inputs
            case Serial():
                return self._serial_variants(net)
            case Star():
                return [*self.variants(net.body), *(pattern.labels for pattern in net.exits)]
            case Split(key=key):
                needed = {key} if isinstance(key, str) else set(key) if isinstance(key, tuple) else set()
                return [variant | needed for variant in self.variants(net.body)]
            case Tee():
                return self._unions([self.variants(part) for part in net.parts], net)
            case _:
                return [variant for part in net.parts for variant in self.variants(part)]

    def _serial_variants(self, net: Serial) -> Iterable[Variant]:
        outputs = {variant: self.flows(net.parts[0], variant) for variant in self.variants(net.parts[0])}
        for done, part in enumerate(net.parts[1:], start=2):
            widened: dict[Variant, Flows] = {}
            for variant, flows in outputs.items():
                picks = [self._lacking(flow, part) for flow in flows if flow]
                for wider in self._unions([[variant], *picks], net):
                    if wider == variant:
                        widened[wider] = self._through(part, flows)
                    elif wider not in widened:
                        widened[wider] = self._along(net.parts[:done], wider)
            outputs = widened
            self._require_few(outputs, net)
        return outputs

    def _lacking(self, flow: Flow, following: Net) -> list[Variant]:
        """For each variant of `following` that inheritance can satisfy, the labels it takes."""
        labels, consumed = flow
        return [
            variant - labels
            for variant in self.variants(following)
            if binding_tags(variant) == binding_tags(labels) and not (variant - labels) & consumed
        ]

    def _find_flows(self, net: Net, labels: Variant) -> Flows:
        start: Flow = (labels, _NONE)
        match net:
            case Step():
                flows = net.flows(labels)
                if flows is None:
                    return {None}
                found: Flows = set(flows)
                if not found and not any(fits(labels, variant) for variant in net.variants()):
                    self._on_unroutable(net, labels)
                return found
            case Serial():
                return self._along(net.parts, labels)
            case Parallel():
                chosen = self.choose(net, labels)
                if chosen is None:
                    self._on_unroutable(net, labels)
                    return set()
                return self.flows(net.parts[chosen], labels)
            case Star():
                return self._around(net, net.body, {start}, net.exits, matching_leave=True)
            case Feedback():
                return self._around(
                    net, net.body, self.flows(net.body, labels), net.again, matching_leave=False
                )
            case Split(key=key):
                if isinstance(key, str) and key not in labels:
                    self._on_unroutable(net, labels)
                return self.flows(net.body, labels)
            case Branch() | Tee() | Named():
                return {flow for part in net.parts for flow in self.flows(part, labels)}
        return {None}

    def _along(self, parts: Iterable[Net], labels: Variant) -> Flows:
        flows: Flows = {(labels, _NONE)}
        for part in parts:
            flows = self._through(part, flows)
        return flows

    def _through(self, net: Net, flows: Flows) -> Flows:
        result: Flows = set()
        for flow in flows:
            if flow is None:
                result.add(None)
            else:
                outputs = self.flows(net, flow[0])
                result.update(after and (after[0], after[1] | flow[1]) for after in outputs)
                self._require_few(result, net, trials=len(outputs) + 1)
        return result

    def _around(
        self, loop: Net, body: Net, flows: Flows, patterns: tuple[Pattern, ...], *, matching_leave: bool
    ) -> Flows:
        seen: Flows = set()
        leaving: Flows = set()
        while flows := flows - seen:
            seen |= flows
            self._require_few(seen, loop)
            staying: Flows = set()
            for flow in flows:
                if flow is None:
                    leaving.add(None)
                    continue
                guards = [pattern.guard for pattern in patterns if pattern.admits(flow[0])]
                if guards:
                    (leaving if matching_leave else staying).add(flow)
                if None not in guards:
                    (staying if matching_leave else leaving).add(flow)
            flows = self._through(body, staying)
        return leaving

    def _unions(self, choices: Iterable[Collection[Variant]], net: Net) -> set[Variant]:
        """The union of every combination of one pick from each of `choices`."""
        unions = {_NONE}
        for picks in choices:
            self._require_few(unions, net, trials=len(unions) * len(picks))
            unions = {union | pick for union in unions for pick in picks}
        self._require_few(unions, net)
        return unions

    def _require_few(self, found: Collection[object], net: Net, trials: int = 0) -> None:
        self._trials += trials
        if len(found) > MAX_VARIANTS or self._trials > MAX_TRIALS:
            raise ProgramError(
                f"routing around {net._first_step()} involves over {MAX_VARIANTS:,} record types or "
                f"{MAX_TRIALS:,} steps. Give its net a signature."
            )


def require_choosable(parallel: Parallel) -> None:
    """Refuse a branch whose every input an earlier branch takes first."""
    types = Types()
    taken: set[Variant] = set()
    for branch in parallel.parts:
        variants = types.variants(branch)
        if variants and taken.issuperset(variants):
            raise ProgramError(
                f"the branch {branch!r} can never be chosen: an earlier branch also takes "
                f"{' and '.join(map(show, variants))}, and the leftmost wins a tie. "
                "Use snet.branch to route by value, or snet.tee to copy to every branch."
            )
        taken.update(variants)


def _ignore(net: Net, labels: Variant) -> None:
    pass
