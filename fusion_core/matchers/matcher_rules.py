"""Every rule for fusing matchers, and what it needs. A rule's code is imported when it is first used."""

from dataclasses import dataclass
from functools import cached_property
from importlib import import_module
from typing import TYPE_CHECKING

from polyfuse.core.errors import InputError, listing
from polyfuse.core.verdict.recommendation import BASELINE

if TYPE_CHECKING:
    from polyfuse.core.matchers.method import Method


@dataclass(frozen=True)
class MatcherRule:
    home: str  # The module in this package, and the `Method` in it.
    description: str
    needs_gallery: bool = False  # It looks at a whole search, so its scores suit no fixed threshold.
    most_members: int | None = None
    needs_quality: bool = False

    @cached_property
    def method(self) -> "Method":
        module, name = self.home.split(".")
        method: Method = getattr(import_module(f"{__package__}.{module}"), name)()
        return method

    def obstacle(self, n_members: int, has_gallery: bool, has_quality: bool = True) -> str | None:
        """Say why the rule does not apply, if it does not."""
        if self.needs_gallery and not has_gallery:
            return "it ranks a whole gallery, and these scores are separate trials"
        if self.needs_quality and not has_quality:
            return "it needs columns of quality (see `quality`)"
        if self.most_members and n_members > self.most_members:
            return f"it takes at most {self.most_members} matchers (see `keep`)"
        return None


MATCHER_RULES = {
    BASELINE: MatcherRule("single.BestMatcher", "the matcher that did best in training, alone"),
    "logistic": MatcherRule("score_sums.Logistic", "a weighted sum, with weights from logistic regression"),
    "likelihood-ratio": MatcherRule(
        "score_sums.LikelihoodRatio", "a weighted sum of each score's log likelihood ratio"
    ),
    "quality-logistic": MatcherRule(
        "score_sums.QualityLogistic", "logistic, with weights that follow the qualities", needs_quality=True
    ),
    "z-sum": MatcherRule("score_sums.ZScoreSum", "the sum of z-scores"),
    "min-max-sum": MatcherRule("score_sums.MinMaxSum", "the sum of scores scaled to their training range"),
    "tanh-sum": MatcherRule("score_sums.TanhSum", "the sum of tanh-normalised scores"),
    "smoothed-bins": MatcherRule(
        "score_bins.SmoothedScoreBins", "counters of nearby cells of quantised scores", False, 10
    ),
    "bins": MatcherRule("score_bins.ScoreBins", "the counters of the quantised scores' own cell", False, 10),
    "borda": MatcherRule("searches.SearchBorda", "the sum of ranks", True),
    "reciprocal-rank": MatcherRule("searches.SearchReciprocalRank", "the sum of 1 / (60 + rank)", True),
    "highest-rank": MatcherRule("searches.SearchHighestRank", "the best rank that any matcher gives", True),
    "search-min-max": MatcherRule(
        "searches.SearchMinMax", "the sum of scores scaled to each search's range", True
    ),
}


def rule_named(name: str) -> MatcherRule:
    if name not in MATCHER_RULES:
        raise InputError(
            f"'{name}' is not a rule for scores. Choose from {listing(MATCHER_RULES, len(MATCHER_RULES))}."
        )
    return MATCHER_RULES[name]
