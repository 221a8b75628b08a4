"""Prices and a budget: what they change in an evaluation, and what summary.json says of the cascade."""

from dataclasses import replace
from functools import partial, reduce
from typing import Any

import numpy as np

from polyfuse.core.blockwise import over_blocks
from polyfuse.core.classifiers.cascade_fuser import CascadeFuser
from polyfuse.core.classifiers.census import Census
from polyfuse.core.classifiers.scoreboard import Scoreboard
from polyfuse.core.classifiers.source import Source
from polyfuse.core.codes import Array
from polyfuse.core.errors import InputError, listing
from polyfuse.core.interfaces.dataset import Dataset
from polyfuse.core.interfaces.runner import Runner
from polyfuse.core.names import match_names
from polyfuse.core.reduction import State, add_states
from polyfuse.core.request import Request
from polyfuse.core.rules.cascade import Cascade, frontier_budgets
from polyfuse.core.verdict.comparison import Interval, loss_interval, next_period_interval

_FOLDS, _FOLDS_OF_FEW, _FEW_ROWS = 5, 10, 2000
_ERRORS = 2.3  # Above 1.96, since a cascade is fitted to the very rows that it is costed on.


def for_cascade(request: Request, data: Dataset) -> Request:
    """With costs, the one rule is the cascade. It takes long to fit, so by default it is cross-validated."""
    if request.costs is None:
        if request.budget is not None:
            raise InputError("A `budget` needs `costs`: a table with the columns member and cost.")
        return request
    if others := set(request.rules) - {Cascade.name}:
        raise InputError(
            f"With `costs`, a cascade is fitted. Leave them out to compare {listing(sorted(others))}."
        )
    if request.folds or request.replicates or "truth" not in data:
        return replace(request, rules=[Cascade.name])
    census = Census.of(data)
    folds = min(_FOLDS_OF_FEW if census.n_rows < _FEW_ROWS else _FOLDS, census.n_units)
    return replace(request, rules=[Cascade.name], folds=folds)


def priced(source: Source, request: Request, runner: Runner) -> Source:
    """Give the rules the prices, and the budget. That is by default the most accurate member's price."""
    if request.costs is None:
        return source
    names, prices = source.member_names, np.array(list(request.costs.values()))
    if (places := match_names(names, list(request.costs))).min() < 0:
        unpriced = [name for name, place in zip(names, places, strict=True) if place < 0]
        raise InputError(f"`costs` has no price for {listing(unpriced)}. It lists {listing(request.costs)}.")
    prices, budget = prices[places], request.budget
    if budget is None:
        counted = over_blocks(runner, partial(_count_hits, source.data), add_states, source.blocks)
        budget = float(prices[runner.result(counted)["hits"].argmax()])
    if budget < prices.min():
        raise InputError(
            f"A `budget` of {budget:g} a sample buys no answer: the cheapest member, "
            f"{names[prices.argmin()]!r}, costs {prices.min():g}."
        )
    confidences = source.setting.confidences or source.setting.scored
    return replace(
        source, setting=replace(source.setting, prices=prices, budget=budget, confidences=confidences)
    )


def describe_cascade(board: Scoreboard, fuser: CascadeFuser) -> dict[str, Any]:
    studies, metric = list(board.counts["studies"].values()), board.metric
    prices = np.asarray(fuser.setting.prices)
    total = reduce(add_states, studies)
    n_rows, (cost, interval) = total["paid"][0].sum(), _cost(board, studies, total, fuser.state["paid"])
    members = [
        {
            "member": name,
            "price": price,
            "cost": price * answered / n_rows,
            metric.key: value,
            "asked": asked / n_rows,
        }
        for name, price, answered, value, asked in zip(
            fuser.members.tolist(),
            prices,
            total["answered"],
            metric.value(total["alone"]),
            total["asked"],
            strict=True,
        )
    ]
    frontier = [
        {"budget": budget, "cost": paid / n_rows, metric.key: value}
        for budget, paid, value in zip(
            frontier_budgets(prices), total["frontier_paid"], metric.value(total["frontier"]), strict=True
        )
    ]
    best = max(members, key=lambda member: (metric.sign * member[metric.key], -member["cost"]))
    # One point of many may match by luck, so the next must too.
    enough = [metric.sign * (point[metric.key] - best[metric.key]) >= -1e-9 for point in frontier]
    matching = [point for at, point in enumerate(frontier) if all(enough[at : at + 2])]
    return {
        "budget": fuser.setting.budget,
        "cost": cost,
        "cost_interval": interval,
        "first": fuser.first,
        "members": members,
        "frontier": frontier,
        "best_member": best,
        "matching": min(matching, key=lambda point: point["cost"], default=None),
    }


def _cost(board: Scoreboard, studies: list[State], total: State, paid: Array) -> tuple[float, Interval]:
    """Return the saved cascade's cost in training, plus what held-out rows cost the splits beyond theirs.

    The splits' cascades are not the saved one, so the interval also spans its own figures from training.
    """
    held_out, trained = total["paid"][0] > 0, paid[:2].mean()
    counts, sums = total["paid"][:, held_out]
    sizes = np.minimum(counts, board.pool_sizes[held_out])  # A sample weighs 1.
    mean, cost = sums.sum() / counts.sum(), trained + (sums.sum() - total["foreseen"][0]) / counts.sum()
    ends = [cost, paid[0] - _ERRORS * paid[2], paid[1] + _ERRORS * paid[2]]
    if np.ptp(sums / counts) > 1e-9 * mean:
        ends += [
            mean * end for end in loss_interval(sums * sizes / counts / mean, sizes, more=cost / mean - 1)
        ]
    if board.design.n_periods and len(studies) > 1:
        beyond = [(own["paid"][1].sum() - own["foreseen"][0]) / own["paid"][0].sum() for own in studies]
        ends += next_period_interval(np.array(beyond), less=-trained)
    return max(float(cost), 0.0), (max(float(min(ends)), 0.0), float(max(ends)))


def _count_hits(data: Dataset, rows: slice) -> State:
    truth = data.read("truth", rows)[:, None]
    return {"hits": ((data.read("labels", rows) == truth) & (truth >= 0)).sum(0)}
