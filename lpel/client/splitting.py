"""Decides how much of the reading and writing of a job's files is left to its cores."""

from __future__ import annotations

from functools import partial

from msgspec.structs import replace

from lpel.client.submission import Submission
from lpel.io.named_files import shared_file
from lpel.io.source import Reader
from lpel.io.splits import Splitting
from lpel.wire.link import Link
from snet.model.labels import ALL


def share_writing(submission: Submission, link: Link) -> None:
    if link.engine.is_local and submission.is_bulk:
        submission.outputs.let_cores_write()


def use_splits(reader: Reader, submission: Submission, link: Link) -> None:
    settings, plan = submission.settings, submission.plan
    if not (link.engine.is_local or submission.counts_exactly or settings.latency):
        reader.share_backlog()
    # A paced source is drawn from item by item, and the client reads the records that give hints.
    if settings.pace or settings.cost is not None or submission.source.live:
        return
    # As `Program.trims`, but what only totals columns keeps no record that a checkpoint could hold.
    operators = (stage.operator for stage in plan.stages if stage.operator)
    may_trim = settings.errors is None and (
        not settings.checkpoint or all(getattr(operator, "takes_tables", False) for operator in operators)
    )
    splitting = Splitting(needed=plan.needed[plan.graph.entry] if may_trim else ALL)
    if not submission.counts_exactly:
        share = partial(shared_file, is_local=link.engine.is_local)
        may_exceed = not (settings.deadline or settings.latency)
        rules = (getattr(stage.operator, "rules", None) for stage in plan.stages)
        may_gather = may_exceed and all(each is None or each.lateness is None for each in rules)
        splitting = replace(splitting, share=share, may_exceed=may_exceed, may_gather=may_gather)
    if submission.sampling:
        splitting = submission.sampling.splitting = replace(splitting, is_sampled=True)
    reader.use_splits(splitting)
