"""Turns a checkpoint of format 1 into one of today's, in the client and before the job starts.

The old file stays until the first new checkpoint replaces it, so an upgrade that fails loses nothing.
"""

from __future__ import annotations

from typing import Any

import msgspec

from lpel.client.checkpoints.folder import CheckpointFolder
from lpel.client.checkpoints.saved import Saved, SavedStep
from lpel.client.format1 import digest
from lpel.client.format1.objects import load
from lpel.client.format1.shape import shape_of
from lpel.errors import EXPLAINED
from lpel.io.file_source import FileSource
from lpel.io.merge import Merged
from lpel.io.source import Source
from snet.engine.keyed import Operator
from snet.engine.machine import Context
from snet.engine.storage.storage import Storage
from snet.model.zoned import pinned
from snet.planner.bypass import Bypass
from snet.planner.layouts import layouts
from snet.planner.plan import Plan
from snet.planner.region import Region
from snet.state.cell import Cell, CellChain
from snet.state.count_window import CountWindow
from snet.state.fold import Fold
from snet.state.format1 import timed, untimed
from snet.state.stateful import Stateful
from snet.state.timed import Timed

_MEMORY_BYTES = 128_000_000


class _Saved(msgspec.Struct):
    """Samples that a job with a deadline had run ahead are left out. They run again."""

    shape: str
    code: str
    source: str
    position: int = 0
    source_position: Any = None
    turns: dict[int, int] = {}
    states: dict[int, dict[int, bytes]] = {}
    outputs: dict[str, Any] = {}
    has_begun: bool = False
    is_finished: bool = False


def upgrade(
    body: bytes, now: Saved, plan: Plan, source: Source, folder: CheckpointFolder, accept_changes: bool
) -> Saved:
    """`now` has the fingerprints of this job, which the result takes if the old digests agree."""
    old = msgspec.msgpack.decode(body, type=_Saved)
    if old.source != digest.source_of(source):
        raise folder.refusal("the input has changed")
    if old.position and not old.is_finished and _has_json_items(source):
        raise folder.refusal("release 0.1.0 took each line of a JSON array or indented object for a record")
    if old.shape != shape_of(plan):
        raise folder.refusal(
            "it is from release 0.1.0, and the steps with state have changed since",
            "Resume once with the steps as they were; after that, they may change. ",
        )
    if old.code != digest.code_of(plan) and not accept_changes:
        raise folder.refusal_of_changes(["a checkpoint of release 0.1.0 cannot tell in what"])
    steps = []
    for stage, layout in layouts(plan).items() if old.has_begun and not old.is_finished else ():
        steps.append(SavedStep(layout=layout, turns=old.turns.get(stage, 0)))
        operator = plan.stages[stage].operator
        assert operator
        try:
            _upgrade_step(operator, list(old.states.get(stage, {}).values()), steps[-1], folder)
        except EXPLAINED:
            raise
        except Exception as error:
            raise folder.refusal(f"the state of {layout.title} cannot be loaded ({error!r})") from None
    return msgspec.structs.replace(
        now,
        position=old.position,
        source_position=old.source_position,
        steps=steps,
        outputs=old.outputs,
        has_begun=old.has_begun,
        is_finished=old.is_finished,
    )


def _has_json_items(source: Source) -> bool:
    if isinstance(source, Merged):
        return any(map(_has_json_items, source.sources.values()))
    return isinstance(source, FileSource) and source.has_json_items()


def _upgrade_step(operator: Operator, states: list[bytes], step: SavedStep, folder: CheckpointFolder) -> None:
    """Keys were spread differently then, so all lanes become one, which the new ones share out."""
    storage, late = Storage(budget=_MEMORY_BYTES, is_saved=True), 0
    lane = operator.lane(Context(storage=storage))
    for data in states:
        count, saved = load(data)
        late += count
        match operator:
            case Fold():
                untimed.upgrade_fold(operator, saved, lane, storage)
            case CountWindow():
                untimed.upgrade_count_window(operator, saved, storage)
            case Timed():
                step.watermark = timed.upgrade(operator, saved, lane)
            case Region():
                _upgrade_region(operator, saved["stores"], storage)
        storage.measure()
        storage.fit()
    step.lanes = [storage.save(lane.save())]
    step.lanes[0].late, step.lanes[0].aggregates = late, step.layout.aggregates
    for name, page in storage.pages.take_unsent().items():
        folder.pages.write(name, page)
    storage.close()


def _upgrade_region(region: Region, stores: dict[tuple[int, ...], dict[Any, Any]], storage: Storage) -> None:
    """A store's place was the nodes of the loops around it, its own node, and its number at that node."""
    for (*nodes, number), entries in stores.items():
        owner: Any = region
        name = ""
        for node in nodes:
            name, owner = name + owner.body.state_name(node), owner.body.nodes[node].step
        store = storage.store(name + _role(owner, number), "")
        store.update((pinned(key), True if value is None else value) for key, value in entries.items())


def _role(step: object, number: int) -> str:
    match step:
        case Stateful():
            return "states"
        case CellChain():
            return "queues"
        case Cell():
            return "cells" if number == 1 else "spent"
        case Bypass():
            return "counts"
    return "made"
