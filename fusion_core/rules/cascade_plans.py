"""Fits a cascade's policies, backwards from its last stops.

A rate says how much loss a unit of price is worth. Under each rate, the worth of a move is regressed on the
clues at its stop, given the moves that follow it. A budget then picks the first member and the rate.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from polyfuse.core.codes import Array
from polyfuse.core.rules.answer_regression import N_KNOTS
from polyfuse.core.rules.cascade_policy import BARRED, OPEN, STANDS_IN, Policy, Routes

_N_RATES, _HALVINGS = 48, 10
_SHARED_RIDGE, _OWN_RIDGE = 0.01, 50.0  # In rows.
# With 95% confidence, as many new rows as there were in training cost at most 3% more than the budget.
_LEEWAY, _SURE = 0.03, 1.645 * 2**0.5


class _Plan(NamedTuple):
    """One team's policies from one first member, by rising rate."""

    worth: Array  # [rate, move, clue]
    access: Array
    costs: Array
    losses: Array

    def place(self, budget: float) -> float:
        """Return the place of the lowest rate that keeps within the budget."""
        within = self.costs <= budget * (1 + 1e-6)
        if not within.any():
            return len(within) - 1.0
        if not (first := int(within.argmax())):
            return 0.0
        return float(first - max(budget - self.costs[first], 0) / (self.costs[first - 1] - self.costs[first]))

    def at(self, values: Array, place: float) -> Array:
        below = min(int(place), len(values) - 2)
        return np.asarray(values[below] + np.float32(place - below) * (values[below + 1] - values[below]))

    def policy(self, place: float) -> Policy:
        return Policy(self.at(self.worth, place), self.access)


@dataclass(frozen=True)
class Planner:
    routes: Routes
    teams: Array  # [team, member]
    beliefs: Sequence[Sequence[Array]]  # [version, stop]: first as on new rows, then perhaps as fitted.
    chances: Array  # Of each training row's classes.
    weights: Array  # Their mean is 1.
    heard: Array
    given: Array  # Answers that are paid for.
    prices: Array
    budget: float

    def rough(self, budget: float) -> Policy:
        """Return a policy that spends about this much."""
        plan, place = self._best(budget)
        return plan.policy(place)

    def exact(self) -> tuple[Policy, Array]:
        """Return the best policy within the budget, and what it pays in training: see `_paid`."""
        plan, place = self._best(budget := self.budget)
        error = self._paid(plan.policy(place))[2]
        aim = max(min(budget, (1 + _LEEWAY) * budget - _SURE * error), plan.costs.min())
        plan, place = self._best(aim)

        def fits(place: float) -> bool:
            return bool(self._paid(plan.policy(place))[1] <= aim * (1 + 1e-6))

        low = high = float(int(place))
        while not fits(high) and high < _N_RATES - 1:
            low, high = high, min(int(high) + 1, _N_RATES - 1)
        for _ in range(_HALVINGS * (low < high)):
            low, high = (low, middle) if fits(middle := (low + high) / 2) else (middle, high)
        policy = plan.policy(high)
        asked = self.routes.sets[self._ends(policy, 0)].any(0) | self.routes.sets[self._ends(policy, -1)].any(
            0
        )
        added = self.routes.sets[self.routes.moves[:, 1]] & ~self.routes.sets[self.routes.moves[:, 0]]
        access = np.where((added & ~asked).any(1), np.minimum(policy.access, STANDS_IN), policy.access)
        return Policy(policy.worth, access), self._paid(policy)

    def _best(self, budget: float) -> tuple[_Plan, float]:
        def rank(plan: _Plan) -> tuple[float, float, float]:
            cost, loss = (float(plan.at(own, plan.place(budget))) for own in (plan.costs, plan.losses))
            return max(cost - budget * (1 + 1e-5), 0), loss, cost

        plan = min(self._plans, key=rank)
        return plan, plan.place(budget)

    def _ends(self, policy: Policy, version: int) -> Array:
        return self.routes.walk(policy, partial(self._clues, version), self.heard, self.given).stops

    def _clues(self, version: int, stop: int, rows: Array) -> Array:
        return self.routes.clues(stop, self.beliefs[version][stop][rows])

    def _paid(self, policy: Policy) -> Array:
        """Return the least and the greatest mean cost over the versions, and its standard error."""
        ends = (self._ends(policy, version) for version in range(len(self.beliefs)))
        paid = np.array([(self.routes.sets[own] & self.given) @ self.prices for own in ends])
        means = paid @ self.weights / len(self.weights)
        return np.array(
            [means.min(), means.max(), paid.std(1).max() * np.linalg.norm(self.weights) / len(self.weights)]
        )

    @cached_property
    def _rates(self) -> Array:
        """From a rate at which the dearest member is all but free, to one at which none is worth asking."""
        losses = self.routes.stakes.losses(self.beliefs[0][0], self.chances)
        prices = self.prices[self.prices > 0] if self.prices.any() else np.ones(1)
        usual = max(losses.mean(), 1e-9)
        most, felt = 2 * max(losses.max(), usual), max(prices.min(), min(self.budget, prices.max()) / 50)
        rates = np.geomspace(1e-3 * usual / prices.max(), most / felt, _N_RATES - 1)
        return np.append(rates, 2 * most / prices.min()).astype(np.float32)

    @cached_property
    def _plans(self) -> list[_Plan]:
        return [plan for team in self.teams for plan in self._plans_of(team)]

    def _plans_of(self, team: Array) -> list[_Plan]:
        routes, rates, (sources, targets) = self.routes, self._rates, self.routes.moves.T
        access = np.where((routes.sets[targets] <= team).all(1), OPEN, BARRED).astype(np.int8)
        n_rows, n_clues = len(self.weights), self._clues(0, 0, np.arange(1)).shape[1]
        worth = np.zeros((_N_RATES, len(access), n_clues), np.float32)
        ridges = np.diag(np.where(np.arange(n_clues) < N_KNOTS, _SHARED_RIDGE, _OWN_RIDGE))
        ends: dict[int, Array] = {}  # By stop: [loss or all that is paid, row, rate], from there on.
        for stop in np.unique(targets[access == OPEN])[::-1]:
            beliefs, moves = self.beliefs[0][stop], routes.leaving(stop, access)
            here = routes.stakes.losses(beliefs, self.chances), (routes.sets[stop] & self.given) @ self.prices
            stay = np.array(here, np.float32)[:, :, None]
            ends[stop] = stay.repeat(_N_RATES, 2)
            if not len(moves):
                continue
            clues = routes.clues(stop, beliefs)
            weighed = clues.T * self.weights.astype(np.float32)
            inverse = np.linalg.inv(weighed @ clues + ridges).astype(np.float32)
            lost = ~self.heard[:, routes.sets[stop]].any(1)
            lead = np.where(lost, -np.inf, 0).astype(np.float32)[:, None].repeat(_N_RATES, 1)
            for move in moves:
                saved = stay - ends[targets[move]]
                worth[:, move] = (inverse @ (weighed @ (saved[0] + rates * saved[1]))).T
                own = clues @ worth[:, move].T
                np.copyto(ends[stop], ends[targets[move]], where=own > lead)
                np.maximum(lead, own, out=lead)
            ends = {
                at: own
                for at, own in ends.items()
                if (sources[(targets == at) & (access == OPEN)] < stop).any()
            }
        plans, firsts = [], routes.leaving(0, access)
        for move in firsts:
            losses, costs = self.weights @ ends[targets[move]] / n_rows
            others = np.isin(np.arange(len(access)), firsts[firsts != move])
            plans.append(_Plan(worth, np.where(others, BARRED, access), costs, losses))
        return plans
