"""What the members are worth: accuracy against their number, and the part that each kept one plays."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from polyfuse.core.classifiers.contenders import Candidate
from polyfuse.core.classifiers.passes import Passes
from polyfuse.core.codes import Array
from polyfuse.core.interfaces.progress import stage

_SIZES = (1, 2, 3, 5, 8, 12, 20, 50, 200)
_MOST_LOSSES = 50
_SUBSTITUTES = 3


@dataclass(frozen=True)
class Study:
    sizes: list[int]
    accuracies: Array  # With so many members.
    orders: Array  # [split, place]
    losses: Array  # [place, split]: the accuracy lost when the member chosen in that place goes missing.


@stage("Trying fewer members")
def study_members(passes: Passes, rule: str, keep: int | None) -> Study:
    """Members are chosen inside each split, and scored on what it held out."""
    n_members = passes.source.setting.n_members
    sizes = sorted({size for size in (*_SIZES, keep or 1, n_members) if size <= n_members})
    sizes = [size for size in sizes if not Candidate(rule, keep=size).rule(passes.source).obstacle()]
    places = range(keep if keep and 1 < keep <= _MOST_LOSSES else 0)
    candidates = [Candidate(rule, keep=size) for size in sizes] + [
        Candidate(rule, None, keep, at) for at in places
    ]
    design = passes.design
    splits = design.common_splits if keep or design.resampling.folds else design.common_splits[::2]
    batches = passes.count_hits(candidates, splits)
    right, scored = (np.hstack([batch[name] for batch in batches]) for name in ("right", "scored"))
    by_split = right / np.maximum(scored, 1)
    return Study(
        sizes,
        (right.sum(1) / scored.sum(1))[: len(sizes)],
        np.vstack([batch["orders"] for batch in batches]),
        by_split[sizes.index(keep or 1)] - by_split[len(sizes) :],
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
        closest = [at for at in np.argsort(-alike, kind="stable")[:_SUBSTITUTES] if alike[at] > 0]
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
