"""Fits probabilities of the form softmax(evidence @ slopes + offsets), where all classes share the slopes."""

import numpy as np

from polyfuse.core.codes import Array
from polyfuse.core.compiled import reordering_kernel

MOST_OFFSETS = 32  # With more classes, few samples stand behind each, and none gets an offset.
_STEPS, _HALVINGS, _SMALLEST_GAIN = 40, 20, 1e-6
_OFFSET_RIDGE = 0.25


def fit_log_linear(
    evidence: Array, truth: Array, weights: Array, penalty: Array, start: Array
) -> tuple[Array, Array]:
    """Return slopes and offsets for evidence[sample, class, source], by Newton's method from these slopes.

    Half of slopes @ penalty @ slopes is added to the log loss.

    >>> nothing, truth = np.zeros((4, 2, 1)), np.array([0, 1, 1, 1])
    >>> slopes, offsets = fit_log_linear(nothing, truth, np.full(4, 1e4), np.eye(1), np.ones(1))
    >>> np.exp(np.diff(offsets)).round(1)
    array([3.])
    """
    n_rows, n_classes, n_slopes = evidence.shape
    n_offsets = n_classes if n_classes <= MOST_OFFSETS else 0
    ridges = _OFFSET_RIDGE * np.eye(n_slopes + n_offsets)
    ridges[:n_slopes, :n_slopes] = penalty
    known = np.ascontiguousarray(evidence, np.float32), truth.astype(np.intp), weights.astype(float)
    # Two classes' rows are multiples of each other, so one will do.
    spread = np.empty((n_rows, 1 if n_classes == 2 else n_classes, len(ridges)), np.float32)

    def at(parameters: Array) -> tuple[float, Array]:
        gradient = ridges @ parameters
        return float(gradient @ parameters) / 2 + _measure(*known, parameters, gradient, spread), gradient

    parameters = np.append(start, np.zeros(n_offsets))
    cost, gradient = at(parameters)
    for _ in range(_STEPS):
        flat = spread.reshape(-1, len(ridges))
        curvature = (flat.T @ flat).astype(float)
        step = np.linalg.solve(curvature + ridges + np.diag(1e-5 * curvature.diagonal()), gradient)
        if gradient @ step < _SMALLEST_GAIN * weights.sum():
            break
        for _ in range(_HALVINGS):
            if (found := at(parameters - step))[0] < cost:
                break
            step /= 2
        else:
            break
        parameters, (cost, gradient) = parameters - step, found
    return parameters[:n_slopes], parameters[n_slopes:] if n_offsets else np.zeros(n_classes)


@reordering_kernel
def _measure(
    evidence: Array, truth: Array, weights: Array, parameters: Array, gradient: Array, spread: Array
) -> float:
    """Return the log loss and add its gradient. Its Hessian is the sum of squares of the rows of `spread`."""
    n_classes, n_slopes = evidence.shape[1:]
    n_offsets, cost = len(parameters) - n_slopes, 0.0
    odds, mean = np.empty(n_classes), np.empty(n_slopes)
    for row in range(len(evidence)):
        own, true, weight, top, total = evidence[row], truth[row], weights[row], -np.inf, 0.0
        for label in range(n_classes):
            logit = parameters[n_slopes + label] if n_offsets else 0.0
            for source in range(n_slopes):
                logit += own[label, source] * parameters[source]
            odds[label], top = logit, max(top, logit)
        cost += weight * (top - odds[true])
        for label in range(n_classes):
            odds[label] = np.exp(odds[label] - top)
            total += odds[label]
        cost += weight * np.log(total)
        mean.fill(0)
        for label in range(n_classes):
            odds[label] /= total
            for source in range(n_slopes):
                mean[source] += odds[label] * own[label, source]
        for source in range(n_slopes):
            gradient[source] += weight * (mean[source] - own[true, source])
        for label in range(n_offsets):
            gradient[n_slopes + label] += weight * (odds[label] - (label == true))
        for place in range(spread.shape[1]):
            label = (1 if odds[1] < odds[0] else 0) if n_classes == 2 else place
            root = np.sqrt(weight * odds[label] / (1 - odds[label] if n_classes == 2 else 1))
            for source in range(n_slopes):
                spread[row, place, source] = root * (own[label, source] - mean[source])
            for other in range(n_offsets):
                spread[row, place, n_slopes + other] = root * ((other == label) - odds[other])
    return cost
