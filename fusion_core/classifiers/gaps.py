"""How much of the members' evidence a sample has, when some of them give no answer."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from polyfuse.core.codes import MISSING, Array

_RARE = 0.01  # Of the samples.
_LEAST_STRENGTH = 0.1


@dataclass(frozen=True)
class Gaps:
    """Of the kept members. A promise covers the samples whose gaps are like those that were evaluated."""

    worth: Array  # Each member's part in the evidence.
    required: Array  # Which of them were all but never missing.
    least: float  # All but the fewest samples had so much evidence,
    usual: float  # and this is their mean.

    @classmethod
    def of(cls, labels: Array, truth: Array, n_classes: int) -> Self:
        """Independent evidence adds up as the square of the log odds by which a member beats chance."""
        answered = labels != MISSING
        right = (labels == truth[:, None]).sum(0)
        odds = (right + 1) / (answered.sum(0) - right + 1) * (n_classes - 1)
        worth = np.maximum(np.log(odds), _LEAST_STRENGTH) ** 2
        worth /= worth.sum() or 1
        evidence = answered @ worth
        return cls(
            worth, answered.mean(0) > 1 - _RARE, float(np.quantile(evidence, _RARE)), float(evidence.mean())
        )

    @classmethod
    def counting(cls, n_members: int) -> Self:
        """Return gaps in which every member is worth 1, and none may be missing."""
        return cls(np.ones(n_members), np.ones(n_members, bool), n_members, n_members)

    def cover(self, answered: Array) -> Array:
        """Tell which samples a promise covers, from answered[sample, member]."""
        return np.asarray((answered | ~self.required).all(1) & (answered @ self.worth >= self.least - 1e-9))
