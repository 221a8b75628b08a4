"""A rule that asks members one after another, and stops when the next is not worth its price."""

from dataclasses import dataclass
from functools import cache
from typing import Self

import numpy as np

from polyfuse.core.codes import MISSING, Array
from polyfuse.core.member_outputs import Outputs
from polyfuse.core.metrics import metric_of
from polyfuse.core.metrics.confusion import BalancedAccuracy
from polyfuse.core.metrics.means import MeanMetric
from polyfuse.core.metrics.metric import Judged
from polyfuse.core.reduction import State
from polyfuse.core.rules.answer_regression import BinnedAnswers, fit_scales, stacked
from polyfuse.core.rules.cascade_plans import Planner
from polyfuse.core.rules.cascade_policy import OPEN, Policy, Routes, Walk, moves_between
from polyfuse.core.rules.cascade_stops import Stackers, Stakes, Stops, choose_stops
from polyfuse.core.rules.confidences import AnswerRule
from polyfuse.core.rules.rule import Rule

STUDIED = ("frontier_worth", "frontier_access", "alone_evidence", "alone_priors")  # Only `study` needs these.
_MOST_ROWS, _MOST_BELIEFS, _N_BUDGETS = 20_000, 2**20, 40
_ROW_BYTES = 2**11  # For each rate, a row's loss and cost at the stops under way.
_TRUST = 0.5  # In what all members believe of a training row, which is less noisy than its one true class.


@dataclass(frozen=True)
class Fitted:
    """A cascade's state, in its parts."""

    stops: Stops
    routes: Routes
    policy: Policy
    scales: Array
    n_labels: int

    @classmethod
    def of(cls, rule: Rule, state: State) -> Self:
        stops = Stops(*(state[name] for name in Stops._fields))
        stakes = Stakes(rule.goal.metric, state["regrets"])
        routes = Routes(stops.sets, state["moves"], state["risks"], stakes)
        return cls(
            stops, routes, Policy(state["worth"], state["access"]), state["scales"], rule.setting.n_labels
        )

    def answers(self, outputs: Outputs) -> BinnedAnswers:
        return BinnedAnswers.of(outputs, self.scales, self.n_labels)

    def step(self, stop: int, answers: BinnedAnswers) -> Array:
        clues = self.routes.clues(stop, self.stops.beliefs(stop, answers))
        return self.routes.step(self.policy, stop, clues, self.stops.heard(answers))

    def walk(self, answers: BinnedAnswers) -> Walk:
        def clues(stop: int, rows: Array) -> Array:
            return self.routes.clues(stop, self.stops.beliefs(stop, answers.rows(rows)))

        return self.routes.walk(self.policy, clues, self.stops.heard(answers), answers.bins > 0)

    def scores(self, answers: BinnedAnswers, ends: Array) -> Array:
        """Return the beliefs at these stops, and 0 where no member was heard."""
        scores = np.zeros((len(ends), self.stops.priors.shape[1]))
        for stop in np.unique(ends):
            scores[ends == stop] = self.stops.beliefs(stop, answers.rows(ends == stop))
        return np.asarray(scores * (self.stops.sets[ends] & self.stops.heard(answers)).any(1, keepdims=True))


class Cascade(AnswerRule):
    """Asks one member after another, and stops when the next is not worth its price."""

    name = "cascade"
    wants = "costs"
    calibrated = True

    @property
    def prices(self) -> Array:
        return np.asarray(self.setting.prices)

    def obstacle(self) -> str | None:
        if self.setting.prices is None:
            return "it needs `costs`"
        if not isinstance(metric := metric_of(self.goal), MeanMetric | BalancedAccuracy):
            return f"it weighs each sample by itself, and {metric.title} is no mean over samples"
        return super().obstacle()

    def state_bytes(self, n_rows: int) -> int:
        n_rows = min(n_rows, _MOST_ROWS)
        return 4 * super().state_bytes(n_rows) + _ROW_BYTES * n_rows

    def finish(self, state: State) -> State:
        setting, (outputs, habits) = self.setting, self.sampled(state)
        answers, truth = BinnedAnswers.of(outputs, habits["scales"], setting.n_labels), state["sample_truth"]
        weights, known = state["sample_weights"].astype(float), np.eye(setting.n_classes)[truth]
        folds = np.where(state["sample_folds"] < 0, state["sample_priority"] >> 40, state["sample_folds"])
        stackers = Stackers(answers, truth, weights, folds.astype(np.intp), setting.n_classes)
        utility = metric_of(self.goal).utility(known + 1e-12, weights)  # A class may be absent.
        utility = np.diag(utility) if utility.ndim == 1 else utility
        stakes = Stakes(self.goal.metric, utility.max(1, keepdims=True) - utility)

        alone = [(member,) for member in range(setting.n_members)]
        losses = np.array([weights @ stakes.losses(stackers.beliefs(own), known) for own in alone])
        sets = choose_stops(stackers, self.prices, setting.budget, losses, setting.most_members or len(alone))
        stops, everyone = stackers.stops(sets), tuple(sorted({m for members in sets for m in members}))
        heard, rows = stops.heard(answers), np.arange(len(truth))
        versions = [np.array([stackers.unseen_beliefs(members) for members in sets])]
        if stackers.overfits(sets[-1]):
            versions.append(np.array([stackers.beliefs(members) for members in sets], np.float32))
        beliefs = [
            [own[stops.standing_in(stop, heard), rows] for stop in range(len(sets))] for own in versions
        ]
        risks = fit_scales(np.column_stack([-stakes.losses(own, own) for own in beliefs[0]]))
        planner = Planner(
            Routes(stops.sets, moves := moves_between(stops.sets), risks, stakes),
            stops.teams(setting.most_members),
            beliefs,
            known + _TRUST * (stackers.unseen_beliefs(everyone) - known),
            weights / weights.mean(),
            heard,
            answers.bins > 0,
            self.prices,
            setting.budget,
        )
        policy, paid = planner.exact()
        added = stops.sets[moves[:, 1]] & ~stops.sets[moves[:, 0]]
        frontier, singles = map(planner.rough, frontier_budgets(self.prices)), stackers.stops(alone)
        return {
            **stops._asdict(),
            **policy._asdict(),
            **habits,
            "regrets": stakes.regrets,
            "moves": moves,
            "risks": risks,
            "kept": np.flatnonzero(added[policy.access == OPEN].any(0)),
            "paid": paid,
            **dict(zip(STUDIED, (*map(np.array, zip(*frontier, strict=True)), *singles[1:3]), strict=True)),
        }

    def score(self, state: State, outputs: Outputs) -> Array:
        answers = (fitted := Fitted.of(self, state)).answers(outputs)
        return fitted.scores(answers, fitted.walk(answers).stops)

    def study(self, state: State, outputs: Outputs, truth: Array, pools: Array, n_pools: int) -> State:
        """Count what the cascade pays, and how each budget of the frontier and each member alone do."""
        answers = (fitted := Fitted.of(self, state)).answers(outputs)
        stops, routes, given, rows = fitted.stops, fitted.routes, answers.bins > 0, np.arange(len(truth))
        heard = stops.heard(answers)
        beliefs = np.array([stops.beliefs(stop, answers) for stop in range(len(stops.sets))])
        clues, metric = cache(lambda stop: routes.clues(stop, beliefs[stop])), metric_of(self.goal)

        def counted(shares: Array, answered: Array, labels: Array | None = None) -> Array:
            labels = np.where(
                answered, routes.stakes.decisions(shares) if labels is None else labels, MISSING
            )
            counts = np.zeros((1, *metric.shape))
            metric.count(Judged(labels, shares, truth, np.ones(len(truth))), 0 * rows, counts)
            return np.asarray(counts[0])

        policies = [fitted.policy, *map(Policy, state["frontier_worth"], state["frontier_access"])]
        ends = [
            routes.walk(own, lambda stop, some: clues(stop)[some], heard, given).stops for own in policies
        ]
        alone = []
        for member, prior in enumerate(state["alone_priors"]):
            shares = stacked(answers.members(np.array([member])), state["alone_evidence"][[member]], prior)
            own = outputs.labels[:, member] if self.goal.is_accuracy else None
            alone.append(counted(shares, heard[:, member], own))
        bought = stops.sets[ends[0]] & given
        return {
            "paid": np.array([np.bincount(pools, own, n_pools) for own in (None, bought @ self.prices)]),
            "foreseen": state["paid"][:2].mean(keepdims=True) * len(truth),
            "asked": bought.sum(0),
            "answered": given.sum(0),
            "frontier": np.array(
                [counted(beliefs[own, rows], (stops.sets[own] & heard).sum(1) > 0) for own in ends[1:]]
            ),
            "frontier_paid": np.array([((stops.sets[own] & given) @ self.prices).sum() for own in ends[1:]]),
            "alone": np.array(alone),
        }

    def _limit(self, values: Array) -> int:
        return min(super()._limit(values), _MOST_ROWS, _MOST_BELIEFS // self.setting.n_classes)


def frontier_budgets(prices: Array) -> Array:
    """Return budgets from the price of the cheapest member to that of all."""
    least, most = prices.min(), prices.sum()
    extra = np.geomspace((most - least) / 300, most - least, _N_BUDGETS) if most > least else np.empty(0)
    return np.asarray(least + np.append(0, extra))
