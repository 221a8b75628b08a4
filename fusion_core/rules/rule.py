"""What a fusion rule is: a reduction over training rows whose state then scores the classes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, Literal, NamedTuple

import numpy as np

from polyfuse.core.codes import MISSING, REJECTED, Array
from polyfuse.core.compiled import kernel
from polyfuse.core.errors import InputError
from polyfuse.core.member_outputs import Outputs
from polyfuse.core.members.family import Training
from polyfuse.core.metrics.metric import Goal
from polyfuse.core.reduction import State, add_states

Need = Literal["labels", "ranks", "scores", "probabilities"]  # Each also provides those before it.

LARGEST_MARGIN = 100.0
_DEEPEST_RANK = 32


@dataclass(frozen=True)
class Setting:
    """The problem's shape, and the options that rules take."""

    n_classes: int
    n_labels: int  # The classes, and the labels that only members use.
    n_members: int
    rank_edges: tuple[int, ...] = (1, 2)
    decay: float | None = None  # Of the smoothed tables. None tunes it.
    probabilities: bool = False  # The best member brings its own, for its confidence.
    most_members: int | None = None  # The best member, and those that stand in where it is missing.
    partition: tuple[int, int] = (0, 1)  # This table holds one part, of so many, of the cells.
    goal: Goal | None = None  # By default, accuracy.
    confidences: bool = False  # Outputs carry them.
    scored: bool = False  # Some members give class scores.
    prices: Array | None = None  # Of each member's answer,
    budget: float = 0.0  # and what a sample may cost on average.
    consensus: tuple[Array, Array] | None = None  # Dawid-Skene's evidence and prior, learnt on all samples.
    by_reliability: bool = False  # The members are a sample's answers, the most reliable first.

    def of_members(self, members: Array) -> "Setting":
        consensus = self.consensus and (self.consensus[0][members], self.consensus[1])
        return replace(self, n_members=len(members), consensus=consensus)


def valid_rank_edges(edges: Sequence[int]) -> tuple[int, ...]:
    if not edges or list(edges) != sorted(set(edges)) or not 1 <= edges[0] <= edges[-1] <= _DEEPEST_RANK:
        raise InputError(f"Rank edges must be rising places from 1 to {_DEEPEST_RANK}, such as 1,2.")
    return tuple(edges)


class Picks(NamedTuple):
    labels: Array  # A class; REJECTED on a tie; MISSING with no evidence at all.
    margins: Array  # Log of the best score over the second best, in the rule's unit.
    support: Array  # The sum of the scores. For a table: the training samples behind the decision.


@dataclass(frozen=True)
class Rule:
    setting: Setting

    name: ClassVar[str]
    needs: ClassVar[Need] = "labels"
    wants: ClassVar[str] = ""  # What else it takes, which only `evaluate` can give it.
    costly: ClassVar[bool] = False  # Too slow to run on every replicate.
    tabular: ClassVar[bool] = False  # Its scores count training samples.
    divisible: ClassVar[bool] = False  # It honours `Setting.partition`.
    calibrated: ClassVar[bool] = False  # Its scores' shares are probabilities as they stand,
    pseudo_count: ClassVar[float] = 0.0  # once so much of the prior is added.
    floor: ClassVar[float] = 1e-4  # To calibration, shares far below this are all alike.
    leads_by_a_hair: ClassVar[bool] = False  # A tie-break that the scores hardly show still tells much.

    @property
    def goal(self) -> Goal:
        return self.setting.goal or Goal(self.setting.n_classes)

    def obstacle(self) -> str | None:
        """Return why the rule cannot take a problem of this shape, if it cannot."""
        return None

    def state_bytes(self, n_rows: int) -> int:
        """Return about how large the state grows with so many training rows."""
        return 16 * self.setting.n_members * self.setting.n_classes

    def count(self, outputs: Outputs, training: Training) -> State:
        return {}

    def merge(self, left: State, right: State) -> State:
        return add_states(left, right)

    def finish(self, state: State) -> State:
        return state

    def score(self, state: State, outputs: Outputs) -> Array:
        """Return non-negative scores[sample, class]. Only their ratios within a sample matter."""
        raise NotImplementedError

    def score_left_out(self, state: State, outputs: Outputs, training: Training) -> Array:
        """Score training rows as if each had not trained. That matters if a rule learns rows by heart."""
        return self.score(state, outputs)

    def study(self, state: State, outputs: Outputs, truth: Array, pools: Array, n_pools: int) -> State:
        """Count on held-out rows whatever else the report says of this rule."""
        return {}

    def owned(self, outputs: Outputs) -> Array | slice:
        """Return the samples that this partition decides."""
        return slice(None)

    def margin_unit(self, state: State) -> float:
        """Return what to divide margins by. Only fusers of format 1 were calibrated on them."""
        return 1.0

    def fit(self, outputs: Outputs, training: Training) -> State:
        return self.finish(self.count(outputs, training))

    def guess(self, state: State, outputs: Outputs) -> Array:
        """Return the first of the best classes, even on a tie; or MISSING with no evidence at all."""
        return first_best(self.scores(state, outputs))

    def scores(self, state: State, outputs: Outputs, left_out: Training | None = None) -> Array:
        """Return the scores, which are all 0 for a sample that no member answered."""
        own = (
            self.score(state, outputs) if left_out is None else self.score_left_out(state, outputs, left_out)
        )
        scores = np.ascontiguousarray(own, np.float64)
        scores[outputs.silent] = 0
        return scores

    def decide(self, state: State, outputs: Outputs) -> Picks:
        return decide_on(self.scores(state, outputs), self.margin_unit(state))


class PairwiseRule(Rule):
    """A rule with a parameter for each member, output and class."""

    most_parameters: ClassVar[int] = 2**24

    def obstacle(self) -> str | None:
        if (size := self._n_parameters()) > self.most_parameters:
            return f"it would have {size:,} parameters, and the limit is {self.most_parameters:,}"
        return None

    def state_bytes(self, n_rows: int) -> int:
        return 8 * self._n_parameters()

    def _n_parameters(self) -> int:
        return self.setting.n_members * (self.setting.n_labels - MISSING) * self.setting.n_classes


def decide_on(scores: Array, unit: float) -> Picks:
    return Picks(*_decide(scores, unit))


def exponentiate(log_scores: Array) -> Array:
    """Turn log scores into scores whose best is 1."""
    scores: Array = np.exp(log_scores - log_scores.max(1, keepdims=True))
    return scores


@kernel
def _decide(scores: Array, unit: float) -> tuple[Array, Array, Array]:
    labels = np.empty(len(scores), np.int32)
    margins, support = np.empty(len(scores), np.float32), np.empty(len(scores), np.float32)
    for sample in range(len(scores)):
        best, top, second, total = MISSING, 0.0, 0.0, 0.0
        for label in range(scores.shape[1]):
            score = scores[sample, label]
            total += score
            second = max(second, min(score, top))
            best, top = (label, score) if score > top else (best, top)
        tied = second >= top * (1 - 1e-12)  # Equal sums may differ by rounding.
        labels[sample] = REJECTED if tied and top > 0 else best
        margins[sample] = 0.0 if tied else min(np.log(top / second) / unit, LARGEST_MARGIN)
        support[sample] = total
    return labels, margins, support


@kernel
def first_best(scores: Array) -> Array:
    """Return the first of the best classes, or MISSING where all scores are 0."""
    labels = np.empty(len(scores), np.intp)
    for sample in range(len(scores)):
        best, top = MISSING, 0.0
        for label in range(scores.shape[1]):
            score = scores[sample, label]
            best, top = (label, score) if score > top else (best, top)
        labels[sample] = best
    return labels
