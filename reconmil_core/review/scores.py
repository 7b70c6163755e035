"""How wrong and how unsure a model is about each slide, from 0 to 1."""

import math
from bisect import bisect_left, bisect_right, insort
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby

from reconmil_core.base.card import TaskName
from reconmil_core.review.entry import WorkItem


def with_scores(items: Sequence[WorkItem], task: TaskName) -> list[WorkItem]:
    if task == "regions":  # shares of the tissue are not probabilities
        return list(items)
    if task == "classes":
        return [_with_class_scores(item) if item.outputs else item for item in items]
    by_members = defaultdict(list)  # each fold has its own scale of risk
    for item in items:
        if item.outputs:
            by_members[item.members].append(item)
    scored = {new.slide_id: new for peers in by_members.values() for new in _with_ranks(peers)}
    return [scored.get(item.slide_id, item) for item in items]


def _with_class_scores(item: WorkItem) -> WorkItem:
    entropy = -sum(p * math.log(p) for p in item.outputs.values() if p > 0)
    return replace(
        item,
        error=None if item.label is None else 1 - item.outputs[f"p_{item.label}"],
        uncertainty=min(entropy / math.log(len(item.outputs)), 1.0),
    )


def _with_ranks(items: Sequence[WorkItem]) -> list[WorkItem]:
    risks, errors = sorted(map(_risk, items)), _discordance(items)
    return [
        replace(
            item,
            error=errors.get(item.slide_id),
            uncertainty=1 - abs(2 * _n_below(risks, _risk(item)) / len(risks) - 1),
        )
        for item in items
    ]


def _discordance(items: Sequence[WorkItem]) -> dict[str, float]:
    """Of the C-index's pairs that hold a slide, the share that is ranked wrongly."""

    def when(item: WorkItem) -> tuple[float, bool]:
        return item.time or 0, not item.event  # censored at a time means alive after it

    known = sorted((item for item in items if item.time is not None), key=when)
    later, earlier_events, errors = sorted(map(_risk, known)), list[float](), {}
    for _, group in groupby(known, when):
        tied = list(group)
        for item in tied:
            del later[bisect_left(later, _risk(item))]
        for item in tied:
            n_pairs, n_wrong = len(earlier_events), _n_below(earlier_events, _risk(item))
            if item.event:
                n_pairs += len(later)
                n_wrong += len(later) - _n_below(later, _risk(item))
            if n_pairs:
                errors[item.slide_id] = n_wrong / n_pairs
        for item in tied:
            if item.event:
                insort(earlier_events, _risk(item))
    return errors


def _risk(item: WorkItem) -> float:
    return item.outputs["risk"]


def _n_below(ordered: Sequence[float], value: float) -> float:
    """Ties count half."""
    return (bisect_left(ordered, value) + bisect_right(ordered, value)) / 2
