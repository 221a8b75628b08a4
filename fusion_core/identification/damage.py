"""Finds a probe's windows that no template could have beside its other windows, and fills them in."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from polyfuse.core.codes import Array
from polyfuse.core.identification.covariance import Covariance

_RIDGE = 0.3
_FILL_STEPS = 8
_ROWS_A_FEATURE, _MOST_FALSE_ALARMS = 8, 0.3
_FEWEST_TEMPLATES, _FEWEST_WINDOWS = 16, 3
_NORMAL_TAIL = 3.7  # Standard deviations: one clean window in 10,000.


@dataclass(frozen=True)
class DamageModel:
    """A Gaussian model of all templates. It knows nothing of users, so it works before the search."""

    population: Covariance
    edges: Array
    usual: Array  # [window]: the usual surprise.
    limit: float

    @classmethod
    def of(cls, centred: Array, edges: Array) -> Self | None:
        if len(centred) < _FEWEST_TEMPLATES or len(edges) <= _FEWEST_WINDOWS or not centred.any():
            return None
        model = cls(Covariance.of(centred), edges, np.ones(len(edges) - 1), np.inf)
        surprise = model._surprise(centred / model.population.scales)
        usual = np.median(surprise, 0) + 0.1 * surprise.mean()
        _, worst = _worst(surprise / usual, np.ones(surprise.shape, bool))
        # A chi-square's limit (Wilson and Hilferty), or the gallery's own if its tails are heavier.
        variance = 2 / (9 * np.diff(edges).min())
        normal = (1 - variance + _NORMAL_TAIL * variance**0.5) ** 3
        own = np.quantile(worst, 0.95)
        if own > 1.6 * normal:  # Far heavier: then a window that stands out is often what tells its user.
            own = np.quantile(worst, 0.995)
        return replace(model, usual=usual, limit=float(max(normal, own, 2)))

    def suits(self, centred: Array, held_out: Array) -> bool:
        """Tell whether other users' clean templates pass. Sparse ones may not, as each has new features."""
        if len(centred) >= _ROWS_A_FEATURE * centred.shape[1] and not held_out.all():
            return True
        trial = DamageModel.of(centred[~held_out], self.edges)
        if trial is None:
            return not held_out.all()
        return bool((~trial.repair(centred[held_out])[1]).any(1).mean() <= _MOST_FALSE_ALARMS)

    def repair(self, centred: Array) -> tuple[Array, Array]:
        """Return probes with up to half their windows filled in, worst first, and intact[probe, window]."""
        scaled = centred / self.population.scales
        intact = np.ones((len(scaled), len(self.usual)), bool)
        suspects = np.arange(len(scaled))
        for _ in range(len(self.usual) // 2):
            window, excess = _worst(self._surprise(scaled[suspects]) / self.usual, intact[suspects])
            suspects, window = suspects[excess > self.limit], window[excess > self.limit]
            if not len(suspects):
                break
            intact[suspects, window] = False
            scaled[suspects] = self._fill(
                scaled[suspects], np.repeat(~intact[suspects], np.diff(self.edges), 1)
            )
        return np.where(intact.all(1, keepdims=True), centred, scaled * self.population.scales), intact

    def _surprise(self, scaled: Array) -> Array:
        return np.add.reduceat(np.square(self.population.damp(scaled, _RIDGE)), self.edges[:-1], 1)

    def _fill(self, scaled: Array, unknown: Array) -> Array:
        """Set unknown values to their mean given the rest, by conjugate gradients on all probes at once."""
        filled = np.where(unknown, 0, scaled)
        direction = residual = -self.population.damp(filled, _RIDGE, 1) * unknown
        size = np.square(residual).sum(1, keepdims=True)
        for _ in range(_FILL_STEPS):
            bent = self.population.damp(direction, _RIDGE, 1) * unknown
            step = size / ((direction * bent).sum(1, keepdims=True) + 1e-30)
            filled, residual = filled + step * direction, residual - step * bent
            size, before = np.square(residual).sum(1, keepdims=True), size
            direction = residual + size / (before + 1e-30) * direction
        return filled


def _worst(surprise: Array, intact: Array) -> tuple[Array, Array]:
    """Return each probe's most surprising intact window, and by what factor it stands out.

    A probe that is unusual all over, as one from another session is, raises its own bar.
    """
    ordered = np.sort(np.where(intact, surprise, np.inf), 1)
    bar = np.maximum(ordered[np.arange(len(ordered)), intact.sum(1) // 3], 1)
    left = np.where(intact, surprise, 0)
    return left.argmax(1), left.max(1) / bar
