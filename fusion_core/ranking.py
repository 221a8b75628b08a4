"""Rank fusion of scores[sample, member, class]. Higher is better, in the scores and in the results.

Classes that tie share the mean of their ranks, so their order and their names change nothing. A NaN earns no
points, fewer than the last place does; a member that is all NaN thus leaves the order to the others.
"""

import numpy as np
from numpy.typing import ArrayLike

from polyfuse.core.codes import Array
from polyfuse.core.compiled import kernel
from polyfuse.core.errors import InputError
from polyfuse.core.reduction import slices

_BLOCK = 2**15  # Scores that are sorted at a time; they stay in the cache.
_LAST = np.iinfo(np.int64).max


def borda(scores: ArrayLike) -> Array:
    """Return [sample, class]: the sum over members of K points for first place, down to 1 for last.

    >>> borda(np.array([[[0.9, 0.5, 0.5], [3.0, np.nan, 7.0]]])).tolist()
    [[5.0, 1.5, 4.5]]
    """
    scores = _checked(scores)
    return _award(scores, scores.shape[2] + 1 - _ranks(scores), with_best=False)[0]


def reciprocal_rank(scores: ArrayLike, offset: float = 60.0) -> Array:
    """Return [sample, class]: the sum over members of 1 / (offset + rank)."""
    scores = _checked(scores)
    # On this grid sums are exact, so the same ranks in another order still tie.
    points = np.round(2.0**42 / (offset + _ranks(scores))) / 2.0**42
    return _award(scores, points, with_best=False)[0]


def highest_rank(scores: ArrayLike) -> Array:
    """Return [sample, class]: the most points that any member gives. The Borda count settles ties."""
    scores = _checked(scores)
    _, n_members, n_classes = scores.shape
    total, best = _award(scores, n_classes + 1 - _ranks(scores), with_best=True)
    total /= 2 * n_members * n_classes + 1  # Less than the half point between two ranks.
    total += best
    return total


def min_max_sum(scores: ArrayLike) -> Array:
    """Return [sample, class]: the sum over members of scores scaled to 0..1 within each sample.

    Scores are finite or NaN. A class without any score is NaN.

    >>> min_max_sum(np.array([[[2.0, 4.0, 3.0], [7.0, 7.0, 7.0]]])).tolist()
    [[0.0, 1.0, 0.5]]
    """
    scores = _checked(scores)
    n_samples, n_members, n_classes = scores.shape
    total = np.empty((n_samples, n_classes))
    for rows in slices(n_samples, max(2 * _BLOCK // max(n_members * n_classes, 1), 1)):
        block = np.ascontiguousarray(scores[rows], np.float64)
        _add_scaled(block, np.fmin.reduce(block, 2), np.fmax.reduce(block, 2), total[rows])
    return total


def _checked(scores: ArrayLike) -> Array:
    if (scores := np.asarray(scores)).ndim != 3:
        raise InputError(f"Scores must be [sample, member, class], but their shape is {scores.shape}.")
    return scores


def _ranks(scores: Array) -> Array:
    """Return every possible mean rank: 1, 1.5, ... K."""
    return np.arange(2, 2 * scores.shape[2] + 1) / 2


def _award(scores: Array, points: Array, *, with_best: bool) -> tuple[Array, Array]:
    """Return the sum and the maximum of the points. NumPy sorts integers several times faster than it
    argsorts, so each class's number rides in the low bits of its score."""
    n_samples, n_members, n_classes = scores.shape
    total = np.zeros((n_samples, n_classes))
    best = np.zeros((n_samples if with_best else 0, n_classes))
    low_bits = (1 << (n_classes - 1).bit_length()) - 1
    for rows in slices(n_samples, max(_BLOCK // max(n_members * n_classes, 1), 1)):
        block = np.ascontiguousarray(scores[rows], np.float64)
        keys = np.empty(block.shape, np.int64)
        _pack(block.view(np.int64).reshape(-1, n_classes), low_bits, keys.reshape(-1, n_classes))
        keys.sort()
        _add_points(keys, block, low_bits, points, total[rows], best[rows])
    return total, best


@kernel
def _pack(bits: Array, low_bits: int, keys: Array) -> None:
    """Make keys that sort from the highest score to the lowest, then NaN."""
    for row in range(bits.shape[0]):
        for column in range(bits.shape[1]):
            size = bits[row, column] & _LAST
            key = _LAST if size > 0x7FF << 52 else size if bits[row, column] < 0 else -size
            keys[row, column] = key & ~low_bits | column


@kernel
def _add_points(keys: Array, scores: Array, low_bits: int, points: Array, total: Array, best: Array) -> None:
    n_samples, n_members, n_classes = keys.shape
    for sample in range(n_samples):
        for member in range(n_members):
            row, sums, shared = keys[sample, member], total[sample], False
            for position in range(n_classes - 1):
                shared |= row[position] ^ row[position + 1] | low_bits == low_bits
            if not (shared or len(best) or row[-1] | low_bits == _LAST):  # No tie and no NaN.
                for position in range(n_classes):
                    sums[np.uint64(row[position] & low_bits)] += points[np.uint64(2 * position)]
                continue
            first = 0
            while first < n_classes and row[first] | low_bits != _LAST:
                key, last = row[first], first
                score, tied = scores[sample, member, key & low_bits], True
                while last + 1 < n_classes and row[last + 1] ^ key | low_bits == low_bits:
                    last += 1
                    tied &= scores[sample, member, row[last] & low_bits] == score
                for position in range(first, last + 1):
                    column, place = row[position] & low_bits, first + last
                    if not tied:  # Scores that differ only in the bits that the key lacks.
                        place, own = 2 * first - 1, scores[sample, member, column]
                        for other in range(first, last + 1):
                            rival = scores[sample, member, row[other] & low_bits]
                            place += 2 * (rival > own) + (rival == own)
                    sums[column] += points[place]
                    if len(best):
                        best[sample, column] = max(best[sample, column], points[place])
                first = last + 1


@kernel
def _add_scaled(scores: Array, low: Array, high: Array, total: Array) -> None:
    for sample in range(scores.shape[0]):
        sums = total[sample]
        sums.fill(np.nan)
        for member in range(scores.shape[1]):
            row, least, most = scores[sample, member], low[sample, member], high[sample, member]
            scale = 1 / (most - least) if most > least else 0.0
            for column in range(len(row)):
                value, so_far = (row[column] - least) * scale, sums[column]
                sums[column] = value if so_far != so_far else so_far + (value if value == value else 0.0)
