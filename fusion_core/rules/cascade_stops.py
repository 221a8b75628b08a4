"""The stops of a cascade: the sets of members that it may have asked, each with a stacker of its own."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import combinations
from typing import NamedTuple

import numpy as np

from polyfuse.core.codes import MISSING, REJECTED, Array
from polyfuse.core.rules.answer_regression import N_KNOTS, BinnedAnswers, fit_stacker, stacked

Members = tuple[int, ...]  # In rising order.

_FREE_ORDER = 4  # So many members may be asked in any order. The others stand in a line.
_GROWTH = 0.25  # Far down the line, a stop has so many more members than the one before.
_CHANCE_GAIN = 2.0  # In nats: what the best of many useless members seems to add.
_AMPLE_ROWS = 100  # For each member and class. With fewer, a stacker is too sure of its own training rows.
_INNER_FOLDS = 3


class Stakes(NamedTuple):
    """What a belief, which is probabilities[sample, class], loses under the user's metric."""

    metric: str
    regrets: Array  # [true class, decision]

    def decisions(self, beliefs: Array) -> Array:
        return np.asarray((beliefs @ self.regrets).argmin(1))

    def losses(self, beliefs: Array, chances: Array) -> Array:
        """Return each sample's expected loss, if its class is drawn by these chances."""
        if self.metric == "log-loss":
            return np.asarray(-np.einsum("sc,sc->s", chances, np.log(beliefs + 1e-9)))
        if self.metric == "brier":
            return np.asarray(np.einsum("sc,sc->s", beliefs, beliefs - 2 * chances) + 1)
        return np.asarray(np.einsum("sc,cs->s", chances, self.regrets[:, self.decisions(beliefs)]))


class Stops(NamedTuple):
    """The stops stand in the order of their size. The first has no member."""

    sets: Array  # [stop, member]
    evidence: Array  # Of the stackers, one after the other.
    priors: Array
    rejects: Array  # Which members did so in training. For the others, a rejection is a failure.

    def teams(self, keep: int | None) -> Array:
        """Return the sets of members, as [team, member], of which a cascade may use one."""
        sizes = self.sets.sum(1)
        everyone = self.sets.any(0, keepdims=True)
        return np.asarray(self.sets[sizes == sizes[-1]] if keep and keep < everyone.sum() else everyone)

    def heard(self, answers: BinnedAnswers) -> Array:
        """Tell which answers are there, and are no failures."""
        labels = answers.bins + MISSING
        return np.asarray((labels >= 0) | ((labels == REJECTED) & self.rejects))

    def standing_in(self, stop: int, heard: Array) -> Array:
        """Return the stop whose stacker decides each row: if there is one, that of who answered."""
        found, heard = np.full(len(heard), stop), heard & self.sets[stop]
        counts, sizes = heard.sum(1), self.sets.sum(1)
        for other in np.flatnonzero(np.isin(sizes, counts) & (sizes < sizes[stop])):
            rows = np.flatnonzero(counts == sizes[other])
            found[rows[(heard[rows] == self.sets[other]).all(1)]] = other
        return found

    def beliefs(self, stop: int, answers: BinnedAnswers) -> Array:
        deciding = self.standing_in(stop, self.heard(answers))
        beliefs, ends = np.empty((len(deciding), self.priors.shape[1])), np.cumsum(self.sets.sum(1))
        for own in np.unique(deciding):
            rows, members = deciding == own, np.flatnonzero(self.sets[own])
            evidence = self.evidence[ends[own] - len(members) : ends[own]]
            beliefs[rows] = stacked(answers.rows(rows).members(members), evidence, self.priors[own])
        return beliefs


@dataclass
class Stackers:
    """Fits a stacker for any set of members, once."""

    answers: BinnedAnswers
    truth: Array
    weights: Array
    folds: Array  # Rows with the same number stay together.
    n_classes: int
    _fitted: dict[Members, tuple[Array, Array]] = field(default_factory=dict)
    _unseen: dict[Members, Array] = field(default_factory=dict)

    def fitted(self, members: Members) -> tuple[Array, Array]:
        if members not in self._fitted:
            self._fitted[members] = fit_stacker(self._of(members), self.truth, self.weights, self.n_classes)
        return self._fitted[members]

    def beliefs(self, members: Members) -> Array:
        return stacked(self._of(members), *self.fitted(members))

    def overfits(self, members: Members) -> bool:
        is_short = len(self.truth) < _AMPLE_ROWS * len(members) * self.n_classes
        return is_short and bool(np.ptp(self.folds % _INNER_FOLDS))

    def unseen_beliefs(self, members: Members) -> Array:
        """Return beliefs like those on new rows: if it matters, from stackers that did not train on each."""
        if members not in self._unseen:
            answers, beliefs = self._of(members), self.beliefs(members)
            for fold in range(_INNER_FOLDS * self.overfits(members)):
                rest = self.folds % _INNER_FOLDS != fold
                fitted = fit_stacker(answers.rows(rest), self.truth[rest], self.weights[rest], self.n_classes)
                beliefs[~rest] = stacked(answers.rows(~rest), *fitted)
            self._unseen[members] = beliefs.astype(np.float32)
        return self._unseen[members]

    def stops(self, sets: Sequence[Members]) -> Stops:
        evidence, priors = zip(*map(self.fitted, sets), strict=True)
        n_knots, n_members = max(own.shape[2] for own in evidence), self.answers.bins.shape[1]
        return Stops(
            np.array([np.isin(np.arange(n_members), members) for members in sets]),
            np.concatenate([own.repeat(n_knots // own.shape[2], 2) for own in evidence]),
            np.array(priors),
            (self.answers.bins == REJECTED - MISSING).any(0),
        )

    def _of(self, members: Members) -> BinnedAnswers:
        return self.answers.members(np.array(members, np.intp))


def choose_stops(stackers: Stackers, prices: Array, budget: float, alone: Array, most: int) -> list[Members]:
    """Return the stops of `most` members at most. `alone` is each member's loss by itself.

    From every stop in the line a cascade can also turn to the best member, however dear that is.
    """
    best, affordable = int(alone.argmin()), int(np.where(prices <= budget, alone, np.inf).argmin())
    line = _line(stackers, prices, budget, most) if len(prices) > _FREE_ORDER else [tuple(range(len(prices)))]
    free = sorted(list(dict.fromkeys([best, affordable, *line[-1]]))[:_FREE_ORDER])
    sets = {some for size in range(_FREE_ORDER + 1) for some in combinations(free, size)}
    sets |= {tuple(sorted({*members, *more})) for members in line for more in ((), (best,))}
    return sorted((members for members in sets if len(members) <= most), key=lambda own: (len(own), own))


def _line(stackers: Stackers, prices: Array, budget: float, most: int) -> list[Members]:
    """Return ever longer beginnings of a line, whose next member is the one that adds most for its price.

    A price far below the budget makes no difference, or else a useless member would lead if it is free.
    """
    line: list[Members] = [()]
    left, burdens = np.ones(len(prices), bool), prices + (budget / 50 or 1)
    while left.any() and len(chosen := line[-1]) < max(most, _FREE_ORDER):
        gains = _gains(stackers, stackers.beliefs(tuple(sorted(chosen)))) - _CHANCE_GAIN
        merits = np.where(gains > 0, gains / burdens, gains * burdens)
        wanted = prices <= budget if not chosen else (gains > 0) | (len(chosen) < _FREE_ORDER)
        if not len(open_ := np.flatnonzero(left & wanted)):
            break
        count = max(min(int(_GROWTH * len(chosen)), most - len(chosen) - 1), 1)
        added = open_[np.argsort(-merits[open_], kind="stable")[:count]]
        left[added] = False
        line.append((*chosen, *added.tolist()))
    return line


def _gains(stackers: Stackers, beliefs: Array) -> Array:
    """Return about how much each member would lower the log loss: a Newton step, less each row's own part."""
    answers, weights = stackers.answers, stackers.weights[:, None]
    errors = weights * (np.eye(stackers.n_classes)[stackers.truth] - beliefs)
    terms, gains = np.hstack([errors, errors**2, weights * beliefs * (1 - beliefs)]), []
    for bins, places in zip(answers.bins.T, answers.places.T, strict=True):
        cells = 3 * bins + np.digitize(places, (N_KNOTS / 3, N_KNOTS / 2))
        sums = np.array([np.bincount(cells, column) for column in terms.T])
        pull, own, curvature = np.split(sums, 3)
        gains.append(((pull**2 - own) / (curvature + 2)).sum() * (1 - 1 / stackers.n_classes) / 2)
    return np.array(gains)
