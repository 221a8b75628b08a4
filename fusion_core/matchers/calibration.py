"""From scores to log likelihood ratios, and what those cost."""

import math

import numpy as np
from numpy.typing import ArrayLike

from polyfuse.core.codes import Array

_KEPT = 2048  # Of each class, the fit sees this many of the hardest examples, and as many of the others.


def cllr(mated: ArrayLike, non_mated: ArrayLike) -> float:
    """Return the cost in bits of natural-log likelihood ratios: 0 is perfect, 1 is no information.

    Failures (NaN) are left out.

    >>> cllr([0.0], [0.0, np.nan])
    1.0
    """
    costs = bits(-np.asarray(mated, np.float64)), bits(np.asarray(non_mated, np.float64))
    return float(sum(cost[~np.isnan(cost)].mean() for cost in costs) / 2)


def fit_ratio(mated: Array, non_mated: Array, prior: float = 0.5) -> tuple[Array, float]:
    """Return weights and an offset that turn scores[member, comparison] into a log likelihood ratio.

    Mated examples together weigh `prior`: the lower it is, the more the fit attends to low false match
    rates.
    """
    centre = non_mated.mean(1, keepdims=True)
    scale = np.sqrt(non_mated.var(1, keepdims=True) + 0.01 * (mated.mean(1, keepdims=True) - centre) ** 2)
    scale[scale == 0] = 1
    positive, positive_shares = _condense((centre - mated) / scale)
    negative, negative_shares = _condense((non_mated - centre) / scale)
    signs = np.repeat([1, -1], [len(positive_shares), len(negative_shares)])
    shares = np.concatenate([prior * positive_shares, (1 - prior) * negative_shares])
    # The penalty keeps the weights finite when training is perfect, and fades as examples grow in number.
    penalty = np.append(np.full(len(mated), prior / (5 * mated.shape[1])), 0)
    found = _regress(np.vstack([-np.hstack([positive, negative]), signs]), shares, penalty)
    weights = found[:-1] / scale[:, 0]
    return weights, float(found[-1] - weights @ centre[:, 0] - np.log(prior / (1 - prior)))


def _regress(examples: Array, shares: Array, penalty: Array) -> Array:
    """Return the weights with the least logistic loss on examples[term, example], each signed by its class.

    scikit-learn's solvers edit the process's warning filters, which threads then leave changed.
    """
    from scipy.optimize import minimize
    from scipy.special import expit

    def cost_and_gradient(weights: Array) -> tuple[float, Array]:
        margins = weights @ examples
        cost = shares @ _softplus(-margins) + penalty @ weights**2 / 2
        return cost, penalty * weights - examples @ (shares * expit(-margins))

    def curvature(weights: Array) -> Array:
        errors = expit(-weights @ examples)
        return np.asarray((examples * (shares * errors * (1 - errors))) @ examples.T + np.diag(penalty))

    start, options = np.zeros(len(examples)), {"gtol": 1e-9, "initial_trust_radius": 100}
    found = minimize(cost_and_gradient, start, jac=True, hess=curvature, method="dogleg", options=options)
    return np.asarray(found.x)


def fit_calibration(mated: Array, non_mated: Array, prior: float = 0.5) -> Array:
    """Return the slope and the offset that turn one score into a log likelihood ratio. NaN is left out."""
    mated, non_mated = (scores[np.isfinite(scores)][None] for scores in (mated, non_mated))
    if not (mated.size and non_mated.size):
        return np.zeros(2)
    weights, offset = fit_ratio(mated, non_mated, prior)
    return np.array([weights[0], offset]) if weights[0] > 0 else np.zeros(2)


def _condense(examples: Array) -> tuple[Array, Array]:
    """Return the examples with the highest sums, a regular sample of the rest, and their shares of all."""
    count = examples.shape[1]
    if count <= 2 * _KEPT:
        return examples, np.full(count, 1 / count)
    stride = (count - _KEPT) / _KEPT
    places = np.append((np.arange(_KEPT) + 0.5) * stride, np.arange(count - _KEPT, count)).astype(np.intp)
    shares = np.repeat([stride, 1], _KEPT) / count
    if len(examples) == 1:
        return np.sort(examples)[:, places], shares
    return examples[:, np.argsort(examples.sum(0))[places]], shares


def bits(ratios: Array) -> Array:
    """Return what these log likelihood ratios cost if their comparisons are non-mated."""
    return _softplus(ratios) / math.log(2)


def _softplus(values: Array) -> Array:
    return np.asarray(np.maximum(values, 0) + np.log1p(np.exp(-np.abs(values))))
