"""Identification errors, from scores[probe, identity] where higher is better."""

import numpy as np
from numpy.typing import ArrayLike

from polyfuse.core.codes import Array
from polyfuse.core.compiled import kernel
from polyfuse.core.matchers.det import Det


def search(scores: ArrayLike, truth: ArrayLike) -> tuple[Array, Array, Array]:
    """Return for each probe its mate's rank, its mate's score, and the best score of anyone else.

    A tie counts against the mate. Its rank is infinite if its score is NaN or -inf, or if `truth`, the
    mate's column, is negative: the probe is not enrolled.
    """
    scores, truth = np.ascontiguousarray(scores, np.float64), np.ascontiguousarray(truth, np.int64)
    if scores.ndim != 2 or truth.shape != scores.shape[:1] or truth.max(initial=-1) >= scores.shape[1]:
        raise ValueError(f"truth must hold one column number for each row of scores{list(scores.shape)}.")
    ranks, mates, rivals = found = np.empty((3, len(truth)))
    _search(scores, truth, found)
    return ranks, mates, rivals


def mate_ranks(scores: ArrayLike, truth: ArrayLike) -> Array:
    """Return the rank of each probe's mate, from 1.

    >>> mate_ranks([[9, 1, 1], [5, 5, 1], [2, 1, np.nan]], [0, 1, 2]).tolist()
    [1.0, 2.0, inf]
    """
    return search(scores, truth)[0]


def cmc(ranks: Array, depth: int) -> Array:
    """Return the share of probes whose mate is among the first 1, 2, ... `depth` candidates.

    >>> cmc(np.array([1, 1, 3, np.inf]), 3).tolist()
    [0.5, 0.5, 0.75]
    """
    found = np.bincount(np.minimum(ranks, depth + 1).astype(np.intp), minlength=depth + 1)
    return np.cumsum(found[1 : depth + 1]) / len(ranks)


def top_candidates(scores: ArrayLike, count: int) -> Array:
    """Return [probe, place]: the columns of the best candidates, no more than there are. NaN comes last.

    >>> top_candidates([[1, np.nan, 3]], 6).tolist()
    [[2, 0, 1]]
    """
    costs = -np.asarray(scores, np.float64)
    count = min(count, costs.shape[1])
    best = np.sort(np.argpartition(costs, count - 1)[:, :count])
    return np.take_along_axis(best, np.argsort(np.take_along_axis(costs, best, 1), kind="stable"), 1)


def open_set_det(ranks: Array, mate_scores: Array, stranger_scores: Array, rank: int = 1) -> Det:
    """Return the open-set curve: read its `fmr` as FPIR, and its `fnmr` as FNIR.

    `ranks` and `mate_scores` are those of enrolled probes. `stranger_scores` holds the best score in each
    search for somebody who is not enrolled. A search that failed finds nobody.
    """
    found = np.where(ranks <= rank, mate_scores, -np.inf)
    return Det(found, np.where(np.isnan(stranger_scores), -np.inf, stranger_scores))


@kernel
def _search(scores: Array, truth: Array, found: Array) -> None:
    for probe in range(len(truth)):
        mate = scores[probe, truth[probe]] if truth[probe] >= 0 else np.nan
        rank, rival = 0, -np.inf
        for identity in range(scores.shape[1]):
            score = scores[probe, identity]
            rank += score >= mate
            if score > rival and identity != truth[probe]:
                rival = score
        found[0, probe] = rank if mate > -np.inf else np.inf
        found[1, probe], found[2, probe] = mate, rival
