"""Chooses members by what the user's metric makes of their mean probability."""

import numpy as np

from polyfuse.core.codes import MISSING, Array
from polyfuse.core.member_outputs import Outputs
from polyfuse.core.metrics.metric import Metric

_SHORTLIST, _ALL_EVERY = 8, 5


def best_mixture(
    metric: Metric, essences: Array, truth: Array, weights: Array, n_steps: int, *, repeat: bool = True
) -> list[int]:
    """Return the members that are added, one a step, each making the mean best. See `Metric.essence`.

    Every few steps all members are tried. Between them, only those that then did best are.
    """
    chosen: list[int] = []
    total, shortlist, left = np.zeros_like(essences[0]), np.empty(0, int), np.ones(len(essences), bool)
    for step in range(n_steps):
        anew = step < 3 or step % _ALL_EVERY == 0
        tried = np.flatnonzero(left) if anew else shortlist[left[shortlist]]
        mixtures = essences[tried]
        mixtures += total
        mixtures /= step + 1
        ranked = tried[np.argsort(-metric.judge(mixtures, truth, weights), kind="stable")]
        shortlist = ranked[:_SHORTLIST] if anew else shortlist
        chosen.append(int(ranked[0]))
        total += essences[ranked[0]]
        left[ranked[0]] = repeat
    return chosen


def member_essences(metric: Metric, outputs: Outputs, truth: Array, weights: Array, given: bool) -> Array:
    """Return the members' essences. Without `given` probabilities, a label stands for its true classes."""
    n_classes = metric.goal.n_classes
    prior = np.bincount(truth, weights, n_classes) / weights.sum()
    found = []
    for member, labels in enumerate(outputs.labels.T):
        if given:
            shares = outputs.known_scores[:, member]
            shares = np.where((labels == MISSING)[:, None], prior, np.nan_to_num(shares))
        else:
            seen, bins = np.unique(labels, return_inverse=True)
            counts = np.bincount(bins * n_classes + truth, weights, len(seen) * n_classes).reshape(
                len(seen), -1
            )
            shares = ((counts + prior) / (counts.sum(1, keepdims=True) + 1))[bins]
        found.append(metric.essence(shares[None].astype(np.float32), truth)[0])
    return np.array(found)
