"""Rules that fit nothing, and judge a score by the others in the same search."""

from collections.abc import Callable

import numpy as np

from polyfuse.core import ranking
from polyfuse.core.codes import Array
from polyfuse.core.matchers.method import Method
from polyfuse.core.reduction import State


class _ByRank(Method):
    points: Callable[[Array], Array]

    def fuse(self, state: State, scores: Array) -> Array:
        points = self.points(scores)
        points[points == 0] = np.nan  # No member has a score.
        return points


class SearchBorda(_ByRank):
    points = staticmethod(ranking.borda)


class SearchReciprocalRank(_ByRank):
    points = staticmethod(ranking.reciprocal_rank)


class SearchHighestRank(_ByRank):
    points = staticmethod(ranking.highest_rank)


class SearchMinMax(Method):
    def fuse(self, state: State, scores: Array) -> Array:
        return ranking.min_max_sum(scores)
