"""Every rule for fusing matchers, and what it needs. A rule's code is imported when it is first used."""

from dataclasses import dataclass
from importlib import import_module
from typing import TYPE_CHECKING

from polyfuse.core.errors import InputError, listing

if TYPE_CHECKING:
    from polyfuse.core.matchers.method import Method

BEST_MEMBER = "best-member"


@dataclass(frozen=True)
class Rule:
    home: str  # The module in this package, and the `Method` in it.
    description: str
    needs_gallery: bool = False  # It looks at a whole search, so its scores suit no fixed threshold.
    most_members: int | None = None

    @property
    def method(self) -> "Method":
        module, name = self.home.split(".")
        method: Method = getattr(import_module(f"{__package__}.{module}"), name)()
        return method

    def obstacle(self, n_members: int, has_gallery: bool) -> str | None:
        """Say why the rule does not apply, if it does not."""
        if self.needs_gallery and not has_gallery:
            return "it ranks a whole gallery, and these scores are separate trials"
        if self.most_members and n_members > self.most_members:
            return f"it takes at most {self.most_members} matchers (see `keep`)"
        return None


RULES = {
    BEST_MEMBER: Rule("single.BestMember", "the matcher that did best in training, alone"),
    "logistic": Rule("sums.Logistic", "a weighted sum, with weights from logistic regression"),
    "likelihood-ratio": Rule("sums.LikelihoodRatio", "a weighted sum of each score's log likelihood ratio"),
    "z-sum": Rule("sums.ZSum", "the sum of z-scores"),
    "min-max-sum": Rule("sums.MinMaxSum", "the sum of scores scaled to their training range"),
    "tanh-sum": Rule("sums.TanhSum", "the sum of tanh-normalised scores"),
    "smoothed-bins": Rule("bins.SmoothedBins", "counters of nearby cells of quantised scores", False, 10),
    "bins": Rule("bins.Bins", "the counters of the quantised scores' own cell", False, 10),
    "borda": Rule("searches.Borda", "the sum of ranks", True),
    "reciprocal-rank": Rule("searches.ReciprocalRank", "the sum of 1 / (60 + rank)", True),
    "highest-rank": Rule("searches.HighestRank", "the best rank that any matcher gives", True),
    "search-min-max": Rule("searches.MinMax", "the sum of scores scaled to each search's range", True),
}


def rule_named(name: str) -> Rule:
    if name not in RULES:
        raise InputError(f"'{name}' is not a rule for scores. Choose from {listing(RULES, len(RULES))}.")
    return RULES[name]
