"""Finds each step's state in a checkpoint, by the step's name."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field

from lpel.client.checkpoints.saved import SavedStep
from snet.planner.layouts import Layout, differences

# From sure to doubtful, for steps that share a name.
_LIKENESSES: list[Callable[[Layout, Layout], bool]] = [
    lambda a, b: a.facts == b.facts and a.aggregates == b.aggregates,
    lambda a, b: a.facts == b.facts and not set(a.aggregates).isdisjoint(b.aggregates),
    lambda a, b: a.facts == b.facts,
    lambda a, b: True,
]


@dataclass
class Matching:
    # By stage.
    steps: dict[int, SavedStep] = field(default_factory=dict)
    # In words: why the saved state cannot be used, and what is lost or starts from nothing if it is.
    obstacles: list[str] = field(default_factory=list)
    effects: list[str] = field(default_factory=list)
    # By old title. A fold without a name gets another when its aggregates change.
    new_titles: dict[str, str] = field(default_factory=dict)


def match(saved: list[SavedStep], layouts: dict[int, Layout]) -> Matching:
    matching, left = Matching(), list(saved)
    for is_like in _LIKENESSES:
        for stage, layout in layouts.items():
            if stage in matching.steps:
                continue
            earlier = [step for step in left if _fits(step.layout, layout, is_like)]
            if not earlier:
                continue
            rivals = [n for n, other in layouts.items() if _fits(earlier[0].layout, other, is_like)]
            if len(earlier) != len(set(rivals) - matching.steps.keys()):
                matching.obstacles.append(
                    f"it cannot be told which step had the state of {layout.title}, since several have that "
                    "name. Give a step that you add a name= of its own"
                )
                return matching
            matching.steps[stage] = earlier[0]
            left = [step for step in left if step is not earlier[0]]
    for stage, layout in layouts.items():
        if stage in matching.steps:
            _compare(matching.steps[stage].layout, layout, matching)
        else:
            matching.effects.append(f"{layout.title} is new, and starts with no state")
    matching.effects += [f"{step.layout.title} is gone, and its state is dropped" for step in left]
    return matching


def _fits(before: Layout, now: Layout, is_like: Callable[[Layout, Layout], bool]) -> bool:
    return before.name == now.name and is_like(before, now)


def _compare(before: Layout, now: Layout, matching: Matching) -> None:
    if different := differences(before, now):
        matching.obstacles.append(
            f"the state of {now.title} does not fit it any more: {', and '.join(different)}. "
            "Undo that, or give the step another name= so that it starts with no state"
        )
    if before.title != now.title:
        matching.new_titles[before.title] = now.title
    for aggregate in now.aggregates:
        if aggregate not in before.aggregates:
            matching.effects.append(f"{aggregate} in {now.title} is new, and covers only records from now on")
    for aggregate in before.aggregates:
        if aggregate not in now.aggregates:
            matching.effects.append(f"{aggregate} in {now.title} is gone, and its totals are dropped")
