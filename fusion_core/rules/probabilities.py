"""Rules over the members' probabilities. A missing probability is left out, never taken as zero."""

import numpy as np

from polyfuse.core.codes import Array
from polyfuse.core.members.family import Training
from polyfuse.core.outputs import Outputs
from polyfuse.core.reduction import State
from polyfuse.core.rules.logistic import SampledRule, fit_logistic
from polyfuse.core.rules.rule import Rule, exponentiate

_FLOOR = 1e-3  # Keeps one member's zero from vetoing a class.
_GREEDY_STEPS = 100
_TIE_BREAK = 1e-6


def _mean(values: Array, complete: bool) -> Array:
    """Average over the members that are there. A class that none of them scores gets 0."""
    if complete:
        return np.asarray(np.einsum("smc->sc", values, dtype=np.float64) / values.shape[1])
    there = ~np.isnan(values)
    return np.asarray(np.where(there, values, 0).sum(1, dtype=np.float64) / np.maximum(there.sum(1), 1))


def _filled(outputs: Outputs) -> Array:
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

    def score(self, state: State, outputs: Outputs) -> Array:
        highest = np.fmax.reduce(outputs.known_scores, axis=1, initial=0)
        return np.asarray(highest + _TIE_BREAK * super().score(state, outputs))


class GreedyWeights(Rule):
    """A weighted mean, built by adding the member that most lowers the Brier score (Caruana 2004)."""

    name = "greedy-weights"
    needs = "probabilities"
    costly = True

    def state_bytes(self, n_rows: int) -> int:
        return 8 * self.setting.n_members**2

    def count(self, outputs: Outputs, training: Training) -> State:
        """A weighted mean's Brier score is a quadratic form in these products of the members' errors."""
        errors = _filled(outputs).transpose(1, 0, 2).astype(np.float64, order="C")
        errors[:, np.arange(len(outputs)), training.truth] -= 1
        errors *= np.sqrt(training.weights, dtype=np.float64)[:, None]
        flat = errors.reshape(len(errors), -1)
        return {"products": flat @ flat.T}

    def finish(self, state: State) -> State:
        products = state["products"]
        picks = np.zeros(len(products))
        for _ in range(_GREEDY_STEPS):
            picks[np.argmin(2 * products @ picks + products.diagonal())] += 1
        return {"weights": picks / _GREEDY_STEPS}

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
    needs = "probabilities"

    def values(self, outputs: Outputs) -> Array:
        return _filled(outputs).reshape(len(outputs), self.setting.n_members * self.setting.n_classes)

    def finish(self, state: State) -> State:
        values, truth, weights = (state[f"sample_{name}"] for name in ("values", "truth", "weights"))
        slopes, prior = fit_logistic(values, truth, weights, self.setting.n_classes)
        return {"slopes": slopes, "prior": prior}

    def score(self, state: State, outputs: Outputs) -> Array:
        return exponentiate(self.values(outputs) @ state["slopes"] + state["prior"])
