"""Chooses members by accuracy and redundancy."""

from functools import cache

import numpy as np

from polyfuse.core.codes import MISSING, Array
from polyfuse.core.diversity import redundancy_of_codes
from polyfuse.core.verdict.checks import above_chance

SAMPLE_ROWS = 4096
_TRIAL_VALUES = 2**21  # Members x samples x classes that one step may try out.
_FEWEST_TRIALS = 4
_TRIED_STEPS = 20
_MOST_COMPARED = 1000


def order_members(labels: Array, truth: Array, n_classes: int, count: int) -> Array:
    """Return the first `count` members, most useful first, starting with the most accurate.

    Each step shortlists members that are accurate and repeat the chosen ones little. It then tries each
    in a naive Bayes fusion where members count less the more redundant they are, and takes the one with
    the least leave-one-out log loss. Late steps, and very many classes, go by the shortlist alone.
    """
    hits = (labels == truth[:, None]).sum(0)
    if len(hits) > _MOST_COMPARED:  # All pairs of more would fill the memory.
        strongest, others = np.split(np.argsort(-hits, kind="stable"), [_MOST_COMPARED])
        first = order_members(labels[:, strongest], truth, n_classes, min(count, _MOST_COMPARED))
        return np.append(strongest[first], others)[:count]
    strength = np.maximum(np.log((hits + 0.5) / (len(truth) - hits + 0.5) * (n_classes - 1)), 1e-3)
    redundancy = np.clip(np.nan_to_num(redundancy_of_codes(labels, truth, n_classes)), 0, 1)
    np.fill_diagonal(redundancy, 1)
    evidence = cache(lambda member: _evidence(labels[:, member], truth, n_classes))
    n_trials = _TRIAL_VALUES // (len(truth) * n_classes)
    chosen, merit = [int(np.argmax(hits))], 2 * np.log(strength)
    left, useful = np.ones(len(hits), bool), above_chance(labels, truth, n_classes)
    while len(chosen) < count:
        merit += np.log(np.maximum(1 - redundancy[chosen[-1]], 1e-6))
        left[chosen[-1]] = False
        pool = np.flatnonzero(left & useful if (left & useful).any() else left)
        shortlist = pool[np.argsort(-merit[pool], kind="stable")[: max(n_trials, 1)]]
        best = 0
        if n_trials >= _FEWEST_TRIALS and len(chosen) < _TRIED_STEPS:
            held, tried = (np.stack([evidence(member) for member in some]) for some in (chosen, shortlist))
            best = int(np.argmin(_losses(held, tried, redundancy[chosen][:, [*chosen, *shortlist]], truth)))
        chosen.append(int(shortlist[best]))
    return np.array(chosen)


def _evidence(labels: Array, truth: Array, n_classes: int) -> Array:
    """Return log P(the member's label | class) as [class, sample], each sample left out of its own counts."""
    bins = np.minimum(labels.astype(np.intp), n_classes) - MISSING
    shape, answered = (n_classes, n_classes - MISSING + 1), labels != MISSING
    counts = (
        np.bincount(np.ravel_multi_index((truth, bins), shape), answered, np.prod(shape)).reshape(shape) + 0.5
    )
    totals = counts.sum(1)
    evidence = np.log(counts / totals[:, None]).astype(np.float32).take(bins, axis=1)
    evidence[truth, np.arange(len(truth))] = np.log(
        (counts[truth, bins] - answered) / (totals[truth] - answered)
    )
    return np.asarray(evidence * answered)


def _losses(held: Array, tried: Array, redundancy: Array, truth: Array) -> Array:
    """Return the log loss with each tried member added. `redundancy` is [held, held then tried]."""
    among, across = redundancy[:, : len(held)].sum(1, keepdims=True), redundancy[:, len(held) :]
    sums = np.tensordot((1 / (among + across)).T.astype(np.float32), held, 1)
    sums += tried / (1 + across.sum(0, dtype=np.float32))[:, None, None]
    sums -= sums.max(1, keepdims=True)
    odds = np.exp(sums, out=sums)
    # The floor keeps a few hopeless samples from deciding.
    return np.asarray(-np.log(odds[:, truth, np.arange(len(truth))] / odds.sum(1) + 1e-3).mean(1))
