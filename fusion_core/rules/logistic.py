"""What the stacking rules share: a bounded sample of training rows, and logistic regression."""

from typing import Any

import numpy as np

from polyfuse.core.codes import Array
from polyfuse.core.member_outputs import Outputs
from polyfuse.core.members.family import Training
from polyfuse.core.reduction import State
from polyfuse.core.rules.rule import PairwiseRule
from polyfuse.core.sampling import merge_samples, sample_rows

_MOST_ROWS = 50_000
_MOST_PRODUCTS = 2**28  # Multiplications in one step of the solver.
_MOST_VALUES = 2**23
# Stopping early only regularises, and the held-out figure shows what it is worth.
_SOLVER = {"maxiter": 100, "maxls": 50, "gtol": 1e-4, "ftol": 1e-14}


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
    """Return slopes[feature, class] and intercepts[class]. An absent class has the intercept -inf.

    This is the fit of scikit-learn's `LogisticRegression()`. That one warns when it stops early, and edits
    the process's warning filters as it goes, which threads then leave changed.
    """
    n_rows, width = features.shape
    if width <= 2 * n_rows or width * n_classes < n_rows**2:
        return _solve(features, truth, weights, n_classes)
    # The slopes lie in the span of the rows. With few rows, the solver is spared most of its parameters.
    products = features.astype(float) @ features.T
    squares, axes = np.linalg.eigh(products if isinstance(products, np.ndarray) else products.toarray())
    spanning = squares > 1e-9 * squares[-1]
    axes, lengths = axes[:, spanning], np.sqrt(squares[spanning])
    slopes, intercepts = _solve(axes * lengths, truth, weights, n_classes)
    return features.T @ (axes / lengths @ slopes), intercepts


def _solve(features: Any, truth: Array, weights: Array, n_classes: int) -> tuple[Array, Array]:
    from scipy.optimize import minimize

    slopes, intercepts = np.zeros((features.shape[1], n_classes)), np.full(n_classes, -np.inf)
    present, codes = np.unique(truth, return_inverse=True)
    intercepts[present] = 0
    if len(present) < 2:
        return slopes, intercepts
    fitted = present if len(present) > 2 else present[1:]  # With two classes, only the second has parameters.
    dtype, total = np.result_type(features.dtype, np.float32), float(weights.sum())
    shares, rows = (weights / total).astype(dtype), np.arange(len(codes))

    def cost_and_gradient(flat: Array) -> tuple[float, Array]:
        own, offsets = np.split(flat.reshape(-1, len(fitted)), [-1])
        logits = np.zeros((len(present), len(codes)), dtype)  # Sums over classes are fastest this way round.
        logits[-len(fitted) :] = (features @ own.astype(dtype)).T + offsets.T.astype(dtype)
        logits -= logits.max(0)
        odds = np.exp(logits)
        sums = odds.sum(0)
        cost = np.sum(shares * (np.log(sums) - logits[codes, rows]), dtype=float)
        odds *= shares / sums
        odds[codes, rows] -= shares
        errors = odds[-len(fitted) :]
        gradient = np.vstack([features.T @ errors.T + own / total, errors.sum(1)])
        return cost + np.vdot(own, own) / (2 * total), gradient.ravel()

    start = np.zeros((features.shape[1] + 1) * len(fitted))
    found = minimize(cost_and_gradient, start, jac=True, method="L-BFGS-B", options=_SOLVER)
    slopes[:, fitted], (intercepts[fitted],) = np.split(found.x.reshape(-1, len(fitted)), [-1])
    return slopes, intercepts
