"""From the counts of held-out decisions to each candidate's figures."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial, reduce
from typing import Any

import numpy as np

from polyfuse.core.classifiers.census import Census
from polyfuse.core.classifiers.contenders import Candidate
from polyfuse.core.classifiers.counting import Counter, Counts
from polyfuse.core.classifiers.design import Design
from polyfuse.core.codes import Array
from polyfuse.core.metrics.confusion import NAMED, BalancedAccuracy
from polyfuse.core.metrics.means import ACCEPTED, NO_EVIDENCE, RIGHT, SCORED, Accuracy
from polyfuse.core.metrics.metric import Metric, ratio
from polyfuse.core.reduction import State
from polyfuse.core.rules import RULES
from polyfuse.core.rules.bins import Bins
from polyfuse.core.rules.cascade import Cascade
from polyfuse.core.verdict.comparison import Interval, next_period_interval, point_632_plus
from polyfuse.core.verdict.recommendation import Criterion

_UNSEEN = 0.25  # Of an interval's width: how much better than out of bag a fuser fitted on all rows may be.


@dataclass
class Scoreboard:
    candidates: Sequence[Candidate]
    counter: Counter
    census: Census
    pool_sizes: Array  # The samples in each pool.
    counts: Counts = field(default_factory=dict)
    votes: dict[int, State] = field(default_factory=dict)  # Counts of the majority over the splits.
    _merits: dict[Any, tuple[Array, Array]] = field(default_factory=dict)

    @property
    def metric(self) -> Metric:
        return self.counter.metrics[0]

    @property
    def design(self) -> Design:
        return self.counter.design

    @property
    def n_splits(self) -> int:
        return int(max(self.counts["splits"])) + 1

    def number(self, rule: str) -> int:
        return next(n for n, c in enumerate(self.candidates) if c.name == rule and c.view is None)

    def criterion(self, metric: Metric) -> Criterion:
        return Criterion(partial(self._paired, metric))

    def pooled(self, number: int, metric: Metric, tiers: Sequence[int] | None = None) -> tuple[Array, Array]:
        """Return counts[pool] and sizes[pool]. A sample weighs 1, however often it was held out."""
        own = [self.counts["tiers"][tier][number] for tier in tiers or self._tiers([number])]
        return self._weighed(
            {name: reduce(np.add, (o[name] for o in own)) for name in {"accuracy", metric.tally}}, metric
        )

    def value(self, number: int, metric: Metric, tiers: Sequence[int] | None = None) -> float:
        counts, sizes = self.pooled(number, metric, tiers)
        if not self.design.n_periods:
            return float(metric.value(counts.sum(0)))
        values = metric.value(counts)  # What counts is the figure within a period, and not across them.
        return float(ratio(np.nansum(values * sizes), (values == values) @ sizes))

    def by_split(self, number: int) -> Array:
        """Return the metric on each split that the candidate ran on."""
        splits = [own for _, own in sorted(self.counts["splits"].items()) if number in own]
        values = self.metric.value(np.concatenate([own[number] for own in splits]))
        return np.asarray(values[~np.isnan(values)])

    def estimate(self, number: int, luck: float) -> float:
        return max(self.value(number, self.metric) - self.metric.sign * self.metric.scale * luck, 0.0)

    def interval(self, number: int, luck: float = 0.0) -> Interval:
        """A split trains on part of the data, which understates the saved fuser, so one end is stretched.

        For accuracy it reaches towards that of the vote over splits, which has seen nearly all of the data.
        """
        metric = self.metric
        low, high = self._interval(metric, self.pooled(number, metric), luck)
        if self.design.n_periods:
            ends = next_period_interval(self.by_split(number), less=metric.sign * metric.scale * luck)
            return max(min(low, ends[0]), 0.0), min(max(high, ends[1]), 1.0 if metric.sign > 0 else np.inf)
        # With more samples, a cascade also aims closer to its budget, so even folds understate it.
        is_cascade = self.candidates[number].name == Cascade.name
        if metric.goal.is_accuracy and not is_cascade:
            voted = (
                self._interval(metric, self._weighed(self.votes[number], metric))[1] if self.votes else high
            )
            return low, float(np.clip(voted, high, high + (high - low) / 2))
        reach = _UNSEEN * (high - low) * (self.design.protocol == "oob" or is_cascade)
        return (low, min(high + reach, 1.0)) if metric.sign > 0 else (max(low - reach, 0.0), high)

    def figures(self, number: int, apparent: State | None, compared_with: Sequence[int]) -> dict[str, Any]:
        accuracy, splits = Accuracy(self.metric.goal), self.by_split(number)
        found = {metric.key: self.value(number, metric) for metric in self.counter.metrics} | {
            "interval": self.interval(number),
            **self._shares(number, self.pooled(number, accuracy)[0].sum(0)),
            "spread": splits.std(ddof=1) if len(splits) > 1 else None,
            "splits": sum(number in own for own in self.counts["splits"].values()),
            "compared": self.value(number, self.metric, self._tiers([number, *compared_with])),
            **dict.fromkeys(("apparent", "632_plus", "replicate_vote")),
        }
        if apparent:
            found["apparent"] = trained = float(accuracy.value(apparent["accuracy"]))
        if apparent and self.design.protocol == "oob":
            named = apparent["classes"][NAMED] / apparent["accuracy"][SCORED]
            by_chance = named @ self.census.class_sizes / self.census.n_rows
            found["632_plus"] = point_632_plus(self.value(number, accuracy), trained, by_chance)
        if self.design.protocol == "oob":
            found["replicate_vote"] = accuracy.value(self.votes[number]["accuracy"].sum(0))
        return found

    def vote_figures(self, number: int) -> dict[str, Any]:
        """Return the figures of a candidate's majority over the replicates."""
        goal, votes = self.metric.goal, self.votes[number]
        metrics = Accuracy(goal), BalancedAccuracy(goal)
        return {
            **{metric.key: metric.value(votes[metric.tally].sum(0)) for metric in metrics},
            "interval": self._interval(metrics[0], self._weighed(votes, metrics[0]))
            if goal.is_accuracy
            else None,
            **self._shares(number, votes["accuracy"].sum(0)),
            "apparent": None,
        }

    def _shares(self, number: int, counts: Array) -> dict[str, Any]:
        tabular = issubclass(RULES[self.candidates[number].name], Bins)
        return {
            "coverage": counts[ACCEPTED] / counts[SCORED],
            "accepted_accuracy": counts[RIGHT] / counts[ACCEPTED] if counts[ACCEPTED] else None,
            "empty_cells": counts[NO_EVIDENCE] / counts[SCORED] if tabular else None,
        }

    def _tiers(self, numbers: Sequence[int]) -> list[int]:
        return [tier for tier, own in sorted(self.counts["tiers"].items()) if all(n in own for n in numbers)]

    def _weighed(self, tallies: State, metric: Metric) -> tuple[Array, Array]:
        counts = tallies[metric.tally]
        decided, sizes = (
            own.reshape(-1, len(counts)).sum(0) for own in (tallies["accuracy"][:, SCORED], self.pool_sizes)
        )
        scored, sizes = decided > 0, np.minimum(decided, sizes)
        return (counts[scored].T * (sizes[scored] / decided[scored])).T, sizes[scored]

    def _interval(self, metric: Metric, pooled: tuple[Array, Array], luck: float = 0.0) -> Interval:
        counts, sizes = pooled
        n_units = self.census.n_units * sizes.sum() / self.census.n_rows
        return metric.interval(self._merits_of(metric, counts, sizes), sizes, max(n_units, len(sizes)), luck)

    def _merits_of(self, metric: Metric, counts: Array, sizes: Array) -> Array:
        if not self.design.n_periods:
            return np.nan_to_num(metric.merits(counts, sizes))
        values = np.nan_to_num(metric.value(counts), nan=float(np.nan_to_num(metric.value(counts.sum(0)))))
        return np.asarray(values * sizes * metric.sign / metric.scale)

    def _paired(self, metric: Metric, rules: Sequence[str]) -> tuple[Array, Array]:
        numbers = list(map(self.number, rules))
        tiers = tuple(self._tiers(numbers))
        for key in ((number, metric.name, tiers) for number in numbers):
            if key not in self._merits:
                counts, sizes = self.pooled(key[0], metric, tiers)
                self._merits[key] = self._merits_of(metric, counts, sizes), sizes
        found = [self._merits[number, metric.name, tiers] for number in numbers]
        return np.column_stack([merits for merits, _ in found]), found[0][1]
