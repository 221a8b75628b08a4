"""What the code behind a rule provides. All scores are similarities here, finite or NaN."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from polyfuse.core.codes import Array
from polyfuse.core.compiled import kernel
from polyfuse.core.reduction import State


@dataclass(frozen=True)
class Examples:
    """Training comparisons, as [member, comparison]. Each kind may be an even sample."""

    mated: Array
    non_mated: Array
    survey: Array | None = None  # Of a sample: `surveyed` of all the comparisons.
    n_qualities: int = 0  # So many of the last rows are measures of quality, and no matchers.
    spoof: Array | None = None  # Which of the non-mated ones are attacks.
    loss: Callable[[Array, Array], float] | None = None  # Judges one row of each kind, if the user chose how.

    @cached_property
    def _survey(self) -> Array:
        if self.survey is not None:
            return self.survey
        return surveyed(np.hstack([self.mated, self.non_mated])[None])

    @cached_property
    def extremes(self) -> Array:
        """Each member's lowest scores, and then their highest. A member with no score has zeros."""
        return np.where(self._survey[0] > 0, self._survey[4:], 0)

    @property
    def moments(self) -> tuple[Array, Array]:
        """Each member's mean and standard deviation, over both kinds together."""
        count, origin, total, squares = self._survey[:4]
        shift, square = total / np.maximum(count, 1), squares / np.maximum(count, 1)
        return origin + shift, np.sqrt(np.maximum(square - shift**2, 0))

    @property
    def matchers(self) -> "Examples":
        return self.of(np.arange(len(self.mated) - self.n_qualities)) if self.n_qualities else self

    def of(self, members: Array | list[int]) -> "Examples":
        """Return these rows, which must rise if any is a quality."""
        n_qualities = int(np.sum(np.array(members) >= len(self.mated) - self.n_qualities))
        survey = None if self.survey is None else self.survey[:, members]
        return Examples(
            self.mated[members], self.non_mated[members], survey, n_qualities, self.spoof, self.loss
        )


def surveyed(scores: Array, before: Array | None = None) -> Array:
    """Return [figure, member] of scores[row, member, column] and those seen `before`, without NaN.

    The figures: the count, the first score, the sum and the squares about that, the lowest, the highest.
    """
    found = np.outer([0, 0, 0, 0, 1, -1], np.full(scores.shape[1], np.finfo(float).max))
    found = found if before is None else before.copy()
    _survey(np.ascontiguousarray(scores), found)
    return found


@kernel
def _survey(scores: Array, found: Array) -> None:
    for row in range(scores.shape[0]):
        for member in range(scores.shape[1]):
            count, origin, total, squares = found[0, member], found[1, member], 0.0, 0.0
            low, high = found[4, member], found[5, member]
            for score in scores[row, member]:
                if score == score:
                    origin = origin if count else score
                    count = count + 1
                    total = total + (score - origin)
                    squares = squares + (score - origin) ** 2
                    low, high = min(low, score), max(high, score)
            found[0, member], found[1, member], found[4, member], found[5, member] = count, origin, low, high
            found[2, member] += total
            found[3, member] += squares


class Method(ABC):
    def fit(self, examples: Examples) -> State:
        return {}

    def needs(self, state: State) -> Array | slice:
        """Return the members that the fitted rule looks at."""
        return slice(None)

    def recipe(self, state: State, polarity: Array) -> dict[str, Any]:
        """Return what it takes to fuse by hand, in the units of the user's files.

        `formula` says how in words, with the numbers in `terms` (one for each needed member) and `offset`.
        """
        return {}

    @abstractmethod
    def fuse(self, state: State, scores: Array) -> Array:
        """Turn scores[probe, member, identity] into [probe, identity]; NaN where there is no answer."""
