"""Metrics of how probabilities rank the samples. They are read off histograms of the odds."""

import numpy as np

from polyfuse.core.codes import Array
from polyfuse.core.compiled import kernel
from polyfuse.core.metrics.metric import Goal, Judged, Metric, mean_of_classes, ratio

_OCTAVES = 40  # Of odds, about 1. Beyond them all odds share a bin.
_LEAST_ODDS = np.float32(2.0 ** (-_OCTAVES // 2))
_MOST_CLASSES, _MOST_REPORTED = 100, 32


def _bits(goal: Goal) -> int:
    """An octave has 2**bits bins."""
    return 5 if goal.n_classes == 2 else 4


def bin_edges(goal: Goal) -> Array:
    """Return the least probability of each bin."""
    steps = np.arange(_OCTAVES << _bits(goal), dtype=np.int32) << (23 - _bits(goal))
    odds = (_LEAST_ODDS.view(np.int32) + steps).view(np.float32).astype(float)
    return np.append(0, (odds / (1 + odds))[1:])


class Curve(Metric):
    """Counts are [class, row, bin]. Of two classes, only the positive one is counted.

    The rows count the other samples and the class's own, and sum where in the bin all lie, and its square.
    """

    tally = "curves"
    needs_probabilities = True

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self._classes), 4, _OCTAVES << _bits(self.goal)

    @property
    def is_reported(self) -> bool:
        return self.goal.n_classes <= _MOST_REPORTED

    @property
    def _classes(self) -> Array:
        return (
            np.arange(self.goal.n_classes) if self.goal.positive is None else np.array([self.goal.positive])
        )

    def obstacle(self) -> str | None:
        return f"it takes at most {_MOST_CLASSES} classes" if self.goal.n_classes > _MOST_CLASSES else None

    def count(self, judged: Judged, keys: Array, counts: Array) -> None:
        self._add(judged.probabilities[:, self._classes], judged.truth, judged.weights, keys, counts)

    def essence(self, probabilities: Array, truth: Array) -> Array:
        return probabilities[:, :, self._classes]

    def judge(self, essences: Array, truth: Array, weights: Array) -> Array:
        counts, keys = np.zeros((len(essences), 1, *self.shape)), np.zeros(len(truth), np.intp)
        for probabilities, own in zip(essences, counts, strict=True):
            self._add(probabilities, truth, weights, keys, own)
        return np.nan_to_num(self.value(counts[:, 0]))

    def _add(self, shares: Array, truth: Array, weights: Array, keys: Array, counts: Array) -> None:
        """A float's leading bits are its logarithm, near enough to serve as a bin."""
        odds = np.asarray(shares / np.maximum(1 - shares, 1e-12), np.float32, order="C")
        known = truth.astype(np.intp, copy=False), self._classes, weights.astype(float, copy=False)
        _add_bins(
            odds.view(np.int32), 23 - _bits(self.goal), int(_LEAST_ODDS.view(np.int32)), *known, keys, counts
        )


class Auc(Curve):
    """With more than two classes, the mean of each against the rest."""

    name = "auc"
    title = "AUC"

    def value(self, counts: Array) -> Array:
        others, own = counts[..., 0, :], counts[..., 1, :]
        below = others.cumsum(-1) - others / 2
        return mean_of_classes(ratio((own * below).sum(-1), own.sum(-1) * others.sum(-1)))


class AveragePrecision(Curve):
    name = "average-precision"
    title = "average precision"

    def value(self, counts: Array) -> Array:
        """Equal odds count at the precision after the last of them. Others are spread over their bin."""
        others, own, places, squares = np.moveaxis(counts[..., ::-1], -2, 0)
        sizes = np.maximum(own + others, 1e-9)
        spread = np.clip((squares / sizes - (places / sizes) ** 2) * 24, 0, 1)
        later, later_others = spread * np.maximum(own - 1, 0) / 2, spread * others / 2
        precision = (own.cumsum(-1) - later) / np.maximum(
            (own + others).cumsum(-1) - later - later_others, 1e-9
        )
        return mean_of_classes(ratio((own * precision).sum(-1), own.sum(-1)))


@kernel
def _add_bins(
    odds: Array,
    shift: int,
    least: int,
    truth: Array,
    classes: Array,
    weights: Array,
    keys: Array,
    counts: Array,
) -> None:
    last = counts.shape[3] - 1
    for sample in range(len(odds)):
        for place in range(len(classes)):
            steps = min(max(odds[sample, place] - least, 0), ((last + 1) << shift) - 1)
            own, bin_ = counts[np.uintp(keys[sample]), place], np.uintp(steps >> shift)
            within = (steps >> (shift - 6) & 63) / 64
            own[np.uintp(truth[sample] == classes[place]), bin_] += weights[sample]
            own[2, bin_] += weights[sample] * within
            own[3, bin_] += weights[sample] * within * within
