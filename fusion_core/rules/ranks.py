"""Rules over each member's full ranking of the classes. They fit nothing."""

from polyfuse.core.codes import Array
from polyfuse.core.member_outputs import Outputs
from polyfuse.core.ranking import borda, highest_rank, reciprocal_rank
from polyfuse.core.reduction import State
from polyfuse.core.rules.rule import Rule


class RankRule(Rule):
    needs = "scores"
    costly = True  # Ranking every class for every member takes longer than a smoothed table.


class Borda(RankRule):
    """The sum of the members' rank points."""

    name = "borda"

    def score(self, state: State, outputs: Outputs) -> Array:
        return borda(outputs.known_scores)


class HighestRank(RankRule):
    """The best rank that any member gives."""

    name = "highest-rank"
    leads_by_a_hair = True

    def score(self, state: State, outputs: Outputs) -> Array:
        return highest_rank(outputs.known_scores)


class ReciprocalRank(RankRule):
    """The sum of the reciprocal ranks."""

    name = "reciprocal-rank"

    def score(self, state: State, outputs: Outputs) -> Array:
        return reciprocal_rank(outputs.known_scores)
