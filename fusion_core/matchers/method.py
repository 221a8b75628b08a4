"""What the code behind a rule provides. All scores are similarities here, finite or NaN."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from polyfuse.core.codes import Array
from polyfuse.core.reduction import State


@dataclass(frozen=True)
class Examples:
    """Training comparisons, as [member, comparison]."""

    mated: Array
    non_mated: Array

    @cached_property
    def extremes(self) -> Array:
        """Each member's lowest scores, and then their highest. A member with no score has zeros."""
        scores = np.hstack([self.mated, self.non_mated])
        return np.nan_to_num([np.fmin.reduce(scores, 1), np.fmax.reduce(scores, 1)])

    def of(self, members: Array | list[int]) -> "Examples":
        return Examples(self.mated[members], self.non_mated[members])


class Method(ABC):
    def fit(self, examples: Examples) -> State:
        return {}

    def needs(self, state: State) -> Array | slice:
        """Return the members that the fitted rule looks at."""
        return slice(None)

    @abstractmethod
    def fuse(self, state: State, scores: Array) -> Array:
        """Turn scores[probe, member, identity] into [probe, identity]; NaN where there is no answer."""
