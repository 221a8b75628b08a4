"""Rules that build on what the members' agreement shows, on samples with or without a true label."""

from typing import NamedTuple

import numpy as np

from polyfuse.core.codes import MISSING, Array, code_dtype
from polyfuse.core.compiled import kernel, reordering_kernel
from polyfuse.core.crowd.answers import Answers
from polyfuse.core.crowd.consensus import Consensus
from polyfuse.core.interfaces.runner import Runner
from polyfuse.core.member_outputs import Outputs
from polyfuse.core.members.family import Training
from polyfuse.core.reduction import State
from polyfuse.core.rules.additive import add_evidence
from polyfuse.core.rules.logistic import SampledRule
from polyfuse.core.rules.rule import exponentiate

_SPREADS = (0.15, 0.4, 1.0, 3.0)  # Standard deviations of the corrections' priors.
_SLOPE_SPREAD = 0.7
_SUREST = 4.0  # The anchor's mean lead, in nats. Members that repeat each other make it far too sure.
_FOLDS, _MOST_ROWS = 5, 4000
_STEPS, _MEMORY, _LEAST_GAIN = 60, 6, 1e-3
_LEAST_SHARE = 1e-30


class DawidSkene(SampledRule):
    """Weighs each answer by its member's confusion matrix, which is learnt from agreement alone."""

    name = "dawid-skene"
    wants = "a consensus"
    floor = 1e-100

    def values(self, outputs: Outputs) -> Array:
        if not self.setting.by_reliability:
            return outputs.labels
        return np.column_stack([outputs.labels, self._own_evidence(outputs)])

    def count(self, outputs: Outputs, training: Training) -> State:
        evidence, prior = self.setting.consensus or (np.empty(0), np.empty(0))
        return super().count(outputs, training) | {"evidence": evidence, "offsets": np.log(prior)}

    def merge(self, left: State, right: State) -> State:
        return left | super().merge(left, right)

    def finish(self, state: State) -> State:
        if len(state["offsets"]):
            return {"evidence": state["evidence"], "offsets": state["offsets"], "slope": np.ones(1)}
        # Nobody has looked at other samples, so the training rows are all that there is to learn from.
        shape = self.setting.n_members, self.setting.n_labels, self.setting.n_classes
        found = Consensus.learn(Runner(), lambda own: own, [[Answers.of(state["sample_values"])]], shape)
        return {"evidence": found.evidence(), "offsets": np.log(found.prior), "slope": np.ones(1)}

    def score(self, state: State, outputs: Outputs) -> Array:
        return exponentiate(self._logits(state, self.values(outputs)))

    def _logits(self, state: State, values: Array) -> Array:
        logits: Array = add_evidence(self._labels(values), state["evidence"]) + state["offsets"]
        if self.setting.by_reliability:
            logits += state["slope"] * values[:, self.setting.n_members :]
        return logits

    def _labels(self, values: Array) -> Array:
        return values[:, : self.setting.n_members].astype(code_dtype(self.setting.n_labels), order="C")

    def _own_evidence(self, outputs: Outputs) -> Array:
        """Each answer brings the posterior that it would give alone."""
        assert self.setting.consensus
        shares = np.maximum(outputs.known_scores, _LEAST_SHARE) / self.setting.consensus[1]
        return np.asarray(np.nansum(np.log(shares), axis=1))


class AnchoredStacking(DawidSkene):
    """Logistic regression that starts from Dawid-Skene, and leaves it as far as the true labels warrant."""

    name = "anchored-stacking"
    calibrated = True
    floor = 1e-4

    def finish(self, state: State) -> State:
        anchor, values = super().finish(state), state["sample_values"]
        logits = self._logits(anchor, values)
        logits -= logits.max(1, keepdims=True)
        calm = _SUREST / max(-np.sort(logits, axis=1)[:, -2].mean(), _SUREST)
        rows = _Rows(
            self._labels(values),
            calm * logits,
            state["sample_truth"].astype(np.intp),
            state["sample_weights"].astype(float),
        )
        by_turn = state["sample_priority"].argsort().argsort()
        folds = np.where(state["sample_folds"] < 0, by_turn, state["sample_folds"]) % _FOLDS
        slope, offsets, table = _averaged_fit(rows, folds, anchor["evidence"].shape)
        slope = calm * slope
        return {
            "evidence": slope * anchor["evidence"] + table,
            "offsets": slope * anchor["offsets"] + offsets,
            "slope": slope,
        }

    def _limit(self, values: Array) -> int:
        return min(super()._limit(values), _MOST_ROWS)


class _Rows(NamedTuple):
    labels: Array
    anchor: Array  # Dawid-Skene's log odds[sample, class].
    truth: Array
    weights: Array


def _averaged_fit(rows: _Rows, folds: Array, shape: tuple[int, ...]) -> tuple[Array, Array, Array]:
    """Average the fits under each spread, by the likelihood that cross-validation gives it.

    Return the anchor's slope, offsets[class] and corrections[member, code less MISSING, class].
    """
    n_members, n_bins, n_classes = shape
    start = np.zeros(1 + n_classes + n_members + n_members * n_bins * n_classes)
    start[0] = 1
    fits, costs = [], np.zeros(len(_SPREADS))
    for at, spread in enumerate(_SPREADS):
        fits.append(_fit(rows, n_bins, spread, start))
        for fold in np.unique(folds):
            others, own = (_Rows(*(part[(folds == fold) == side] for part in rows)) for side in (False, True))
            costs[at] += _cost(_fit(others, n_bins, spread, start), n_bins, *own)[0]
    # A row that was drawn twice is no second observation.
    chances = np.exp((costs.min() - costs) * rows.weights.sum() / (rows.weights @ rows.weights))
    slope, offsets, named, table = np.split(
        chances @ fits / chances.sum(), np.cumsum([1, n_classes, n_members])
    )
    return slope, offsets, table.reshape(shape) + named[:, None, None] * np.eye(n_bins, n_classes, MISSING)


def _fit(rows: _Rows, n_bins: int, spread: float, centre: Array) -> Array:
    ridges = np.full(len(centre), spread**-2)
    ridges[0] = _SLOPE_SPREAD**-2
    curvature = np.full(len(centre), rows.weights.sum() / 20)  # Roughly: it only scales the first steps.
    curvature[0] = rows.weights @ (rows.anchor**2).mean(1) / 20
    return _solve(centre, ridges, 1 / (curvature + ridges), n_bins, *rows)


@kernel
def _solve(
    centre: Array, ridges: Array, scales: Array, n_bins: int,
    labels: Array, anchor: Array, truth: Array, weights: Array,
) -> Array:  # fmt: skip
    """Limited-memory BFGS. A rule takes two dozen such fits, each quicker than SciPy's overhead."""
    size, point, trial, step = len(centre), centre.copy(), centre.copy(), np.empty(len(centre))
    moves, changes, along = np.zeros((_MEMORY, size)), np.zeros((_MEMORY, size)), np.zeros(_MEMORY)
    cost, gradient = _cost(point, n_bins, labels, anchor, truth, weights)
    inverses, stretch = np.zeros(_MEMORY), 1.0
    for done in range(_STEPS):
        for at in range(size):
            step[at] = -gradient[at]
        for back in range(1, _MEMORY + 1):
            past = (done - back) % _MEMORY
            along[past] = inverses[past] * _dot(moves[past], step)
            _add(step, -along[past], changes[past])
        for at in range(size):
            step[at] *= stretch * scales[at]
        for ahead in range(_MEMORY):
            past = (done + ahead) % _MEMORY
            _add(step, along[past] - inverses[past] * _dot(changes[past], step), moves[past])
        length, promised = 1.0, -_dot(gradient, step)
        if not promised > _LEAST_GAIN:
            break
        while True:
            for at in range(size):
                trial[at] = point[at] + length * step[at]
            new_cost, new_gradient = _cost(trial, n_bins, labels, anchor, truth, weights)
            for at in range(size):
                new_cost += ridges[at] * (trial[at] - centre[at]) ** 2 / 2
                new_gradient[at] += ridges[at] * (trial[at] - centre[at])
            if new_cost <= cost - 1e-4 * length * promised or length < 1e-9:
                break
            length /= 3
        past, squares = done % _MEMORY, 0.0
        for at in range(size):
            moves[past, at], changes[past, at] = trial[at] - point[at], new_gradient[at] - gradient[at]
            point[at], squares = trial[at], squares + scales[at] * changes[past, at] ** 2
        inverses[past], cost, gradient = 1 / _dot(moves[past], changes[past]), new_cost, new_gradient
        stretch = 1 / (inverses[past] * squares)
    return point


@reordering_kernel
def _dot(left: Array, right: Array) -> float:
    total = 0.0
    for at in range(len(left)):
        total += left[at] * right[at]
    return total


@kernel
def _add(total: Array, factor: float, values: Array) -> None:
    for at in range(len(total)):
        total[at] += factor * values[at]


@kernel
def _cost(
    parameters: Array, n_bins: int, labels: Array, anchor: Array, truth: Array, weights: Array
) -> tuple[float, Array]:
    """Return the log loss and its gradient.

    The parameters are the slope, the offsets, each member's weight for the class it names, and the table.
    """
    n_members, n_classes = labels.shape[1], anchor.shape[1]
    named, table = 1 + n_classes, 1 + n_classes + n_members
    cost, gradient, odds = 0.0, np.zeros(len(parameters)), np.empty(n_classes)
    for row in range(len(labels)):
        for label in range(n_classes):
            odds[label] = parameters[0] * anchor[row, label] + parameters[1 + label]
        for member in range(n_members):
            said = labels[row, member]
            if said != MISSING:
                first = table + (member * n_bins + said - MISSING) * n_classes
                for label in range(n_classes):
                    odds[label] += parameters[first + label] + parameters[named + member] * (label == said)
        top, total = -np.inf, 0.0
        for label in range(n_classes):
            top = max(top, odds[label])
        cost += weights[row] * (top - odds[truth[row]])
        for label in range(n_classes):
            odds[label] = np.exp(odds[label] - top)
            total += odds[label]
        cost += weights[row] * np.log(total)
        for label in range(n_classes):
            odds[label] = weights[row] * (odds[label] / total - (label == truth[row]))
            gradient[0] += odds[label] * anchor[row, label]
            gradient[1 + label] += odds[label]
        for member in range(n_members):
            said = labels[row, member]
            if said != MISSING:
                first = table + (member * n_bins + said - MISSING) * n_classes
                for label in range(n_classes):
                    gradient[first + label] += odds[label]
                    gradient[named + member] += odds[label] * (label == said)
    return cost, gradient
