"""Compares candidates that were scored on the same held-out samples.

The input is hits[unit, candidate] out of sizes[unit]. Units are independent: samples, subjects, or pools
of either. A hit may be a fraction: the share of the splits that held a sample out and got it right.
"""

from functools import lru_cache
from typing import Any

import numpy as np
import scipy  # Its subpackages load on first use, and `apply` needs none.

from polyfuse.core.codes import Array
from polyfuse.core.splits import random_stream

Interval = tuple[float, float]

_RESAMPLES = 500
_TAIL = 0.025


def _standard_error(hits: Array, sizes: Array) -> float:
    residuals = hits - sizes * hits.sum() / sizes.sum()
    return float(np.sqrt(residuals @ residuals * len(sizes) / max(len(sizes) - 1, 1)) / sizes.sum())


def _critical_value(n_units: int, tail: float = _TAIL) -> float:
    return float(scipy.special.stdtrit(max(n_units - 1, 1), 1 - tail))


def rate_interval(
    hits: Array, sizes: Array, *, n_independent: float | None = None, less: float = 0.0
) -> Interval:
    """Return a 95% interval for sum(hits) / sum(sizes) - less (Korn and Graubard's effective size).

    It is never narrower than the binomial one, so more replicates do not shrink it. `n_independent`
    counts the samples or subjects behind pooled units.

    >>> [round(end, 3) for end in rate_interval(np.ones(100), np.ones(100))]
    [0.964, 1.0]
    """
    total = float(sizes.sum())
    rate, error = float(hits.sum()) / total, _standard_error(hits, sizes)
    size = float(n_independent or len(sizes))  # With no spread to go by, a subject counts once.
    if error > 1e-12:
        few_units = (_critical_value(int(total)) / _critical_value(len(sizes))) ** 2
        size = min(total, rate * (1 - rate) / error**2 * few_units)
    right = float(np.clip(rate - less, 0, 1)) * size
    low = scipy.special.betaincinv(right, size - right + 1, _TAIL) if right > 0 else 0.0
    high = scipy.special.betaincinv(right + 1, size - right, 1 - _TAIL) if right < size else 1.0
    return float(low), float(high)


def loss_interval(losses: Array, sizes: Array, *, more: float = 0.0) -> Interval:
    """Return a 95% interval for sum(losses) / sum(sizes) + more.

    A mean of losses rests on a few large ones, so it is skewed like a count of events (Fay and Feuer 1997).
    """
    mean, unit = max(float(losses.sum() / sizes.sum()), 1e-12), 1 / float(sizes.sum())
    variance = (_standard_error(losses, sizes) * _critical_value(len(sizes)) / 1.96) ** 2 + 1e-24
    unseen = max(variance / mean, unit)  # One more loss, of the size that matters most.
    ends = (mean, variance, _TAIL), (mean + unseen, variance + unseen**2, 1 - _TAIL)
    low, high = (float(scipy.special.gammaincinv(m * m / v, tail) * v / m) + more for m, v, tail in ends)
    return low, high


def next_period_interval(values: Array, *, less: float = 0.0, tail: float = _TAIL) -> Interval:
    """Return a 95% interval for one more of these values."""
    if len(values) < 2:
        return -np.inf, np.inf
    margin = _critical_value(len(values), tail) * values.std(ddof=1) * np.sqrt(1 + 1 / len(values))
    return float(values.mean() - less - margin), float(values.mean() - less + margin)


def gain_interval(hits: Array, baseline: Array, sizes: Array, *, less: float = 0.0) -> tuple[float, Interval]:
    """Return the gain in accuracy over a baseline, less `less`, and its paired 95% interval."""
    gain = float((hits - baseline).sum() / sizes.sum()) - less
    # One more disagreement than was seen keeps a handful of wins from passing as proof.
    error = float(np.hypot(_standard_error(hits - baseline, sizes), 1 / sizes.sum()))
    margin = _critical_value(len(sizes)) * error
    return gain, (gain - margin, gain + margin)


def best_less_luck(hits: Array, sizes: Array, *, seed: int = 0) -> float:
    """Return the best candidate's accuracy, less what it owes to having been chosen.

    The correction repeats the choice on resampled units and scores it on the units left out
    (bootstrap bias-corrected cross-validation, Tsamardinos 2018).
    """
    best = int(np.argmax(hits.sum(0).round(6)))
    optimism = 0.0
    if hits.shape[1] > 1:
        drawn = _resamples(len(sizes), seed)
        chosen = np.argmax((drawn @ (hits - hits[:, [best]])).round(6), axis=1)
        left_out = (drawn == 0) @ np.column_stack([hits[:, [best]] - hits, sizes])
        regrets, seen = left_out[np.arange(len(chosen)), chosen], left_out[:, -1] > 0
        optimism = max(float(np.mean(regrets[seen] / left_out[seen, -1])), 0.0) if seen.any() else 0.0
    return float(hits[:, best].sum() / sizes.sum()) - optimism


@lru_cache(maxsize=2)
def _resamples(n_units: int, seed: int) -> Array:
    """Return how often each unit is drawn, as [resample, unit]."""
    rng = random_stream(seed, 2)
    draws = (np.bincount(rng.integers(n_units, size=n_units), minlength=n_units) for _ in range(_RESAMPLES))
    return np.array(list(draws), float)


def worst_ratio(rates: dict[Any, float]) -> dict[str, Any] | None:
    """Return the highest of several groups' error rates over the lowest, and whose they are."""
    if len(rates) < 2:
        return None
    highest, lowest = max(rates, key=rates.__getitem__), min(rates, key=rates.__getitem__)
    ratio = rates[highest] / rates[lowest] if rates[lowest] else None
    return {"ratio": ratio, "highest": highest, "lowest": lowest}


def point_632_plus(held_out: float, apparent: float, no_information: float) -> float:
    """Return Efron and Tibshirani's .632+ accuracy from three accuracies.

    >>> round(point_632_plus(0.9, 0.9, 0.5), 3), round(point_632_plus(0.5, 1.0, 0.5), 3)
    (0.9, 0.5)
    """
    floored = max(held_out, no_information)
    overfit = (apparent - floored) / (apparent - no_information) if apparent > floored else 0.0
    plain = 0.368 * apparent + 0.632 * held_out
    return plain - (apparent - floored) * 0.368 * 0.632 * overfit / (1 - 0.368 * overfit)
