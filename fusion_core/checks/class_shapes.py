"""Where each class lies among one view's features, to tell single rows that are unlike them all."""

from dataclasses import dataclass, replace

import numpy as np

from polyfuse.core.blockwise import sums_by
from polyfuse.core.codes import Array
from polyfuse.core.reduction import slices

_MOST_AXES = 32
_LINEAR_REACH = 3.0
_FEWEST_HELD_OUT = 30
_PRIOR_ROWS = 20  # A class's own radius counts for half once it has so many rows.
_DISTANCES_AT_ONCE = 2**20
_SHARE_OF_SPACING = 0.3


@dataclass(frozen=True)
class ClassShapes:
    """Classes as balls of their own radius, in a space where the spread within a class is alike all round."""

    centre: Array
    scale: Array
    axes: Array  # [feature, axis]: the main ones. What they leave out is the rest.
    stretch: Array  # Evens out the spread along the axes,
    rest: float  # and this that of the rest.
    means: Array  # [axis and one more, class]: a row's place, and a 1, times this is its squared distance,
    weights: Array  # less its own squared length times these.
    limit: float = np.inf  # Of a row's remoteness.
    shortest: float = 0.0  # Of its squared length. A row that was scaled down may lie near a class.

    @classmethod
    def fit(cls, features: Array, truth: Array, held_out: Array, rate: float) -> "ClassShapes | None":
        """Set the limit that about `rate` of new rows pass, by rows left out of a first fit."""
        whole = np.isfinite(features).all(1)
        features, truth, held_out = features[whole].astype(np.float32), truth[whole], held_out[whole]
        tested = held_out & np.isin(truth, truth[~held_out])
        if np.count_nonzero(tested) < _FEWEST_HELD_OUT or not np.ptp(features[~held_out], axis=0).any():
            return None
        first = cls._fit(features[~held_out], truth[~held_out])
        limit = _far_beyond(first.remoteness(features[tested]), rate)
        final = cls._fit(features, truth)
        # Classes far apart leave room for ordinary change, such as another day's recording.
        limit = max(limit, _SHARE_OF_SPACING * final._spacing(features, truth))
        lengths = np.vecdot(features, features, dtype=float)
        shortest = min(lengths.min() / 4, 1 / _far_beyond(1 / (lengths + 1e-30), rate / 10))
        return replace(final, limit=limit, shortest=float(shortest))

    def strangers(self, features: Array) -> Array:
        return np.asarray(
            (self.remoteness(features) > self.limit)
            | (np.vecdot(features, features, dtype=float) < self.shortest)
        )

    def remoteness(self, features: Array) -> Array:
        """Return each row's squared distance to the nearest class, in which that class's own rows have 1."""
        at_once = max(_DISTANCES_AT_ONCE // len(self.weights), 1)
        if len(features) <= at_once:
            return np.asarray(self._distances(features).min(1))
        return np.concatenate([self.remoteness(features[rows]) for rows in slices(len(features), at_once)])

    def _distances(self, features: Array) -> Array:
        places, lengths = self._placed(features)
        return np.asarray(places @ self.means[:-1] + self.means[-1] + lengths[:, None] * self.weights)

    def _placed(self, features: Array) -> tuple[Array, Array]:
        scaled = _scaled(features, self.centre, self.scale)
        along = scaled @ self.axes
        places = along @ self.stretch
        rest = np.maximum(np.vecdot(scaled, scaled) - np.vecdot(along, along), 0)
        return places, np.vecdot(places, places) + self.rest * rest

    def _spacing(self, features: Array, truth: Array) -> float:
        """Return how remote a typical row would be, had its class never been seen."""
        some = slice(None, None, -(-len(truth) * len(self.weights) // _DISTANCES_AT_ONCE))
        distances, own = self._distances(features[some]), np.unique(truth, return_inverse=True)[1][some]
        distances[np.arange(len(own)), own] = np.inf
        return float(np.median(distances.min(1))) if len(self.weights) > 1 else 0.0

    @classmethod
    def _fit(cls, features: Array, truth: Array) -> "ClassShapes":
        _, truth, sizes = np.unique(truth, return_inverse=True, return_counts=True)
        centre = features.mean(0, np.float64)
        spread = features.std(0, np.float64)
        # A column that nearly always has one value must not be blown up by its small spread.
        low, high = np.quantile(features[:: -(-len(features) // 256)], [0.1, 0.9], axis=0)
        least = np.maximum(np.ptp(features, axis=0), np.median(spread)) * (low == high)
        scale = 1 / np.where(spread > 0, np.maximum(spread, least), np.inf)
        scaled = _scaled(features, centre, scale).astype(np.float32)
        axes = _main_axes(scaled)
        along = scaled @ axes
        means = sums_by(truth, along, len(sizes)) / sizes[:, None]
        within = along - means[truth]
        variances, turns = np.linalg.eigh(within.T @ within / max(len(truth) - len(sizes), 1))
        floor = 0.05 * variances.mean() + 1e-4
        stretch = turns / np.sqrt(variances + floor)
        rests = np.maximum(np.vecdot(scaled, scaled) - np.vecdot(along, along), 0)
        rest = 1 / (rests.mean() / max(len(centre) - axes.shape[1], 1) + floor)
        own = ((within @ stretch) ** 2).sum(1) + rest * rests
        weights = (sizes + _PRIOR_ROWS) / (np.bincount(truth, own) + _PRIOR_ROWS * (own.mean() + 1e-3))
        places = means @ stretch
        table = np.vstack([-2 * places.T, np.vecdot(places, places)]) * weights
        return cls(centre, scale, axes, stretch, float(rest), table, weights)


def _scaled(features: Array, centre: Array, scale: Array) -> Array:
    """Standardise, and draw in long tails: one column's outliers would otherwise set the limit for all."""
    return np.asarray(_LINEAR_REACH * np.arcsinh((features - centre) * scale / _LINEAR_REACH))


def _main_axes(scaled: Array) -> Array:
    """Return orthonormal axes that hold most of the variance, by two rounds of subspace iteration."""
    n_axes = min(_MOST_AXES, max(len(scaled) // 4, 1))
    if scaled.shape[1] <= n_axes:
        return np.eye(scaled.shape[1])
    axes = np.random.default_rng(0).normal(size=(scaled.shape[1], n_axes))
    for _ in range(2):
        axes = np.linalg.qr((scaled.T @ (scaled @ axes.astype(np.float32))).astype(float))[0]
    return axes


def _far_beyond(remoteness: Array, rate: float) -> float:
    """Return what a new value passes with chance `rate`, if the largest values seen fall off as a power."""
    n_top = max(len(remoteness) // 20, 10)
    top = np.log(np.sort(remoteness)[-n_top - 1 :].clip(1e-30))
    # The exact prediction limit of an exponential tail whose scale is itself estimated.
    reach = (top - top[0]).sum() * ((n_top / len(remoteness) / rate) ** (1 / n_top) - 1)
    return float(np.exp(min(top[0] + reach, 700)))
