"""Fusion rules. What is listed here is offered by `evaluate` and the estimators, and tested as a rule."""

from typing import get_args

from polyfuse.core.rules.additive import LabelStacking, NaiveBayes
from polyfuse.core.rules.anchored import AnchoredStacking, DawidSkene
from polyfuse.core.rules.bins import Bins, RankBins, SmoothedBins, SmoothedRankBins
from polyfuse.core.rules.cascade import Cascade
from polyfuse.core.rules.confidences import ConfidenceBins, ConfidenceStacking
from polyfuse.core.rules.probabilities import (
    GreedyWeights,
    LogStacking,
    Max,
    Mean,
    Median,
    ProbabilityStacking,
    Product,
)
from polyfuse.core.rules.ranks import Borda, HighestRank, ReciprocalRank
from polyfuse.core.rules.rule import Need, Rule
from polyfuse.core.rules.sums import ZSum
from polyfuse.core.rules.votes import BestMember, Constant, Vote, WeightedVote

# Of equally accurate rules, the earlier one is recommended.
RULES: dict[str, type[Rule]] = {
    rule.name: rule
    for rule in (
        BestMember,
        SmoothedBins,
        SmoothedRankBins,
        Mean,
        Product,
        WeightedVote,
        Vote,
        NaiveBayes,
        GreedyWeights,
        LogStacking,
        ProbabilityStacking,
        LabelStacking,
        ConfidenceStacking,
        ConfidenceBins,
        AnchoredStacking,
        DawidSkene,
        Median,
        Max,
        ZSum,
        Borda,
        ReciprocalRank,
        HighestRank,
        Bins,
        RankBins,
        Cascade,
        Constant,
    )
}


def plain_rules() -> list[str]:
    """Return the rules that take nothing but labels or scores."""
    return [name for name, rule in RULES.items() if not rule.wants]


def satisfies(offered: Need, needed: Need) -> bool:
    return get_args(Need).index(offered) >= get_args(Need).index(needed)
