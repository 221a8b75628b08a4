"""95% intervals from resampling subjects, whose errors come in clusters.

A resample gives every subject a random exponential weight. For the upper limit, one more subject joins who
is always wrong; for the lower limit, one who is always right. So an interval stays open when no error was
seen, and with one trial a subject it is Clopper and Pearson's.
"""

import numpy as np
from numpy.typing import ArrayLike

from polyfuse.core.codes import Array
from polyfuse.core.splits import random_stream

_RESAMPLES, _STREAM = 2000, 40
MOST_UNITS = 2048  # More subjects than this are resampled in bundles, which leaves the variance as it is.


def rate_interval(events: ArrayLike, subjects: ArrayLike | None = None, seed: int = 0) -> tuple[float, float]:
    """Return the interval for the mean of `events`: one hit or error (0 to 1) for each probe or trial.

    >>> low, high = rate_interval(np.zeros(100))
    >>> low, round(high, 2)
    (0.0, 0.04)
    """
    events = np.asarray(events, np.float64)
    units = np.arange(len(events)) if subjects is None else np.unique(subjects, return_inverse=True)[1]
    return count_interval(np.bincount(units, events), np.bincount(units), seed)


def count_interval(events: Array, trials: Array, seed: int = 0) -> tuple[float, float]:
    """Return the interval for sum(events) / sum(trials), from each subject's counts."""
    counts = (events + 1j * trials)[trials > 0]
    if not len(counts):
        return np.nan, np.nan
    kinds, sizes = np.unique(counts, return_counts=True)  # Equal subjects' weights add up to a gamma.
    if len(kinds) > MOST_UNITS:
        kinds = np.add.reduceat(counts, np.arange(MOST_UNITS) * len(counts) // MOST_UNITS)
        sizes = np.ones(MOST_UNITS)
    weights = random_stream(seed, _STREAM).standard_gamma(sizes, (_RESAMPLES, len(sizes)))
    return open_limits(weights @ kinds.real / (weights @ kinds.imag), len(counts), seed)


def open_limits(resampled: Array, n_subjects: int, seed: int = 0) -> tuple[float, float]:
    """Return the interval from a rate's resampled values, with the one more subject added."""
    if np.isnan(resampled).any() or n_subjects < 1:
        return np.nan, np.nan
    share = random_stream(seed, _STREAM, 1).beta(1, n_subjects, len(resampled))
    kept = resampled * (1 - share)
    return float(np.quantile(kept, 0.025)), min(float(np.quantile(kept + share, 0.975)), 1.0)


def subject_weights(n_subjects: int, seed: int) -> Array:
    """Return weights[resample, subject]. Every split draws the same, so its resamples can be averaged."""
    return random_stream(seed, _STREAM, 2).standard_exponential((_RESAMPLES // 2, n_subjects))
