"""Feedback as a node: it runs the loop for one record and yields what leaves."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterator

from snet.engine.codegen import Code, Path
from snet.engine.graph import Graph
from snet.engine.machine import PAUSE, Context, Machine, require_bounded
from snet.engine.routers import Router
from snet.model.net import Feedback, Step
from snet.model.patterns import Record, any_of


class Loop(Step):
    """Records that come back queue behind each other, because a stream is first in, first out."""

    kind = "feedback"

    def __init__(self, feedback: Feedback, body: Graph) -> None:
        self.name = f"\\ {', '.join(map(str, feedback.again))}"
        self.body = body
        self.starts = bool(body.starts)
        self.has_state = feedback.has_state
        self._again = feedback.again

    def write(self, code: Code) -> None:
        within = f"{code.machine.within}{code.machine.graph.state_name(code.node)}" if self.has_state else ""
        circulate = code.once(lambda: self._build(code.machine.context, within))
        code.fan_out((code.targets[0], f"{code.bind(circulate)}(r, path)"))

    def _build(self, context: Context, within: str) -> Callable[[Record, Path], Iterator[Record]]:
        machine, comes_back = Machine(self.body, context, within=within), any_of(self._again)
        machine.make_stores()

        def circulate(record: Record, path: Path) -> Iterator[Record]:
            queue = deque([record])
            while queue:
                stack = machine.entries(queue.popleft(), path)
                while stack:
                    out: list[Record] = []
                    machine.run(stack, out, [])
                    for output in out:
                        try:
                            again = comes_back(output)
                        except Exception as error:
                            context.reject(self.failure(output, error))
                            continue
                        if again:
                            queue.append(output)
                        else:
                            yield output
                    if (queue or stack) and context.clock() > context.deadline:
                        require_bounded(len(queue) + len(stack), self)
                        yield PAUSE

        return circulate


class AfterLoop(Router):
    """Stops the machine when the loop before it pauses."""

    kind = "feedback"
    name = "pause"

    def write(self, code: Code) -> None:
        code.add(f"if r is {code.bind(PAUSE)}:", *(f"    {line}" for line in code.hand_over()))
