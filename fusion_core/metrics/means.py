"""Metrics that are a mean over the samples."""

import numpy as np

from polyfuse.core.codes import MISSING, Array
from polyfuse.core.metrics.metric import Judged, Metric, ratio
from polyfuse.core.verdict.comparison import Interval, loss_interval

SCORED, RIGHT, ACCEPTED, NO_EVIDENCE = range(4)  # The columns of the accuracy's counts.
_GRAIN = 2.0**-24  # Multiples of it add up exactly.


class MeanMetric(Metric):
    @property
    def shape(self) -> tuple[int, ...]:
        return (2,)

    def terms(self, judged: Judged) -> tuple[Array, ...]:
        """Return what is averaged, and then whatever else is counted."""
        raise NotImplementedError

    def count(self, judged: Judged, keys: Array, counts: Array) -> None:
        for column, term in enumerate((1, *self.terms(judged))):
            counts[:, column] += np.bincount(keys, judged.weights * term, len(counts))

    def value(self, counts: Array) -> Array:
        return ratio(counts[..., 1], counts[..., SCORED])


class Accuracy(MeanMetric):
    name = title = tally = "accuracy"
    percent = True

    @property
    def shape(self) -> tuple[int, ...]:
        return (4,)

    def terms(self, judged: Judged) -> tuple[Array, ...]:
        return judged.labels == judged.truth, judged.labels >= 0, judged.labels == MISSING


class Loss(MeanMetric):
    sign = -1

    def losses(self, judged: Judged) -> Array:
        raise NotImplementedError

    def terms(self, judged: Judged) -> tuple[Array, ...]:
        grain = _GRAIN * 2.0 ** np.ceil(np.log2(self.scale))
        return (np.rint(self.losses(judged) / grain) * grain,)

    def interval(self, merits: Array, sizes: Array, n_units: float | None, less: float) -> Interval:
        low, high = loss_interval(-merits, sizes, more=less)
        return low * self.scale, high * self.scale


def _of_true_class(judged: Judged) -> Array:
    return np.asarray(judged.probabilities[np.arange(len(judged.truth)), judged.truth])


class LogLoss(Loss):
    """In nats."""

    name = tally = "log-loss"
    title = "log loss"
    needs_probabilities = True

    def losses(self, judged: Judged) -> Array:
        return np.asarray(-np.log(np.maximum(_of_true_class(judged), np.finfo(float).eps)))


class Brier(Loss):
    """The squared error of the probabilities. With two classes, of one of them."""

    name = tally = "brier"
    title = "Brier score"
    needs_probabilities = True

    def losses(self, judged: Judged) -> Array:
        squares = np.einsum("sc,sc->s", judged.probabilities, judged.probabilities)
        return np.asarray((squares - 2 * _of_true_class(judged) + 1) / (2 if self.goal.n_classes == 2 else 1))


class Cost(Loss):
    """A rejection costs what the dearest decision on that sample would."""

    name = tally = "cost"
    title = "cost a sample"

    @property
    def scale(self) -> float:
        return float(self._costs.max())

    @property
    def _costs(self) -> Array:
        return np.asarray(self.goal.costs)

    def obstacle(self) -> str | None:
        return "it needs `error_costs`" if self.goal.costs is None else None

    def losses(self, judged: Judged) -> Array:
        costs = np.column_stack([self._costs, self._costs.max(1)])
        return np.asarray(costs[judged.truth, np.maximum(judged.labels, -1)])

    def utility(self, probabilities: Array, weights: Array) -> Array:
        return np.asarray(self.scale - self._costs)
