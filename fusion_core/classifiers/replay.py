"""What is read off the record of decisions[candidate, split, sample], once all splits have run."""

import numpy as np

from polyfuse.core.classifiers.counting import NOT_HELD_OUT, Counter, Counts
from polyfuse.core.codes import REJECTED, Array
from polyfuse.core.compiled import kernel
from polyfuse.core.interfaces.dataset import ArrayGroup, Dataset
from polyfuse.core.metrics.metric import Judged
from polyfuse.core.reduction import State
from polyfuse.core.verdict.confidence import N_LEVELS


def count_votes(record: ArrayGroup, data: Dataset, counter: Counter, rows: slice) -> Counts:
    """Count each candidate's majority over the splits that held a sample out, as if it were split 0."""
    truth, pools, counts = data.read("truth", rows), counter.design.pools(data, rows), Counts()
    votes = vote_over_splits(record.read("decision", np.s_[:, :, rows]), data.shape("class")[0])
    for number, labels in enumerate(votes[:, 0]):
        held = np.flatnonzero(labels != NOT_HELD_OUT)
        judged = Judged(labels[held], np.empty((len(held), 0)), truth[held], np.ones(len(held)))
        counter.add(counts, number, 0, judged, pools[held])
    return counts


def follow_samples(record: ArrayGroup, data: Dataset, number: int, shown: Array, rows: slice) -> State:
    """Sum up one candidate. Each sample counts once, however many splits held it out.

    By sample: the share of its decisions that were `right`, their majority `label`, and their mean `level`.
    In all: `levels`[level, wrong or right], and the `confusion` of the rows that `shown` gives each class.
    """
    decisions, levels = (record.read(name, np.s_[number, :, rows]) for name in ("decision", "level"))
    held, truth, n_shown = decisions != NOT_HELD_OUT, data.read("truth", rows), int(shown.max()) + 1
    samples, labels, levels = np.nonzero(held)[1], decisions[held], levels[held].astype(np.intp)
    weights, right = 1 / held.sum(0)[samples], labels == truth[samples]
    cells = shown[truth[samples]] * (n_shown + 1) + np.where(
        labels >= 0, shown[np.maximum(labels, 0)], n_shown
    )
    return {
        "right": np.bincount(samples, weights * right, len(truth)).astype(np.float32),
        "label": vote_over_splits(decisions[None].copy(), len(shown))[0, 0],
        "level": np.bincount(samples, weights * levels, len(truth)).round().astype(np.uint8),
        "levels": np.bincount(2 * levels + right, weights * (labels >= 0), 2 * N_LEVELS).reshape(-1, 2),
        "confusion": np.bincount(cells, weights, n_shown * (n_shown + 1)).reshape(n_shown, -1),
    }


def merge_followed(left: State, right: State) -> State:
    return {
        name: own + right[name] if own.ndim > 1 else np.append(own, right[name]) for name, own in left.items()
    }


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
