"""The figures cut another way: over time, along the rows' order, and by the values of a column."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from polyfuse.core.blockwise import over_blocks, sums_by
from polyfuse.core.checks.order import Order
from polyfuse.core.classifiers.counting import NOT_HELD_OUT
from polyfuse.core.classifiers.passes import Passes
from polyfuse.core.classifiers.periods import order_as_time
from polyfuse.core.classifiers.race import race
from polyfuse.core.classifiers.scoreboard import Scoreboard
from polyfuse.core.classifiers.setup import Setup
from polyfuse.core.codes import MISSING, Array
from polyfuse.core.interfaces.dataset import Dataset
from polyfuse.core.interfaces.progress import stage
from polyfuse.core.interfaces.workspace import Workspace
from polyfuse.core.metrics.means import Accuracy
from polyfuse.core.metrics.metric import ratio
from polyfuse.core.reduction import State, add_states
from polyfuse.core.verdict.comparison import rate_interval, worst_ratio
from polyfuse.core.verdict.recommendation import BASELINE, GUESS, Verdict

_FEWEST_ERRORS = 5  # Behind a rate that enters the worst ratio.


@stage("Following the members over time")
def over_time(workspace: Workspace, setup: Setup, board: Scoreboard, rule: str) -> dict[str, Any]:
    """Return each period's accuracies. A rule has none in the first ones, which only train."""
    source, n_periods, accuracy = setup.source, setup.design.n_periods, Accuracy(setup.source.goal)
    count = partial(_count_by_period, setup.labels, source.data, n_periods)
    counts = workspace.runner.result(over_blocks(workspace.runner, count, add_states, source.blocks))
    own = [tier[board.number(rule)]["accuracy"] for tier in board.counts["tiers"].values()]
    return {
        "samples": board.pool_sizes[:n_periods],
        "accuracy": accuracy.value(np.sum(own, axis=0))[:n_periods],
        "members": dict(zip(source.member_names, ratio(counts["right"], counts["answered"]).T, strict=True)),
    }


def along_order(workspace: Workspace, setup: Setup, verdict: Verdict, order: Order) -> dict[str, Any]:
    """Return what the recommended rule gives if the rows' order is taken for time."""
    scratch = workspace.scratch / "along-order"
    aside, rule = Workspace(workspace.runner, (scratch / "results").arrays, scratch), verdict.recommended
    candidates = [c for c in setup.candidates if c.view is None and c.name in (rule, BASELINE, GUESS)]
    forward = replace(setup, candidates=candidates).forward(aside, order_as_time(setup.source.data))
    board, _, _ = race(
        Passes(aside, forward.source, forward.design), candidates, [rule], setup.census, dropping=False
    )
    return {
        "p_value": order.p_value,
        "members": [setup.source.member_names[member] for member in order.members],
        "estimate": board.estimate(board.number(rule), verdict.luck),
        "interval": board.interval(board.number(rule), verdict.luck),
        "periods": over_time(aside, forward, board, rule),
    }


def by_column(board: Scoreboard, data: Dataset, followed: State) -> dict[str, Any]:
    """Return the recommended rule's held-out error rates for each value of the column, with one threshold."""
    truth, values, positive = data.read("truth"), data.read("by"), board.metric.goal.positive
    units = data.read("group") if "group" in data else np.arange(len(truth))
    kinds = {"error_rate": truth >= 0}
    if positive is not None:
        kinds |= {"false_positive_rate": truth == 1 - positive, "false_negative_rate": truth == positive}
    held_out = np.flatnonzero((followed["label"] != NOT_HELD_OUT) & (values >= 0))
    held_out = held_out[np.argsort(values[held_out], kind="stable")]
    groups, names = {}, data.read("by_name").tolist()
    for rows in np.split(held_out, np.flatnonzero(np.diff(values[held_out])) + 1) if len(held_out) else ():
        rates = {
            name: _rate(1 - followed["right"][rows[own[rows]]], units[rows[own[rows]]])
            for name, own in kinds.items()
        }
        groups[names[values[rows[0]]]] = {
            "samples": len(rows),
            "accuracy": 1 - rates["error_rate"]["rate"],
            **rates,
        }
    return {
        "name": data.manifest["by"],
        "groups": groups,
        "worst_ratio": {name: _worst(groups, name) for name in kinds},
    }


def _count_by_period(labels: Dataset, data: Dataset, n_periods: int, rows: slice) -> State:
    periods = data.read("period", rows)
    given, truth = labels.read("labels", rows)[periods >= 0], data.read("truth", rows)[periods >= 0]
    counted = {"right": given == truth[:, None], "answered": given != MISSING}
    return {name: sums_by(periods[periods >= 0], values, n_periods) for name, values in counted.items()}


def _rate(errors: Array, units: Array) -> dict[str, Any]:
    if not len(errors):
        return {"rate": np.nan, "errors": 0, "of": 0, "interval": None}
    numbers = np.unique(units, return_inverse=True)[1]
    wrong, sizes = np.bincount(numbers, errors.clip(0, 1)), np.bincount(numbers)
    return {
        "rate": wrong.sum() / len(errors),
        "errors": wrong.sum(),
        "of": len(errors),
        "interval": rate_interval(wrong, sizes),
    }


def _worst(groups: dict[Any, Any], kind: str) -> dict[str, Any] | None:
    rates = {
        name: group[kind]["rate"] for name, group in groups.items() if group[kind]["errors"] >= _FEWEST_ERRORS
    }
    return worst_ratio(rates)
