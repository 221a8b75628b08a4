"""Rules over each member's full ranking of the classes. They fit nothing."""

from polyfuse.core.codes import Array
from polyfuse.core.outputs import Outputs
from polyfuse.core.ranking import borda, highest_rank, reciprocal_rank
from polyfuse.core.reduction import State
from polyfuse.core.rules.rule import Rule


class RankRule(Rule):
    needs = "scores"
    costly = True  # Ranking every class for every member takes longer than a smoothed table.


class Borda(RankRule):
    name = "borda"
    summary = "The sum of the members' rank points."

    def score(self, state: State, outputs: Outputs) -> Array:
        return borda(outputs.known_scores)


class HighestRank(RankRule):
    name = "highest-rank"
    summary = "The best rank that any member gives."

    def score(self, state: State, outputs: Outputs) -> Array:
        return highest_rank(outputs.known_scores)


class ReciprocalRank(RankRule):
    name = "reciprocal-rank"
    summary = "The sum of the reciprocal ranks."

    def score(self, state: State, outputs: Outputs) -> Array:
        return reciprocal_rank(outputs.known_scores)
