"""A rule, fitted to some matchers."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from polyfuse.core.codes import Array
from polyfuse.core.errors import InputError
from polyfuse.core.matchers.matcher_rules import MATCHER_RULES, rule_named
from polyfuse.core.matchers.method import Examples
from polyfuse.core.reduction import State
from polyfuse.core.verdict.recommendation import BASELINE


@dataclass(frozen=True)
class ScoreFusion:
    """Fuses similarities: negate a distance first. NaN is a missing score.

    >>> fusion = ScoreFusion.fit([[9, 0.8], [7, 0.9]], [[1, 0.1], [2, 0.3], [3, 0.2]], "min-max-sum")
    >>> fusion.fuse([[5, 0.5], [9, 0.9]]).round(3).tolist()
    [1.0, 2.0]
    """

    rule: str
    members: Array  # Those that the rule was given, out of `n_members`. Qualities count, and come last.
    n_members: int
    state: State
    extremes: Array  # [2, member]: the lowest and highest scores in training.

    @classmethod
    def fit(cls, mated: ArrayLike, non_mated: ArrayLike, rule: str = "logistic") -> Self:
        """Fit on scores[comparison, member]. Test on other subjects than these."""
        parts = [np.asarray(scores, np.float64) for scores in (mated, non_mated)]
        if any(part.ndim != 2 or not part.size or part.shape[1:] != parts[0].shape[1:] for part in parts):
            raise InputError(
                "Mated and non-mated scores each need a row a comparison, and a column a matcher."
            )
        if any(np.isinf(part).any() for part in parts):
            raise InputError("Scores must be finite, or NaN where they are missing.")
        if obstacle := rule_named(rule).obstacle(parts[0].shape[1], has_gallery=True, has_quality=False):
            raise InputError(f"'{rule}' does not apply: {obstacle}.")
        return cls.from_examples(rule, Examples(parts[0].T.copy(), parts[1].T.copy()))

    @classmethod
    def from_examples(cls, rule: str, examples: Examples, members: Array | None = None) -> Self:
        """`members` are the matchers to use, if not all."""
        n_rows, declared = len(examples.mated), MATCHER_RULES[rule]
        matchers, qualities = np.split(np.arange(n_rows), [n_rows - examples.n_qualities])
        rows = np.append(
            matchers if members is None else members, qualities[: n_rows * declared.needs_quality]
        )
        state = declared.method.fit(examples if len(rows) == n_rows else examples.of(rows))
        return cls(rule, rows, n_rows, state, examples.extremes)

    @cached_property
    def needed(self) -> Array:
        """The matchers whose scores make a difference."""
        return self.members[MATCHER_RULES[self.rule].method.needs(self.state)]

    @property
    def inputs(self) -> Array:
        """The needed matchers, and then any qualities that steer them."""
        return self.members if MATCHER_RULES[self.rule].needs_quality else self.needed

    def sign(self, polarity: Array) -> int:
        """Return -1 if the fused score is one matcher's distance, negated. Users get it back as it was."""
        return int(polarity[self.needed[0]]) if self.rule == BASELINE else 1

    def fuse_covered(self, may_lack: Array, scores: Array) -> Array:
        """Give no answer where a needed matcher has no score, unless it is one that may lack it."""
        return np.where(np.isnan(scores.take(self.needed[~may_lack], 1)).any(1), np.nan, self.fuse(scores))

    def fuse(self, scores: ArrayLike) -> Array:
        """Fuse scores[comparison, member], or scores[probe, member, identity]. NaN is no answer."""
        scores = np.asarray(scores, np.float64)
        if scores.ndim not in (2, 3) or scores.shape[1] != self.n_members:
            raise InputError(f"The second axis of the scores must hold the {self.n_members} matchers.")
        if obstacle := MATCHER_RULES[self.rule].obstacle(len(self.members), has_gallery=scores.ndim == 3):
            raise InputError(f"'{self.rule}' does not apply: {obstacle}.")
        if scores.ndim == 2:
            return np.asarray(self.fuse(scores.T[None])[0])
        chosen = scores if len(self.members) == self.n_members else scores.take(self.members, 1)
        return MATCHER_RULES[self.rule].method.fuse(self.state, chosen)
