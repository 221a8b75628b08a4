"""Each column's histogram in each class, and how far a batch is from every mix of those classes."""

from dataclasses import dataclass

import numpy as np

from polyfuse.core.codes import Array

BINS = 12  # The first and the last lie well beyond all values that were seen.

_MOST_COUNTS = 2**22
_PADDING = 0.2  # Of a column's range.
_GRID = 50.37  # Steps in a column's usual range. Odd, so that no edge falls on a round value.
_ROUNDS = 60
_FALSE_ALARMS = 1e-3
_GROSS_GAP, _GROSS_OUTSIDE = 0.5, 0.3


@dataclass(frozen=True)
class Histograms:
    """For columns of any numbers, such as features or matchers' scores. NaN is missing.

    >>> truth = np.arange(400) % 2
    >>> distances = 60.0 - 40 * truth[:, None] + np.random.default_rng(0).normal(0, 5, (400, 2))
    >>> seen = Histograms.fit(distances, truth)
    >>> (seen.gaps(seen.count(distances[truth == 1] * [1, 0.01])) > 0).tolist()
    [False, True]
    """

    edges: Array  # [edge, column]
    counts: Array  # [class, watched column, bin]
    sizes: Array  # Each class's rows,
    units: Array  # and how many of them are independent.
    watched: Array  # With very many classes and columns, the others are only held to their range.
    gross: Array  # By column: the least gap that matters.

    @classmethod
    def fit(
        cls,
        values: Array,
        truth: Array,
        groups: Array | None = None,
        edges: Array | None = None,
        gross: Array | float = _GROSS_GAP,
    ) -> "Histograms":
        """Fit on a sample of values[row, column]. The classes need not have their true shares in it."""
        edges = edges_of(values, truth) if edges is None else edges
        _, truth, sizes = np.unique(truth, return_inverse=True, return_counts=True)
        units = sizes.astype(float)
        if groups is not None:  # Kish's effective size.
            pairs, rows = np.unique(groups.astype(np.int64) * len(sizes) + truth, return_counts=True)
            units = sizes**2 / np.bincount(pairs % len(sizes), rows**2)
        n_columns = values.shape[1]
        watched = np.arange(0, n_columns, -(-len(sizes) * n_columns * BINS // _MOST_COUNTS))
        counts = _tally(_binned(values[:, watched], edges[:, watched]), truth, len(sizes))
        counts = counts.astype(np.min_scalar_type(sizes.max()))
        return cls(edges, counts, sizes, units, watched, np.full(n_columns, gross))

    def count(self, values: Array) -> Array:
        """Return counts[column, bin] of a block. Those of several blocks add up."""
        return np.asarray(_tally(_binned(values, self.edges), np.zeros(len(values), np.intp), 1)[0])

    def gaps(self, counts: Array) -> Array:
        """Return, by column, the share of the batch that lies where no mix of the classes puts it.

        It is 0 unless that share is both gross and beyond the noise of both samples.
        """
        answers = counts.sum(1)
        shares = counts / np.maximum(answers, 1)[:, None]
        # Kuiper's statistic times the root of the sample size passes this with the stated chance.
        critical = np.sqrt((np.log(len(counts) / _FALSE_ALARMS) + 4) / 2)
        noise = critical / np.sqrt(np.maximum(answers, 1))
        outside = shares[:, 0] + shares[:, -1]
        found = _beyond(outside, _GROSS_OUTSIDE, noise)
        if (judged := noise[self.watched] < 1).any():
            columns = self.watched[judged]
            gaps, variance = self._from_nearest_mix(shares[columns], judged, answers[columns])
            both = np.hypot(noise[columns], critical * np.sqrt(variance))
            found[columns] = np.maximum(found[columns], _beyond(gaps, self.gross[columns], both))
        return found

    def _from_nearest_mix(self, shares: Array, judged: Array, answers: Array) -> tuple[Array, Array]:
        """Fit one mix to all columns by EM. Return the gaps, and 1 / the rows behind each column's mix."""
        rates = (self.counts[:, judged] / self.sizes[:, None, None]).astype(np.float32)
        answered, flat = rates.sum(2), rates.reshape(len(rates), -1)
        mix = np.full(len(rates), 1 / len(rates), np.float32)
        for _ in range(_ROUNDS):
            expected, totals = (mix @ flat).reshape(shares.shape), mix @ answered + 1e-9
            gaps = _kuiper(shares - expected / totals[:, None])
            # A column that fits badly counts less, so that one broken column cannot drag the mix along.
            say = answers / answers.max() / (gaps + 0.05)
            pulls = (say[:, None] * shares / (expected + 1e-3 * totals[:, None])).astype(np.float32)
            mix = mix * (flat @ pulls.ravel() + 1e-9) / (answered @ (say / totals).astype(np.float32) + 1e-9)
            mix = np.maximum(mix / mix.sum(), 1e-9)
        variance = (mix**2 / self.units) @ (answered + 1 / self.sizes[:, None]) / totals.astype(float) ** 2
        return gaps, variance


def edges_of(values: Array, truth: Array) -> Array:
    """Return edges[edge, column] that share the values equally among the inner bins, all classes alike."""
    values = np.where(np.isfinite(values), values, np.nan).astype(np.float32)
    least, most = np.fmin.reduce(values), np.fmax.reduce(values)
    ends = np.cumsum(1 / np.bincount(truth)[truth])
    balanced = np.searchsorted(ends, (np.arange(len(truth)) + 0.5) * ends[-1] / len(truth))
    ordered = np.sort(np.ascontiguousarray(values[balanced].T))
    last = np.maximum(np.count_nonzero(ordered == ordered, axis=1) - 1, 0)
    levels = np.array([0.01, 0.99, *np.arange(1, BINS - 2) / (BINS - 2)])
    low, high, *inner = np.take_along_axis(ordered, (last[:, None] * levels).astype(int), 1).T
    # On a grid, because it does not matter whether a probability is 0.999 or 1.
    step = np.where(high > low, high - low, most - least) / _GRID + np.finfo(np.float32).tiny
    snapped = low + (np.floor((np.array(inner) - low) / step + 0.5) + 0.5) * step
    # A column that never varied says nothing of what is far.
    padding = np.where(most > least, _PADDING * (most - least), np.inf)
    edges = np.sort(np.vstack([least - padding, snapped, most + padding]), axis=0)
    return np.where(most > least, edges, np.append(-np.inf, [np.inf] * (BINS - 2))[:, None]).astype(
        np.float32
    )


def _binned(values: Array, edges: Array) -> Array:
    """Return each value's bin, or BINS where it is missing."""
    bins = np.where(np.isfinite(values), np.uint8(0), np.uint8(2 * BINS))
    for edge in edges:
        bins += values > edge
    return np.minimum(bins, BINS)


def _tally(bins: Array, truth: Array, n_classes: int) -> Array:
    n_columns = bins.shape[1]
    slots = (truth[:, None] * n_columns + np.arange(n_columns)) * (BINS + 1) + bins
    counts = np.bincount(slots.ravel(), minlength=n_classes * n_columns * (BINS + 1))
    return counts.reshape(n_classes, n_columns, BINS + 1)[:, :, :BINS]


def _kuiper(differences: Array) -> Array:
    """Return the largest difference in the share of any run of bins."""
    return np.asarray(np.ptp(np.cumsum(differences, axis=1), axis=1))


def _beyond(gaps: Array, gross: Array | float, noise: Array) -> Array:
    return np.where(gaps > np.hypot(gross, noise), gaps, 0)
