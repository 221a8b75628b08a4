"""What the members are worth: the metric against their number, and the part that each kept one plays."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil
from typing import Any

import numpy as np

from polyfuse.core.classifiers.contenders import Candidate
from polyfuse.core.classifiers.design import TRIAL_ROWS
from polyfuse.core.classifiers.passes import Passes
from polyfuse.core.codes import Array
from polyfuse.core.interfaces.progress import stage
from polyfuse.core.metrics import metric_of

_SIZES = (1, 2, 3, 5, 8, 12, 20, 50, 200)
_MOST_LOSSES = 50
_SUBSTITUTES, _ALIKE = 3, 0.1


@dataclass(frozen=True)
class Study:
    sizes: list[int]
    values: Array  # Of the metric, with so many members.
    orders: Array  # [split, place]
    losses: (
        Array  # [place, split]: how much worse the metric gets when the member in that place goes missing.
    )


@stage("Trying fewer members")
def study_members(passes: Passes, rule: str, keep: int | None, n_splits: int) -> Study:
    """Members are chosen inside each split, and scored on what it held out."""
    source, metric = passes.source, metric_of(passes.source.goal)
    n_members = source.setting.n_members
    sizes = sorted({size for size in (*_SIZES, keep or 1, n_members) if size <= n_members})
    sizes = [size for size in sizes if not Candidate(rule, keep=size).rule(source).obstacle()]
    places = range(keep if keep and 1 < keep <= _MOST_LOSSES else 0)
    # All members need no choosing, which would take long if they are many.
    candidates = [Candidate(rule, keep=size if size < n_members or size == keep else None) for size in sizes]
    candidates += [Candidate(rule, keep=keep, without=at) for at in places]
    most = (
        min(ceil(2 * TRIAL_ROWS / source.data.n_rows), 10)
        if keep
        else min(ceil(TRIAL_ROWS / source.data.n_rows), 5)
    )
    splits = [split for split in passes.design.common_splits if split < n_splits][::-1][:most]
    counts = passes.count(candidates, splits, [metric], TRIAL_ROWS)
    splits = sorted(counts["splits"])
    by_split = np.array([[counts["splits"][split][n][0] for split in splits] for n in range(len(candidates))])
    values = metric.sign * metric.value(by_split)
    return Study(
        sizes,
        metric.value(by_split.sum(1))[: len(sizes)],
        np.array([counts["orders"][split] for split in splits]),
        values[sizes.index(keep or 1)] - values[len(sizes) :],
    )


def describe_members(
    study: Study, kept: Array, orders: Array, redundancy: Array, names: Sequence[str]
) -> list[dict[str, Any]]:
    """Describe each member that was kept, or that any split picked: the kept ones first."""
    picked = np.bincount(orders.ravel(), minlength=len(names)) / len(orders)
    others = np.setdiff1d(np.arange(len(names)), kept)
    runners_up = [member for member in others[np.argsort(-picked[others], kind="stable")] if picked[member]]
    described = []
    for member in (*kept, *runners_up):
        losses = study.losses.T[study.orders[:, : len(study.losses)] == member]
        alike = np.nan_to_num(redundancy[member, others]) * (others != member)
        closest = [at for at in np.argsort(-alike, kind="stable")[:_SUBSTITUTES] if alike[at] >= _ALIKE]
        described.append(
            {
                "member": names[member],
                "kept": bool(member in kept),
                "picked": picked[member],
                "cost_of_losing": losses.mean() if len(losses) else None,
                "substitutes": {names[others[at]]: alike[at] for at in closest},
            }
        )
    return described
