"""Rules over the members' probabilities. A missing probability is left out, never taken as zero."""

import numpy as np

from polyfuse.core.codes import Array
from polyfuse.core.member_outputs import Outputs
from polyfuse.core.members.family import Training
from polyfuse.core.metrics import metric_of
from polyfuse.core.reduction import State
from polyfuse.core.rules.log_linear import MOST_OFFSETS, fit_log_linear
from polyfuse.core.rules.logistic import SampledRule, fit_logistic
from polyfuse.core.rules.rule import Rule, exponentiate
from polyfuse.core.sampling import merge_samples, sample_of, sample_rows
from polyfuse.core.verdict.mixtures import best_mixture

_FLOOR = 1e-3  # Keeps one member's zero from vetoing a class.
_BRIER_STEPS, _GREEDY_STEPS, _GREEDY_VALUES = 100, 25, 2**21
_MOST_LOGS, _MOST_LOG_MEMBERS = 2**22, 1000
_PULL = 5.0
_TIE_BREAK = 1e-6


def _mean(values: Array, complete: bool) -> Array:
    """Average over the members that are there. A class that none of them scores gets 0."""
    if complete:
        return np.asarray(np.einsum("smc->sc", values, dtype=np.float64) / values.shape[1])
    there = ~np.isnan(values)
    return np.asarray(np.where(there, values, 0).sum(1, dtype=np.float64) / np.maximum(there.sum(1), 1))


def filled(outputs: Outputs) -> Array:
    """Return the probabilities with each missing one replaced by the other members' mean."""
    scores = outputs.known_scores
    if outputs.complete:
        return scores
    return np.where(np.isnan(scores), _mean(scores, False)[:, None].astype(scores.dtype), scores)


class Mean(Rule):
    """The mean probability."""

    name = "mean"
    needs = "probabilities"

    def score(self, state: State, outputs: Outputs) -> Array:
        return _mean(outputs.known_scores, outputs.complete)


class Product(Mean):
    """The geometric mean, with a floor so that no member has a veto."""

    name = "product"
    floor = 1e-12

    def score(self, state: State, outputs: Outputs) -> Array:
        lifted = np.log1p(outputs.known_scores / np.float32(_FLOOR))
        return exponentiate(_mean(lifted, outputs.complete))


class Median(Mean):
    """The median probability. The mean breaks ties."""

    name = "median"

    def score(self, state: State, outputs: Outputs) -> Array:
        ordered = outputs.known_scores.transpose(0, 2, 1).copy()
        ordered.sort()  # NaN goes last.
        there = np.count_nonzero(ordered == ordered, axis=2, keepdims=True)
        middle = np.take_along_axis(ordered, np.concatenate([(there - 1) // 2, there // 2], axis=2), axis=2)
        return np.asarray(np.nan_to_num(middle.mean(2)) + _TIE_BREAK * super().score(state, outputs))


class Max(Mean):
    """The highest probability. The mean breaks ties."""

    name = "max"
    leads_by_a_hair = True

    def score(self, state: State, outputs: Outputs) -> Array:
        highest = np.fmax.reduce(outputs.known_scores, axis=1, initial=0)
        return np.asarray(highest + _TIE_BREAK * super().score(state, outputs))


class GreedyWeights(Rule):
    """A weighted mean, built by adding again and again the member that helps most (Caruana 2004).

    For accuracy and the Brier score, that is the one that most lowers the Brier score.
    """

    name = "greedy-weights"
    needs = "probabilities"
    costly = True

    @property
    def _by_brier(self) -> bool:
        return self.goal.metric in ("accuracy", "brier")

    def state_bytes(self, n_rows: int) -> int:
        return 8 * self.setting.n_members**2 if self._by_brier else 12 * _GREEDY_VALUES

    def count(self, outputs: Outputs, training: Training) -> State:
        """A weighted mean's Brier score is a quadratic form in the products of the members' errors."""
        by_member = filled(outputs).transpose(1, 0, 2)
        if not self._by_brier:
            essences = metric_of(self.goal).essence(by_member, training.truth).transpose(1, 0, 2)
            return sample_rows(essences, training, self._limit(essences))
        errors = by_member.astype(np.float64, order="C")
        errors[:, np.arange(len(outputs)), training.truth] -= 1
        errors *= np.sqrt(training.weights, dtype=np.float64)[:, None]
        flat = errors.reshape(len(errors), -1)
        return {"products": flat @ flat.T}

    def merge(self, left: State, right: State) -> State:
        if self._by_brier:
            return super().merge(left, right)
        return merge_samples(left, right, self._limit(left["sample_values"]))

    def finish(self, state: State) -> State:
        picks = np.zeros(self.setting.n_members)
        if self._by_brier:
            for _ in range(_BRIER_STEPS):
                picks[np.argmin(2 * state["products"] @ picks + state["products"].diagonal())] += 1
        else:
            essences, truth, weights = sample_of(state)
            essences = np.ascontiguousarray(essences.transpose(1, 0, 2))
            np.add.at(picks, best_mixture(metric_of(self.goal), essences, truth, weights, _GREEDY_STEPS), 1)
        return {"weights": picks / picks.sum()}

    def _limit(self, essences: Array) -> int:
        return max(_GREEDY_VALUES // (essences.shape[1] * essences.shape[2]), 100)

    def score(self, state: State, outputs: Outputs) -> Array:
        scores = outputs.known_scores
        weights = (state["weights"] + _TIE_BREAK)[:, None]  # Unpicked members step in if no other is there.
        if outputs.complete:
            return np.asarray(np.einsum("smc,m->sc", scores, weights[:, 0]))
        present = np.maximum((~np.isnan(scores) * weights).sum(1), 1e-300)
        return np.asarray(np.nansum(scores * weights, axis=1) / present)


class ProbabilityStacking(SampledRule):
    """Logistic regression on the members' probabilities."""

    name = "probability-stacking"
    calibrated = True
    needs = "probabilities"

    def values(self, outputs: Outputs) -> Array:
        return filled(outputs).reshape(len(outputs), self.setting.n_members * self.setting.n_classes)

    def finish(self, state: State) -> State:
        values, truth, weights = sample_of(state)
        slopes, prior = fit_logistic(values, truth, weights, self.setting.n_classes)
        return {"slopes": slopes, "prior": prior}

    def score(self, state: State, outputs: Outputs) -> Array:
        return exponentiate(self.values(outputs) @ state["slopes"] + state["prior"])


class LogStacking(SampledRule):
    """A weighted sum of the log probabilities. With two classes, logistic regression on the log odds."""

    name = "log-stacking"
    needs = "probabilities"
    calibrated = True

    def obstacle(self) -> str | None:
        return (
            f"it takes at most {_MOST_LOG_MEMBERS:,} members"
            if self.setting.n_members > _MOST_LOG_MEMBERS
            else None
        )

    def state_bytes(self, n_rows: int) -> int:
        return 16 * min(_MOST_LOGS, n_rows * self.setting.n_members * self.setting.n_classes)

    def values(self, outputs: Outputs) -> Array:
        return np.log(filled(outputs) + np.float32(_FLOOR))

    def finish(self, state: State) -> State:
        logs, truth, weights = sample_of(state)
        n_members = self.setting.n_members
        # Members' probabilities are much alike, so their weights are drawn towards each other.
        penalty = (1 + _PULL * n_members) * np.eye(n_members) - _PULL
        start = np.full(n_members, 1 / n_members)
        slopes, prior = fit_log_linear(logs.transpose(0, 2, 1), truth, weights, penalty, start)
        return {"weights": slopes, "prior": np.where(np.isin(np.arange(len(prior)), truth), prior, -np.inf)}

    def score(self, state: State, outputs: Outputs) -> Array:
        return exponentiate(state["weights"].astype(np.float32) @ self.values(outputs) + state["prior"])

    def _limit(self, values: Array) -> int:
        n_members, n_classes = self.setting.n_members, self.setting.n_classes
        return max(_MOST_LOGS // (n_classes * (n_members + min(n_classes, MOST_OFFSETS))), 100)
