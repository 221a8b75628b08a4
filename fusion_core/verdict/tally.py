"""Sums up held-out decisions[candidate, split, sample], as a reduction over blocks of samples.

Each sample counts once: its decisions share a weight of 1, however many splits held it out.
"""

import numpy as np

from polyfuse.core.codes import MISSING, REJECTED, Array
from polyfuse.core.compiled import kernel
from polyfuse.core.reduction import State
from polyfuse.core.verdict.confidence import N_LEVELS

NOT_HELD_OUT = MISSING - 1
POOLS = 4096  # Beyond so many samples or groups, they are pooled at random. That changes no variance.

RATES = ("scored", "right", "accepted", "no_evidence")


def tally(decisions: Array, truth: Array, pools: Array, n_classes: int) -> State:
    """Return the sums by pool, by class and by split, each as [candidate, key, rate]."""
    counts = np.zeros((len(decisions), len(truth), len(RATES)))
    by_split = np.zeros((*decisions.shape[:2], len(RATES)))
    _count(decisions, truth, counts, by_split)
    counts /= np.maximum(counts[:, :, :1], 1)
    by_pool, by_class = (np.zeros((len(decisions), size, len(RATES))) for size in (POOLS, n_classes))
    _add_by_key(counts, pools.astype(np.intp), by_pool)
    _add_by_key(counts, np.maximum(truth, 0).astype(np.intp), by_class)
    return {"by_pool": by_pool, "by_class": by_class, "by_split": by_split}


def tally_details(decisions: Array, levels: Array, truth: Array, shown: Array, n_shown: int) -> State:
    """For one candidate's decisions[split, sample]: counts[level, right], and the confusion matrix.

    `shown` maps each class to one of `n_shown` rows. The matrix has one more column, for rejections.
    """
    counts, confusion = np.zeros((N_LEVELS, 2)), np.zeros((n_shown, n_shown + 1))
    _count_details(decisions, levels, truth, shown, counts, confusion)
    return {"levels": counts, "confusion": confusion}


@kernel
def vote_over_splits(decisions: Array, n_classes: int) -> Array:
    """Return [candidate, 1, sample]: the majority of the splits that held a sample out. A tie rejects."""
    winners = np.empty((len(decisions), 1, decisions.shape[2]), decisions.dtype)
    votes = np.zeros(n_classes, np.int64)
    for candidate in range(len(decisions)):
        for sample in range(decisions.shape[2]):
            column, winner, most = decisions[candidate, :, sample], NOT_HELD_OUT, 0
            for label in column:
                if label >= 0:
                    votes[label] += 1
                    winner = label if votes[label] > most else REJECTED if votes[label] == most else winner
                    most = max(most, votes[label])
                elif not most:
                    winner = max(winner, label)
            for label in column:
                votes[max(label, 0)] = 0
            winners[candidate, 0, sample] = winner
    return winners


@kernel
def _count(decisions: Array, truth: Array, counts: Array, by_split: Array) -> None:
    for candidate in range(len(decisions)):
        for split in range(decisions.shape[1]):
            for sample in range(len(truth)):
                label = decisions[candidate, split, sample]
                if label != NOT_HELD_OUT:
                    for rate, happened in enumerate(
                        (True, label == truth[sample], label >= 0, label == MISSING)
                    ):
                        counts[candidate, sample, rate] += happened
                        by_split[candidate, split, rate] += happened


@kernel
def _add_by_key(counts: Array, keys: Array, totals: Array) -> None:
    for candidate in range(len(counts)):
        for sample, key in enumerate(keys):
            for rate in range(counts.shape[2]):
                totals[candidate, key, rate] += counts[candidate, sample, rate]


@kernel
def _count_details(
    decisions: Array, levels: Array, truth: Array, shown: Array, counts: Array, confusion: Array
) -> None:
    for sample in range(len(truth)):
        times = 0
        for label in decisions[:, sample]:
            times += label != NOT_HELD_OUT
        for split, label in enumerate(decisions[:, sample]):
            if label >= 0:
                counts[levels[split, sample], int(label == truth[sample])] += 1 / times
            if label != NOT_HELD_OUT:
                confusion[shown[truth[sample]], shown[label] if label >= 0 else -1] += 1 / times
