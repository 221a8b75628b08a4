"""Lets any fitted rule take a new member of a crowd: an average one that is idle gives the answer."""

from typing import TYPE_CHECKING

import numpy as np

from polyfuse.core.codes import MISSING, Array
from polyfuse.core.member_outputs import Outputs
from polyfuse.core.reduction import power_of_two_within, slices

if TYPE_CHECKING:
    from polyfuse.core.classifiers.fuser import ClassifierFuser

_MOST_CLASSES, _BLOCK_VALUES = 8, 2**22


def stand_ins(fuser: "ClassifierFuser", n_answers: Array) -> Array:
    """Order the rule's members by how like the average one's the effect of their answer alone is."""
    n_members, n_classes = fuser.setting.n_members, fuser.setting.n_classes
    tried, effects = np.argsort(-fuser.head.prior, kind="stable")[:_MOST_CLASSES], []
    step = power_of_two_within(_BLOCK_VALUES / (n_members * len(tried) * n_classes))
    for some in slices(n_members, step):
        alone = np.arange(some.start, some.stop)[:, None, None] == np.arange(n_members)
        labels = np.where(alone, tried[:, None], MISSING).reshape(-1, n_members).astype(np.int16)
        outputs = Outputs(labels)
        if fuser.setting.probabilities or fuser.rule.needs != "labels":
            blanks = np.full((*labels.shape, n_classes), np.nan, np.float32)
            outputs = Outputs.from_scores(blanks, fuser.setting.rank_edges[-1], labels)
        shares = fuser.head.decide(fuser.rule, fuser.state, outputs)[1][:, tried]
        effects.append(np.log(shares + 1e-6).reshape(-1, len(tried) ** 2))
    effect, weights = np.vstack(effects), n_answers[fuser.used] + 1
    return np.argsort(((effect - weights @ effect / weights.sum()) ** 2).sum(1), kind="stable")


def seats(known: Array, said: Array, strangers: Array, order: Array | None) -> tuple[Array, Array, Array]:
    """Return the sample, the column in `said` and the stand-in of each stranger's answer, while any is idle.

    `known` is the rule's labels[sample, member], and `order` is from `stand_ins`.

    >>> known, said = np.array([[MISSING, 1, MISSING]]), np.array([[1, 0]])
    >>> [own.tolist() for own in seats(known, said, np.array([1]), np.array([1, 2, 0]))]
    [[0], [1], [2]]
    """
    if order is None or not len(strangers):
        return (np.empty(0, np.intp),) * 3
    idle, waiting = known[:, order] == MISSING, said[:, strangers] != MISSING
    n_seated = np.minimum(idle.sum(1), waiting.sum(1))[:, None]
    samples, guests = np.nonzero(waiting & (waiting.cumsum(1) <= n_seated))
    return samples, strangers[guests], order[np.nonzero(idle & (idle.cumsum(1) <= n_seated))[1]]
