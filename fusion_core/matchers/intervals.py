"""95% intervals from resampling subjects, whose errors come in clusters.

A resample gives every subject a random exponential weight. For the upper limit, one more subject joins who
is always wrong; for the lower limit, one who is always right. So an interval stays open when no error was
seen, and with one trial a subject it is Clopper and Pearson's.
"""

from functools import lru_cache

import numpy as np
from scipy.special import stdtrit

from polyfuse.core.codes import Array
from polyfuse.core.splits import random_stream

_RESAMPLES, _STREAM = 1000, 40
MOST_UNITS = 2048  # More subjects than this are resampled in bundles, which leaves the variance as it is.


def open_limits(resampled: Array, n_subjects: int, seed: int = 0, step: float = 0.0) -> tuple[float, float]:
    """Return the interval from a figure's resampled values, with the one more subject added.

    Where one more false match would add a `step`, the upper limit allows for that too.
    """
    if np.isnan(resampled).any() or n_subjects < 1:
        return np.nan, np.nan
    share, extra = _one_more(n_subjects, seed, len(resampled))
    kept, worst = resampled * (1 - share), np.maximum(resampled, 1)
    return float(np.quantile(kept, 0.025)), float(np.quantile(kept + share * worst + step * extra, 0.975))


@lru_cache(maxsize=8)
def _one_more(n_subjects: int, seed: int, count: int) -> tuple[Array, Array]:
    rng = random_stream(seed, _STREAM, 1)
    return rng.beta(1, n_subjects, count), rng.standard_exponential(count)


def unsureness(parts: Array, level: float) -> float:
    """Return by how much to widen a spread that is made up of these independent parts.

    It is itself unsure when a few of them make up most of it (Satterthwaite's degrees of freedom).
    """
    squares = parts**2
    freedom = max(float(squares.sum()) ** 2 / max(float(squares @ squares), 1e-300), 2)
    return float(stdtrit(freedom, level) / stdtrit(np.inf, level))


def subject_weights(n_subjects: int, seed: int) -> Array:
    """Return weights[resample, subject]. Every split draws the same, so its resamples can be averaged."""
    return random_stream(seed, _STREAM, 2).standard_exponential((_RESAMPLES, n_subjects))
