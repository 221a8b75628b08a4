"""Metrics of how often each class was true, was named, and was both."""

import numpy as np

from polyfuse.core.codes import Array
from polyfuse.core.metrics.metric import Judged, Metric, mean_of_classes, ratio

TRUE, NAMED, HITS = range(3)
_ROUNDS = 8


class ByClass(Metric):
    tally = "classes"
    percent = True

    @property
    def shape(self) -> tuple[int, ...]:
        return 3, self.goal.n_classes

    def count(self, judged: Judged, keys: Array, counts: Array) -> None:
        labels, truth, weights = np.maximum(judged.labels, 0), judged.truth, judged.weights.astype(float)
        added = (
            (truth, weights),
            (labels, weights * (judged.labels >= 0)),
            (truth, weights * (judged.labels == truth)),
        )
        for row, (classes, amounts) in enumerate(added):
            np.add.at(counts.reshape(-1), (3 * keys + row) * self.goal.n_classes + classes, amounts)

    def by_class(self, true: Array, named: Array, hits: Array) -> Array:
        raise NotImplementedError

    def value(self, counts: Array) -> Array:
        """Return the positive class's value or, with more than two classes, their mean."""
        values = self.by_class(*np.moveaxis(counts, -2, 0))
        return mean_of_classes(values) if self.goal.positive is None else values[..., self.goal.positive]


class Recall(ByClass):
    name = title = "recall"

    @property
    def is_reported(self) -> bool:
        return self.goal.positive is not None

    def by_class(self, true: Array, named: Array, hits: Array) -> Array:
        return ratio(hits, true)


class Precision(Recall):
    name = title = "precision"

    def by_class(self, true: Array, named: Array, hits: Array) -> Array:
        return ratio(hits, named)


class BalancedAccuracy(ByClass):
    name = "balanced-accuracy"
    title = "balanced accuracy"

    def value(self, counts: Array) -> Array:
        return mean_of_classes(ratio(counts[..., HITS, :], counts[..., TRUE, :]))

    def utility(self, probabilities: Array, weights: Array) -> Array:
        shares = weights @ probabilities / weights.sum()
        # A class that training lacks has only a trace of probability, which must not be blown up.
        return np.asarray(np.where(shares * len(weights) > 1e-3, 1 / shares, 0))


class F1(ByClass):
    name = "f1"
    title = "F1"
    percent = False

    def by_class(self, true: Array, named: Array, hits: Array) -> Array:
        return ratio(2 * hits, true + named)

    def utility(self, probabilities: Array, weights: Array) -> Array:
        """Naming a class raises its F1 if its probability is over half of that F1 (Lipton 2014).

        The F1 is the one that the probabilities lead one to expect, which is steadier than a counted one.
        """
        classes, true = np.arange(self.goal.n_classes), weights @ probabilities
        counted = np.ones(len(classes), bool) if self.goal.positive is None else classes == self.goal.positive
        scores, sizes = np.zeros(len(classes)), 2 * true
        for _ in range(_ROUNDS):
            named = ((2 * probabilities - scores) * counted / sizes).argmax(1)
            hits = np.bincount(named, weights * probabilities[np.arange(len(named)), named], len(classes))
            sizes = true + np.bincount(named, weights, len(classes))
            scores = 2 * hits / sizes
        counted &= true * len(weights) > 1e-3 * weights.sum()
        gains = (2 * np.eye(len(classes)) - scores) * counted / sizes
        return np.asarray(gains - gains.min())
