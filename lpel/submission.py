"""A job as the user gave it, checked and made ready to send."""

from __future__ import annotations

import secrets
import time
from collections.abc import Iterable

from lpel.io.sink import SinkLike, as_sink
from lpel.io.source import as_source
from lpel.options import JobOptions, job_settings
from lpel.program import Program, pickled_net, stage_shapes
from lpel.recorder import Recorder
from lpel.wire.messages import Submit
from lpel.wire.sealed import Sealed
from snet import Net, Record
from snet.plan import Plan


class Submission:
    """Making one raises every error that can be found without an instance."""

    def __init__(
        self, net: Net, source: Iterable[Record], sink: SinkLike | None, options: JobOptions, *, travels: bool
    ) -> None:
        self.settings = job_settings(options)
        self.plan = Plan(net, fuse=self.settings.fuse)
        self.source = as_source(source)
        self.sink = None if sink is None else as_sink(sink)
        if self.sink is not None:
            self.sink.check()
        self._stages = stage_shapes(self.plan)
        self.recorder = Recorder(self.settings.record, self._stages) if self.settings.record else None
        self._net = pickled_net(net) if travels else Sealed(net)

    def message(self, cores: int) -> Submit:
        settings = self.settings
        program = Program(
            self._net,
            lanes=cores,
            fuse=settings.fuse,
            encoder=self.sink.encoder if self.sink else None,
            sources=self.source.names,
            live=self.source.live,
            epoch=time.time() - time.monotonic(),
        )
        first = next(
            (stage.name for stage, nodes in zip(self._stages, self.plan.stages, strict=True) if nodes.nodes),
            "[]",
        )
        return Submit(
            job=secrets.randbits(48),
            name=settings.name or first,
            program=Sealed(program),
            stages=self._stages,
            has_initialisers=bool(self.plan.graph.starts),
            ordered=settings.ordered,
            latency=settings.latency,
            pace=settings.pace,
            state_limit=settings.state_limit,
            wants_costs=self.recorder is not None,
        )
