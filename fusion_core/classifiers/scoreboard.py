"""From tallies to each rule's figures, and to the recommendation."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from polyfuse.core.classifiers.contenders import Candidate
from polyfuse.core.classifiers.design import Census
from polyfuse.core.codes import Array
from polyfuse.core.errors import InputError
from polyfuse.core.reduction import State
from polyfuse.core.rules import RULES
from polyfuse.core.rules.bins import Bins
from polyfuse.core.verdict.comparison import Interval, compare, gain_interval, point_632_plus, rate_interval
from polyfuse.core.verdict.tally import POOLS, RATES

_SCORED, _RIGHT = RATES.index("scored"), RATES.index("right")


@dataclass(frozen=True)
class Verdict:
    recommended: int  # A candidate's number.
    best_fusion: int
    fuse: bool
    estimate: float
    interval: Interval
    gain: float  # Of the best fusion over the best member.
    gain_interval: Interval
    beats_guessing: bool  # The best fusion beats always naming the commonest class.
    tied: list[int]


@dataclass(frozen=True)
class Scoreboard:
    """The tallies of an evaluation. Candidate 0 is the best member."""

    candidates: Sequence[Candidate]
    tallies: dict[str, State]
    apparent: State
    census: Census
    bootstrap: bool

    def __post_init__(self) -> None:
        if not self.tallies["common"]["by_pool"][0, :, _SCORED].any():
            raise InputError("No split held a sample out. Use more samples, or more `replicates`.")

    def figures(self, number: int, kind: str = "all") -> dict[str, Any]:
        """Return a candidate's figures; with the kind "voted", those of its vote over replicates."""
        rates = dict(zip(RATES, self._rates(number, kind), strict=True))
        by_class, splits = self.tallies[kind]["by_class"][number], self.split_accuracies(number)
        by_class = by_class[by_class[:, _SCORED] > 0]
        found = {
            "accuracy": rates["right"],
            "interval": self._interval(number, kind),
            "coverage": rates["accepted"],
            "accepted_accuracy": rates["right"] / rates["accepted"] if rates["accepted"] else None,
            "balanced_accuracy": np.mean(by_class[:, _RIGHT] / by_class[:, _SCORED]),
            "empty_cells": rates["no_evidence"]
            if issubclass(RULES[self.candidates[number].name], Bins)
            else None,
        }
        if kind == "voted":
            return {**found, "apparent": None}
        scored = self.apparent["scored"][number, 0]
        apparent = self.apparent["right"][number, 0] / scored
        no_information = (
            self.apparent["named"][number] / scored @ self.census.class_sizes / self.census.class_sizes.sum()
        )
        return {
            **found,
            "spread": splits.std(ddof=1) if len(splits) > 1 else None,
            "splits": len(splits),
            "compared": self._rates(number, "common")[_RIGHT],
            "apparent": apparent,
            "632_plus": point_632_plus(rates["right"], apparent, no_information) if self.bootstrap else None,
            "replicate_vote": self._rates(number, "voted")[_RIGHT] if self.bootstrap else None,
        }

    def split_accuracies(self, number: int) -> Array:
        counts = self.tallies["all"]["by_split"][number]
        counts = counts[counts[:, _SCORED] > 0]
        return np.asarray(counts[:, _RIGHT] / counts[:, _SCORED])

    def recommend(self, eligible: Sequence[int], *, members_are_free: bool, seed: int) -> Verdict:
        """Choose among the eligible candidates, on the splits that they share.

        Fusing must beat the best member beyond noise. Members that polyfuse built itself cost nothing to
        keep, so for them a gain of any size will do.
        """
        fusions = [number for number in eligible if number] or [0]
        hits, sizes = self._shared_pools(fusions)
        choice = compare(hits[fusions].T, sizes, seed=seed)
        best = fusions[choice.best]
        optimism = hits[best].sum() / sizes.sum() - choice.estimate
        paired, paired_sizes = self._shared_pools([best])
        gain, interval = gain_interval(paired[best], paired[0], paired_sizes, less=optimism)
        beats_guessing = self._beats_guessing(best, optimism)
        fuse = beats_guessing and bool((gain if members_are_free else interval[0]) > 0)
        recommended = best if fuse or 0 not in eligible else 0
        if recommended == 0:  # If it is also the most accurate, it too owes something to the choice.
            leader = hits[0].sum() >= hits[best].sum()
            overall = compare(hits[[0, *fusions]].T, sizes, seed=seed)
            optimism = hits[0].sum() / sizes.sum() - overall.estimate if leader else 0.0
        # All of a rule's splits measure it better than the shared ones alone.
        estimate = max(self._rates(recommended, "all")[_RIGHT] - optimism, 0.0)
        bounds = self._interval(recommended, "all", less=optimism)
        tied = [fusions[place] for place in choice.tied]
        tied += [0] if interval[0] <= 0 <= interval[1] and 0 not in tied else []
        tied = [] if recommended == 0 and interval[1] < 0 else tied
        return Verdict(recommended, best, fuse, estimate, bounds, gain, interval, beats_guessing, tied)

    def _beats_guessing(self, number: int, optimism: float) -> bool:
        """Compare with always naming the commonest class, sample by sample if samples are independent."""
        scored, right = self.tallies["all"]["by_class"][number].T[[_SCORED, _RIGHT]]
        commonest = scored.argmax()
        if self.census.grouped:
            return bool(self._interval(number, "all", less=optimism)[0] > scored[commonest] / scored.sum())
        wins, losses = right.sum() - right[commonest], scored[commonest] - right[commonest]
        return bool(
            wins - losses - optimism * scored.sum() > 1.96 * np.sqrt(wins + losses)
        )  # McNemar's test.

    def _rates(self, number: int, kind: str) -> Array:
        totals = self.tallies[kind]["by_pool"][number].sum(0)
        return np.asarray(totals / totals[_SCORED])

    def _shared_pools(self, numbers: Sequence[int]) -> tuple[Array, Array]:
        costly = any(RULES[self.candidates[number].name].costly for number in numbers)
        return self._pools("common" if costly else "all")

    def _pools(self, kind: str, number: int = 0) -> tuple[Array, Array]:
        """Return every candidate's hits, and the sizes, in the pools where this candidate was scored."""
        counts = self.tallies[kind]["by_pool"]
        scored = counts[number, :, _SCORED] > 0
        return counts[:, scored, _RIGHT], counts[number, scored, _SCORED]

    def _interval(self, number: int, kind: str, less: float = 0.0) -> Interval:
        """A split trains on part of the data, which understates the saved fuser. The vote over splits has
        seen nearly all of it, so the interval reaches up towards that figure, by at most half its width."""
        ends = []
        for own in dict.fromkeys((kind, "voted")):
            hits, sizes = self._pools(own, number)
            share = sizes.sum() / self.census.class_sizes.sum()
            units = self.census.n_units * share if self.census.n_units > POOLS else None
            ends.append(rate_interval(hits[number], sizes, n_independent=units, less=less * (own == kind)))
        low, high = ends[0]
        return low, float(np.clip(ends[-1][1], high, high + (high - low) / 2))
