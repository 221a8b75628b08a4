"""Algorithms A and B over window counts and thresholds (the paper's figures 3 and 4), and eq. 6."""

from dataclasses import dataclass

import numpy as np

from polyfuse.core.codes import Array
from polyfuse.core.identification.candidates import Candidates
from polyfuse.core.identification.enrolment import Templates
from polyfuse.core.identification.matcher import Options
from polyfuse.core.identification.paper import PaperMatcher
from polyfuse.core.members.family import View

WINDOW_COUNTS = (2, 4, 8, 12, 24)
THRESHOLDS = tuple(step / 10 for step in range(10))
_SHARPNESS = 2.0 ** np.arange(1, 8.5, 0.5)  # Of a posterior over rank sums that run from 0 to 1.


@dataclass(frozen=True)
class Sweep:
    """Results with one window count."""

    accuracy: dict[str, Array]  # By rule: rank-1 at each threshold.
    log_posterior: float  # Of the true user, on average: what eq. 6 maximises.


def sweep(
    views: list[View],
    gallery: Templates,
    probes: list[Array],
    mates: Array,
    windows: int,
    thresholds: list[float],
) -> Sweep:
    """Search at each threshold. The posterior is a softmax of algorithm A's sums at the first one."""
    matcher = PaperMatcher.unweighted(views, gallery, Options(windows))
    hits, logs = np.zeros((2, len(thresholds))), np.zeros(len(_SHARPNESS))
    for rows, comparison in matcher.compare(matcher.enrol(gallery), probes):
        for column, threshold in enumerate(thresholds):
            scores = comparison.rank_sum(threshold), comparison.survivors(threshold)
            hits[:, column] += [(Candidates.best(one, 2).ranks(mates[rows]) == 1).sum() for one in scores]
            if not column:
                logs += _log_posteriors(np.maximum(scores[0], 0) / comparison.windows.shape[1], mates[rows])
    accuracy = dict(zip(("rank-sum", "survivors"), hits / len(mates), strict=True))
    return Sweep(accuracy, float(logs.max() / len(mates)))


def _log_posteriors(scores: Array, mates: Array) -> Array:
    behind = scores - scores.max(1, keepdims=True)
    own = behind[np.arange(len(mates)), mates].sum()
    return np.array(
        [
            sharp * own - np.log(np.exp(np.maximum(sharp * behind, -60)).sum(1)).sum()
            for sharp in _SHARPNESS.tolist()
        ]
    )
