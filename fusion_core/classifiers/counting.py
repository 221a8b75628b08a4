"""Counts held-out decisions for the metrics, while their probabilities still exist."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np

from polyfuse.core.classifiers.design import Design
from polyfuse.core.codes import MISSING, Array
from polyfuse.core.metrics.metric import Judged, Metric
from polyfuse.core.reduction import power_of_two_within

NOT_HELD_OUT = MISSING - 1
# "tiers"[tier][candidate][tally] has counts[pool]; "splits"[split][candidate] has those of the first metric.
Counts = dict[Any, Any]

_GOAL_VALUES, _OTHER_VALUES = 2**18, 2**14  # In the counts of one candidate and tally.
_FEWEST_POOLS = 16


@dataclass(frozen=True)
class Counter:
    metrics: Sequence[Metric]  # The first is the one that decides.
    design: Design
    n_pools: int

    @property
    def needs_probabilities(self) -> bool:
        return any(metric.needs_probabilities for metric in self.metrics)

    def pools_for(self, metric: Metric) -> int:
        """Large counts have fewer pools, each of which is several of the others."""
        deciding = metric.tally == self.metrics[0].tally
        room = power_of_two_within((_GOAL_VALUES if deciding else _OTHER_VALUES) / prod(metric.shape))
        return min(max(room, _FEWEST_POOLS if deciding or self.design.n_periods else 1), self.n_pools)

    def add(self, counts: Counts, number: int, split: int, judged: Judged, pools: Array) -> None:
        own = counts.setdefault("tiers", {}).setdefault(self.design.tier(split), {}).setdefault(number, {})
        for tally, metric in {metric.tally: metric for metric in self.metrics}.items():
            if tally not in own:
                own[tally] = np.zeros((self.pools_for(metric), *metric.shape))
            metric.count(judged, pools & (len(own[tally]) - 1), own[tally])
        alone = counts.setdefault("splits", {}).setdefault(split, {})
        alone = alone.setdefault(number, np.zeros((1, *self.metrics[0].shape)))
        self.metrics[0].count(judged, np.zeros_like(pools), alone)
