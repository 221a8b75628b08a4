"""What a metric is: counts that add up over samples, and a value that follows from them."""

from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np

from polyfuse.core.codes import Array
from polyfuse.core.verdict.comparison import Interval, rate_interval


@dataclass(frozen=True)
class Goal:
    """What the user wants of a fuser."""

    n_classes: int
    metric: str = "accuracy"
    positive: int | None = None  # Of two classes, the one that recall, precision and F1 are about.
    costs: Array | None = None  # [true class, decision]

    @property
    def is_accuracy(self) -> bool:
        return self.metric == "accuracy"


class Judged(NamedTuple):
    labels: Array  # A class, or negative for a rejection.
    probabilities: Array  # [sample, class]. It has no columns if no metric needs them.
    truth: Array
    weights: Array


@dataclass(frozen=True)
class Metric:
    goal: Goal

    name: ClassVar[str]
    title: ClassVar[str]  # In a sentence.
    tally: ClassVar[str]  # Metrics with the same tally share their counts.
    sign: ClassVar[int] = 1  # -1 if less is better.
    percent: ClassVar[bool] = False
    needs_probabilities: ClassVar[bool] = False

    @property
    def key(self) -> str:
        """Its name in summary.json."""
        return self.name.replace("-", "_")

    @property
    def shape(self) -> tuple[int, ...]:
        """Of the counts."""
        raise NotImplementedError

    @property
    def scale(self) -> float:
        """About what one bad decision is worth."""
        return 1.0

    @property
    def is_reported(self) -> bool:
        """Whether it is worth counting beside another goal."""
        return not self.obstacle()

    def obstacle(self) -> str | None:
        """Return why it cannot be the goal, if it cannot."""
        return None

    def count(self, judged: Judged, keys: Array, counts: Array) -> None:
        """Add each sample to counts[its key]. With whole weights the sums are exact, in any order."""
        raise NotImplementedError

    def value(self, counts: Array) -> Array:
        """Return the metric of counts[..., *shape], or NaN where it is undefined."""
        raise NotImplementedError

    def utility(self, probabilities: Array, weights: Array) -> Array:
        """Return what naming a class is worth: [class] if it is the true one, or [true class, named class].

        The arguments are calibrated probabilities of training samples, and their weights.
        """
        return np.ones(self.goal.n_classes)

    def essence(self, probabilities: Array, truth: Array) -> Array:
        """Return the columns of probabilities[member, sample, class] that `judge` needs."""
        return probabilities[:, np.arange(len(truth)), truth, None]

    def judge(self, essences: Array, truth: Array, weights: Array) -> Array:
        """Return how good each of several probabilities is. A decision is best made on the likeliest ones."""
        return np.asarray(np.log(essences[:, :, 0] + np.float32(1e-6)) @ weights.astype(np.float32))

    def interval(self, merits: Array, sizes: Array, n_units: float | None, less: float) -> Interval:
        """Return a 95% interval for the value, from `merits`. It is made worse by `less`, in their units."""
        return rate_interval(merits, sizes, n_independent=n_units, less=less)

    def of(self, judged: Judged) -> float:
        counts = np.zeros((1, *self.shape))
        self.count(judged, np.zeros(len(judged.truth), np.intp), counts)
        return float(self.value(counts[0]))

    def merits(self, counts: Array, sizes: Array) -> Array:
        """Return each unit's part in the metric, from counts[unit]: its jackknife value times its size.

        They add up to the metric times the sizes' sum, and vary as independent terms would. More is better.
        """
        total, size = counts.sum(0), sizes.sum()
        value = self.value(total)
        without = np.nan_to_num(self.value(total - counts), nan=float(value))
        parts = size * value - (size - sizes) * without
        return np.asarray((parts + sizes * (value - parts.sum() / size)) * self.sign / self.scale)


def ratio(top: Array, bottom: Array) -> Array:
    """Divide, with NaN where the bottom is 0 but for rounding."""
    return np.asarray(top / np.where(bottom > 1e-9, bottom, np.nan))


def mean_of_classes(values: Array) -> Array:
    """Average over the last axis, leaving out classes for which the value is undefined."""
    return ratio(np.nansum(values, -1), np.count_nonzero(values == values, axis=-1))
