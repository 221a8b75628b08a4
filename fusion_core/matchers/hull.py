"""The best that any calibration could make of some scores: the convex hull of their ROC."""

import numpy as np
from scipy.special import xlogy

from polyfuse.core.codes import Array
from polyfuse.core.matchers.det import count_below


class Hull:
    """Scores pooled into runs, each with a higher share of mated ones than the last. NaN is left out.

    >>> hull = Hull(np.array([1.0, 3, 4]), np.array([0.0, 2, 2]))
    >>> hull.edges.tolist(), round(hull.min_cllr, 3), hull.cheapest(1)
    ([-inf, 1.0, 3.0], 0.459, (3.0, 0))
    """

    def __init__(self, mated: Array, non_mated: Array) -> None:
        from scipy.optimize import isotonic_regression

        # A run can only begin at a mated score, so the non-mated ones are counted and never sorted.
        values, counts = np.unique(mated[mated > -np.inf], return_counts=True)
        sizes = np.stack(
            [np.append(np.sum(mated == -np.inf), counts), np.diff(count_below(non_mated, values))]
        )
        filled = sizes.any(0)
        sizes, edges = sizes[:, filled], np.append(-np.inf, values)[filled]
        starts = isotonic_regression(sizes[0] / sizes.sum(0), weights=sizes.sum(0)).blocks[:-1]
        self.edges: Array = edges[starts]  # The lowest score of each run.
        self._counts = np.add.reduceat(sizes, starts, axis=1)
        self._shares = self._counts / sizes.sum(1, keepdims=True)

    @property
    def min_cllr(self) -> float:
        both = self._shares.sum(0)
        return float((xlogy(both, both).sum() - xlogy(self._shares, self._shares).sum()) / (2 * np.log(2)))

    def ratios(self, scores: Array) -> Array:
        """Return the log likelihood ratio of each score's run."""
        with np.errstate(divide="ignore"):
            ratios = np.log(self._shares[0] / self._shares[1])
        return np.where(np.isnan(scores), np.nan, ratios[np.searchsorted(self.edges, scores, "right") - 1])

    def cheapest(self, odds: float) -> tuple[float, int]:
        """Return the threshold with the least FNMR + odds x FMR, and its number of false matches."""
        refused = int(np.count_nonzero(self._shares[0] <= odds * self._shares[1]))
        return float(np.append(self.edges, np.inf)[refused]), int(self._counts[1, refused:].sum())
