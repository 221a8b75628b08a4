"""What the stacking rules share: a bounded sample of training rows, and scikit-learn's solver."""

import warnings
from typing import Any

import numpy as np

from polyfuse.core.codes import Array
from polyfuse.core.members.family import Training
from polyfuse.core.outputs import Outputs
from polyfuse.core.reduction import State
from polyfuse.core.rules.rule import PairwiseRule
from polyfuse.core.sampling import merge_samples, sample_rows

_MOST_ROWS = 50_000
_MOST_PRODUCTS = 2**28  # Multiplications in one step of the solver.
_MOST_VALUES = 2**23


class SampledRule(PairwiseRule):
    """A rule whose solver needs all its rows at once."""

    costly = True
    most_parameters = 2**21

    def values(self, outputs: Outputs) -> Array:
        """Return what the solver sees of each sample."""
        raise NotImplementedError

    def count(self, outputs: Outputs, training: Training) -> State:
        values = self.values(outputs)
        return sample_rows(values, training, self._limit(values))

    def merge(self, left: State, right: State) -> State:
        return merge_samples(left, right, self._limit(left["sample_values"]))

    def state_bytes(self, n_rows: int) -> int:
        row = self.setting.n_members * (1 if self.needs == "labels" else self.setting.n_classes)
        return 8 * (min(_MOST_VALUES, n_rows * row) + 8 * self._n_parameters())  # The solver keeps a history.

    def _limit(self, values: Array) -> int:
        most_values = min(_MOST_VALUES, _MOST_PRODUCTS // self.setting.n_classes)
        return int(np.clip(most_values // values.shape[1], 100, _MOST_ROWS))


def fit_logistic(features: Any, truth: Array, weights: Array, n_classes: int) -> tuple[Array, Array]:
    """Return slopes[feature, class] and intercepts[class]. An absent class has the intercept -inf."""
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.linear_model import LogisticRegression

    slopes, intercepts = np.zeros((features.shape[1], n_classes)), np.full(n_classes, -np.inf)
    present = np.unique(truth)
    intercepts[present] = 0
    if len(present) > 1:
        # Stopping early only regularises, and the held-out figure shows what it is worth.
        warnings.filterwarnings(
            "ignore", category=ConvergenceWarning, module="sklearn.linear_model._logistic"
        )
        warnings.filterwarnings(
            "ignore", "The number of unique classes", module="sklearn.linear_model._logistic"
        )
        model = LogisticRegression(tol=1e-4).fit(features, truth, sample_weight=weights)
        fitted = present[-len(model.coef_) :]  # With two classes, only the second has parameters.
        slopes[:, fitted], intercepts[fitted] = model.coef_.T, model.intercept_
    return slopes, intercepts
