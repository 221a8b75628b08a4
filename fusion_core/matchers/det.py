"""Verification errors. A comparison is a match when its score is at or above the threshold."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from polyfuse.core.codes import Array
from polyfuse.core.compiled import kernel
from polyfuse.core.errors import InputError

_SAMPLE = 2**14  # Scores from which the curve's thresholds are picked.
_SHARES = 1 / (1 + np.exp(-np.linspace(-10, 10, 161)))  # Quantiles, dense in both tails.
_MOST_CELLS = 2**16
_TAIL = 0.13  # A false match rate just beyond the highest that is usually asked about.


@dataclass(frozen=True)
class OperatingPoint:
    """Errors at one threshold. As in ISO/IEC 19795, FMR and FNMR leave failures out; FAR and FRR do not."""

    threshold: float
    false_matches: int
    non_mated: int
    false_non_matches: int
    mated: int
    failed_non_mated: int
    failed_mated: int

    @property
    def fmr(self) -> float:
        return self.false_matches / self.non_mated

    @property
    def fnmr(self) -> float:
        return self.false_non_matches / self.mated

    @property
    def far(self) -> float:
        return self.false_matches / (self.non_mated + self.failed_non_mated)

    @property
    def frr(self) -> float:
        return (self.false_non_matches + self.failed_mated) / (self.mated + self.failed_mated)


def scores_needed(rate: float) -> int:
    """Return how many non-mated scores it takes to speak of a false match rate: the rule of three.

    >>> scores_needed(1e-6)
    3000000
    """
    return math.ceil(round(3 / rate, 6))


class Det:
    """The trade-off between false matches and false non-matches. NaN is a failure to acquire.

    `thresholds`, `fmr` and `fnmr` hold a few hundred exact points of the curve. The scores are never sorted
    whole: a question is answered exactly by sorting those between two of these thresholds.

    >>> Det([1, 1, 2, 2], [0, 0, 1, 1]).eer
    0.25
    """

    def __init__(self, mated: ArrayLike, non_mated: ArrayLike, *, distance: bool = False) -> None:
        self._sign = -1.0 if distance else 1.0  # A distance matches at or below the threshold.
        given = [np.ascontiguousarray(scores, np.float64).ravel() for scores in (mated, non_mated)]
        self._scores = [-scores for scores in given] if distance else given
        self._grid = np.unique(np.concatenate([_quantiles(scores) for scores in self._scores]))
        # [mated or not, window]: the scores below each window, and last of all the scores in total.
        self._below = np.stack([count_below(scores, self._grid) for scores in self._scores])
        self._tail: Array | None = None
        self.n_mated, self.n_non_mated = map(int, self._below[:, -1])
        if not (self.n_mated and self.n_non_mated):
            raise InputError(
                f"Error rates need mated and non-mated scores; there are {self.n_mated} "
                f"and {self.n_non_mated}."
            )
        self.thresholds: Array = self._sign * np.concatenate([[-np.inf], self._grid, [np.inf]])
        self.fnmr: Array = self._below[0] / self.n_mated
        self.fmr: Array = (self.n_non_mated - self._below[1]) / self.n_non_mated

    @property
    def eer(self) -> float:
        """The mean of FMR and FNMR where they are closest."""
        return (self.at_eer().fmr + self.at_eer().fnmr) / 2

    def at_eer(self) -> OperatingPoint:
        """Return the point at which FMR and FNMR are closest; the stricter of two that are equally so."""
        return min(
            reversed(self._crossing),
            key=lambda at: abs(at.false_matches * at.mated - at.false_non_matches * at.non_mated),
        )

    def at_fmr(self, fmr: float) -> OperatingPoint:
        """Return the point with the fewest false non-matches among those whose FMR is at most `fmr`."""
        if not 0 < fmr < 1:
            raise InputError(f"A false match rate lies between 0 and 1; {fmr:g} does not.")
        if not self.supports(fmr):
            raise InputError(
                f"A rate of {fmr:g} needs at least {scores_needed(fmr):,} non-mated scores; "
                f"there are {self.n_non_mated:,}."
            )
        return self.at_false_matches(math.floor(round(fmr * self.n_non_mated, 6)))

    def at_false_matches(self, allowed: int) -> OperatingPoint:
        """Return the most lenient point with at most so many false matches."""
        return self._either_side(0, 1, max(self.n_non_mated - allowed, 1))[1]

    def at(self, threshold: float) -> OperatingPoint:
        threshold *= self._sign
        mated, matches = self._scores[0] < threshold, self._non_mated_from(threshold) >= threshold
        return self._point(
            threshold, int(np.count_nonzero(mated)), self.n_non_mated - int(np.count_nonzero(matches))
        )

    def supports(self, fmr: float) -> bool:
        return self.n_non_mated >= scores_needed(fmr)

    def _non_mated_from(self, low: float) -> Array:
        """Return at least the non-mated scores from `low` up. Most questions are about the highest few."""
        start = int(np.argmax(self.fmr <= _TAIL))
        if low < (edge := self._sign * self.thresholds[start]):
            return self._scores[1]
        if self._tail is None:
            self._tail = _between(self._scores[1], edge, np.nan, self.n_non_mated - self._below[1, start])
        return self._tail

    @cached_property
    def _crossing(self) -> tuple[OperatingPoint, ...]:
        return self._either_side(self.n_non_mated, self.n_mated, self.n_mated * self.n_non_mated)

    def _either_side(self, per_mated: int, per_non_mated: int, goal: int) -> tuple[OperatingPoint, ...]:
        """Return the points between which the weighted count of scores below the threshold reaches `goal`."""
        weights = np.array([per_mated, per_non_mated])
        window = int(np.searchsorted(weights @ self._below, goal)) - 1
        edges = np.concatenate([[-np.inf], self._grid, [np.nan]])
        sizes = self._below[:, window + 1] - self._below[:, window]
        both = self._scores[0], self._scores[1] if per_mated else self._non_mated_from(edges[window])
        inside = [
            np.sort(_between(scores, edges[window], edges[window + 1], size))
            for scores, size in zip(both, sizes, strict=True)
        ]
        values = np.append(np.unique(np.concatenate(inside)), edges[window + 1])
        below = self._below[:, window, None] + [np.searchsorted(scores, values) for scores in inside]
        after = int(np.searchsorted(weights @ below, goal))
        return tuple(self._point(_threshold(values, step), *below[:, step]) for step in (after - 1, after))

    def _point(self, threshold: float, mated_below: int, non_mated_below: int) -> OperatingPoint:
        return OperatingPoint(
            threshold=float(self._sign * threshold),
            false_matches=self.n_non_mated - int(non_mated_below),
            non_mated=self.n_non_mated,
            false_non_matches=int(mated_below),
            mated=self.n_mated,
            failed_non_mated=len(self._scores[1]) - self.n_non_mated,
            failed_mated=len(self._scores[0]) - self.n_mated,
        )


def equal_error_rate(mated: ArrayLike, non_mated: ArrayLike, *, distance: bool = False) -> float:
    """Return the rate at which false matches and false non-matches are equally likely.

    >>> equal_error_rate([3, 3], [3, 3, 3])
    0.5
    """
    return Det(mated, non_mated, distance=distance).eer


def _threshold(values: Array, step: int) -> float:
    """Return a threshold that accepts values[step] and nothing lower: half way down, if there is room."""
    value, lower = float(values[step]), float(values[max(step - 1, 0)])
    if math.isnan(value):  # Beyond the highest score.
        return math.nextafter(lower, math.inf)
    middle = lower / 2 + value / 2
    return middle if lower < middle < value else value


def _quantiles(scores: Array) -> Array:
    sample = scores[:: len(scores) // _SAMPLE + 1]
    sample = np.sort(sample[np.isfinite(sample)])
    return sample[(_SHARES * len(sample)).astype(np.intp)] if len(sample) else sample


def count_below(scores: Array, grid: Array) -> Array:
    """Return 0, how many scores lie below each of these rising values, and how many are not NaN."""
    if len(grid) > _MOST_CELLS // 8:  # Too many cells would hold a value.
        return np.append(0, np.searchsorted(np.sort(scores), np.append(grid, np.nan)))
    counts, n_cells = np.zeros(len(grid) + 2, np.int64), min(len(scores) // 8 + 1, _MOST_CELLS)
    low, high = grid[[0, -1]].tolist() if len(grid) else (0.0, 0.0)
    _count_windows(scores, grid, low, min(n_cells / max(high - low, 1e-300), 1e300), n_cells, counts[1:])
    return np.cumsum(counts)


@kernel
def _count_windows(scores: Array, grid: Array, low: float, scale: float, n_cells: int, counts: Array) -> None:
    """Count by equal cells, and search the grid only for a score whose cell holds one of its values."""
    cells, firsts = np.empty(max(len(grid), 1024), np.uint32), np.zeros(n_cells + 5, np.uint16)
    _find_cells(grid, low, scale, n_cells, cells)
    for cell in cells[: len(grid)]:
        firsts[cell + 1] += 1
    for cell in range(1, len(firsts)):
        firsts[cell] += firsts[cell - 1]
    firsts[-1] += 1  # NaN's cell takes the slow way too.
    for start in range(0, len(scores), len(cells)):
        block = scores[start : start + len(cells)]
        _find_cells(block, low, scale, n_cells, cells)
        for at in range(len(block)):
            first, stop = firsts[cells[at]], firsts[cells[at] + np.uint32(1)]
            if first == stop:
                counts[first] += 1
            elif block[at] == block[at]:
                window, end = np.int64(first), np.int64(stop)
                while window < end:
                    middle = (window + end) >> 1
                    window, end = (middle + 1, end) if grid[middle] <= block[at] else (window, middle)
                counts[window] += 1


@kernel
def _find_cells(scores: Array, low: float, scale: float, n_cells: int, cells: Array) -> None:
    for at in range(len(scores)):
        position = (scores[at] - low) * scale + 1
        inside = min(position, n_cells + 2.0) if position > 0 else 0.0
        cells[at] = np.int32(inside if scores[at] == scores[at] else n_cells + 3.0)


@kernel
def _between(scores: Array, low: float, high: float, size: int) -> Array:
    """Return the scores from `low` up to `high`, which is NaN for no limit. There are `size` of them."""
    found, n_found = np.empty(size + 1), 0
    for score in scores:
        found[n_found] = score
        n_found += (score >= low) & (not score >= high)
    return found[:size]
