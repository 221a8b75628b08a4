"""A covariance as a scale per feature and a few strong axes, which holds for templates of any width."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from polyfuse.core.codes import Array
from polyfuse.core.splits import random_stream

_EXACT_WIDTH, _MOST_AXES = 256, 128


@dataclass(frozen=True)
class Covariance:
    scales: Array  # [feature]
    axes: Array  # [feature, axis], orthonormal.
    variances: Array  # [axis]: of the scaled features, whose mean variance is 1.

    @classmethod
    def of(cls, deviations: Array) -> Self:
        """Estimate from deviations[row, feature]. Nearly constant features are not blown up into noise."""
        spreads = np.einsum("rf,rf->f", deviations, deviations) / len(deviations)
        varying = spreads[spreads > 1e-12 * spreads.max()]
        scales = np.sqrt(spreads + 0.1 * np.median(varying)) if varying.size else np.ones_like(spreads)
        length = np.sqrt(len(deviations) * np.mean(spreads / scales**2)) or 1
        rows = deviations * (1 / (scales * length))
        if len(scales) <= _EXACT_WIDTH:
            variances, axes = np.linalg.eigh(rows.T @ rows)
        else:  # The strong axes lie close to the span of a few random mixes of the rows.
            mixes = random_stream(0).standard_normal((len(rows), min(_MOST_AXES, len(rows))))
            span = np.linalg.qr(rows.T @ np.linalg.qr(rows @ (rows.T @ mixes))[0])[0]
            reduced = rows @ span
            variances, axes = np.linalg.eigh(reduced.T @ reduced)
            axes = span @ axes
        return cls(scales, axes, np.maximum(variances, 0))

    def damp(self, scaled: Array, ridge: float, exponent: float = 0.5) -> Array:
        """Multiply by (1 + covariance / ridge) ** -exponent. It is symmetric, so windows stay in place."""
        losses = 1 - (1 + self.variances / ridge) ** -exponent
        if len(self.scales) > _EXACT_WIDTH:
            return np.asarray(scaled - scaled @ self.axes * losses @ self.axes.T)
        if (ridge, exponent) not in self._matrices:
            self._matrices[ridge, exponent] = np.eye(len(self.scales)) - self.axes * losses @ self.axes.T
        return np.asarray(scaled @ self._matrices[ridge, exponent])

    @cached_property
    def _matrices(self) -> dict[tuple[float, float], Array]:
        return {}
