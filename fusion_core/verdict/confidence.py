"""From a decision's margin to the chance that it is right, and to a threshold that keeps a promise.

Margins are cut into levels, and all that follows works on counts[level, wrong or right] of held-out
decisions that named a class.
"""

import numpy as np
import scipy

from polyfuse.core.codes import Array
from polyfuse.core.rules.rule import LARGEST_MARGIN

N_LEVELS = 256
RISK = 0.05  # The chance that a granted promise does not hold.
_SMALLEST_MARGIN = 1e-4
_SLOPE = 2e-6  # Keeps confidence strictly rising, so that a threshold on it picks out one level.


def levels_of(margins: Array) -> Array:
    steps = np.log(np.maximum(margins, _SMALLEST_MARGIN) / _SMALLEST_MARGIN)
    return np.asarray(steps * ((N_LEVELS - 0.5) / np.log(LARGEST_MARGIN / _SMALLEST_MARGIN)), np.uint8)


def count_levels(levels: Array, right: Array, weights: Array | None = None) -> Array:
    return np.bincount(2 * levels.astype(np.intp) + right, weights, 2 * N_LEVELS).reshape(N_LEVELS, 2)


def calibrate(counts: Array) -> Array:
    """Return confidence[level]: the isotonic regression of being right on the level."""
    seen = np.flatnonzero(counts.sum(1))
    if not len(seen):
        return np.arange(N_LEVELS) * _SLOPE
    padded = counts[seen].astype(float)
    padded[-1, 0] += 0.5  # Half an error at the top and half a hit at the bottom: nothing is certain.
    padded[0, 1] += 0.5
    rates = scipy.optimize.isotonic_regression(padded[:, 1] / padded.sum(1), weights=padded.sum(1)).x
    fitted = np.interp(np.arange(N_LEVELS), seen, rates)
    return np.asarray(fitted * (1 - _SLOPE * N_LEVELS) + np.arange(N_LEVELS) * _SLOPE).round(6)


def at_or_above(counts: Array) -> tuple[Array, Array]:
    """Return the decisions accepted, and the errors among them, with each level as the threshold."""
    above = np.flip(np.cumsum(np.flip(counts, -2), -2), -2)
    return above.sum(-1), above[..., 0]


def holds(target: float, sizes: Array, errors: Array) -> Array:
    """Tell where so few errors show, but for `RISK`, that at least `target` of decisions are right."""
    return np.asarray(scipy.special.betainc(np.maximum(sizes - errors, 1e-9), errors + 1, target) <= RISK)


def easiest(target: float, accepted: Array, errors: Array) -> int:
    """Return the threshold with most errors to spare. The 1 keeps a few flawless samples from winning."""
    return int(np.argmax(((1 - target) * accepted - errors - 1) / np.sqrt(np.maximum(accepted, 1e-9))))


def boldest(passes: Array, start: int) -> int | None:
    """Go down from `start` until a threshold fails. In a sequence fixed beforehand, the risk is spent once.

    >>> boldest(np.array([True, False, True, True]), 3), boldest(np.array([True, False]), 1)
    (2, None)
    """
    n_passed = int(np.argmin(np.append(passes[start::-1], False)))
    return start - n_passed + 1 if n_passed else None


def samples_needed(target: float, error_rate: float = 0.0) -> int | None:
    """Return how many accepted samples with this error rate would carry the promise, if any number would.

    >>> samples_needed(0.995), samples_needed(0.9, 0.2)
    (598, None)
    """
    if error_rate <= 0:
        return int(np.ceil(np.log(RISK) / np.log(target)))
    sizes = np.unique(np.geomspace(1, 2e9, 2000).astype(np.int64))
    enough = sizes[holds(target, sizes, np.ceil(sizes * error_rate))]
    return int(enough[0]) if len(enough) else None
