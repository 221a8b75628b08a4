"""The measures, as matrices [member, member], from integer sums whose upper triangle is filled."""

import numpy as np

from polyfuse.core.codes import Array
from polyfuse.core.diversity.entropy import CELLS, CHANCE, MARGINS, SAMPLES, TOTAL


def information_from(sums: Array, scale: float) -> Array:
    """Return I(A; B | class) in nats (Vigneron 2007, eq. 23)."""
    shared = sums[..., CELLS] + sums[..., TOTAL] - sums[..., MARGINS]
    return _ratio(np.maximum(shared, 0), sums[..., SAMPLES] * scale)


def redundancy_from(sums: Array) -> Array:
    """Return (CMI - chance) / (mean entropy - chance). The terms that all three share cancel."""
    return _ratio(2 * (sums[..., CELLS] - sums[..., CHANCE]), sums[..., MARGINS] - 2 * sums[..., CHANCE])


def agreement_from(outcomes: Array) -> dict[str, Array]:
    """Return the measures on right and wrong answers, from `count_outcomes` (Kuncheva and Whitaker 2003)."""
    both, only_left, only_right, neither = np.moveaxis(outcomes, -1, 0)
    n_samples = outcomes.sum(axis=-1)
    alike, unlike = both * neither, only_left * only_right
    spread = (both + only_left) * (only_left + neither) + (both + only_right) * (only_right + neither)
    return {
        "q": _ratio(alike - unlike, alike + unlike),
        "double_fault": _ratio(neither, n_samples),
        "disagreement": _ratio(only_left + only_right, n_samples),
        "kappa": _ratio(2 * (alike - unlike), spread),
    }


def mirrored(upper: Array) -> Array:
    return np.where(np.tri(len(upper), dtype=bool), upper.T, upper)


def _ratio(above: Array, below: Array) -> Array:
    return mirrored(np.divide(above, below, out=np.full(above.shape, np.nan), where=below > 0))
