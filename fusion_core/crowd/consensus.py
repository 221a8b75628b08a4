"""Dawid and Skene's model (1979): each member's confusion matrix, learnt from agreement with no truth."""

from collections.abc import Callable, Sequence, Sized
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np

from polyfuse.core.codes import MISSING, Array
from polyfuse.core.compiled import kernel
from polyfuse.core.crowd.answers import Answers
from polyfuse.core.interfaces.runner import Runner
from polyfuse.core.reduction import State, add_states

MOST_RATES = 2**23  # With more, a member gets one accuracy in place of a confusion matrix.
_ROUNDS, _SETTLED = 100, 1e-5  # The change in log likelihood, in nats an answer.
_DOUBT = 4  # A member's accuracy starts with so many answers of the average member.
_SEASONED = 100  # Answers of a member.
_FEW_CLASSES = 8
_TINY, _HUGE = 1e-100, 1e100
_NO_TABLE, _NO_SHARES = np.empty((0, 0, 0)), np.empty((0, 0))

Shape = tuple[int, int, int]  # Members, labels and classes.


@dataclass(frozen=True)
class Consensus:
    """Its arrays by member have one more at the end: the average member, who stands for any stranger."""

    prior: Array
    # The chance of each answer: [member, label, class], where the last label is a rejection.
    # Or [member]: by how much an answer multiplies the odds of the class that it names.
    rates: Array
    reliability: Array  # The share of each member's answers that the model takes to be right.
    rounds: int = 0
    fit: float = -np.inf  # The mean log likelihood of an answer, before the last round.

    @classmethod
    def learn(
        cls,
        runner: Runner,
        read: Callable[[Any], Answers],
        parts: Sequence[Sequence[Any]],
        shape: Shape,
        rounds: int = _ROUNDS,
        settled: float = _SETTLED,
    ) -> Self:
        """Start from the vote's shares, and repeat expectation and maximisation. A round is a reduction."""
        model, fit, count = None, -np.inf, partial(_expect, read, shape)
        for done in range(rounds + 1):
            model = runner.submit(cls._maximise, runner.reduce(count, add_states, parts, model), done)
            earlier, fit = fit, runner.run(getattr, model, "fit")
            if abs(fit - earlier) < settled:
                break
        found: Self = runner.result(model)
        return found

    @classmethod
    def _maximise(cls, expected: State, done: int) -> Self:
        counts, sizes = expected["counts"], expected["sizes"]
        n_classes, whole = len(sizes), counts.ndim == 3
        answers = counts.reshape(len(counts), -1).sum(1)
        right = np.einsum("mcc->m", counts[:, :n_classes]) if whole else counts[:, 1]
        # A member's few answers bear themselves out, so a crowd of such members is held closer to its mean.
        doubt = max(_SEASONED * answers.sum() / max(answers @ answers, 1), 1)
        usual = (right.sum() + 0.5) / (answers.sum() + 1)
        reliability = (right + _DOUBT * doubt * usual) / (answers + _DOUBT * doubt)
        odds = reliability / (1 - reliability)
        rates = _matrices(counts, odds / odds[-1], doubt) if whole else odds * (n_classes - 1)
        fit = float(expected["fit"] / max(answers.sum(), 1)) if done else -np.inf
        return cls((sizes + 0.5) / (sizes + 0.5).sum(), rates, reliability, done, fit)

    def probabilities(self, answers: Answers) -> Array:
        """Return the posterior[sample, class]."""
        shares = np.empty((answers.n_rows, len(self.prior)))
        _infer(_classes(len(self.prior)), *answers, _as_table(self.rates), self.prior, shares, _NO_TABLE)
        return shares

    def evidence(self) -> Array:
        """Return log rates[member, code less MISSING, class]. A missing answer says nothing."""
        return np.pad(np.roll(np.log(self.rates[:-1]), 1, axis=1), ((0, 0), (-MISSING - 1, 0), (0, 0)))


def has_matrices(shape: Shape) -> bool:
    return (shape[0] + 1) * (shape[1] + 1) * shape[2] <= MOST_RATES


def count_votes(answers: Answers, n_classes: int, weights: Array | None = None) -> Array:
    """Return votes[sample, class], with a weight for each member."""
    named = (answers.labels >= 0) & (answers.labels < n_classes)
    cells = (answers.samples * n_classes + answers.labels)[named]
    worth = None if weights is None else weights[answers.members[named]]
    return np.bincount(cells, worth, answers.n_rows * n_classes).reshape(-1, n_classes).astype(float)


def _matrices(counts: Array, skill: Array, doubt: float) -> Array:
    """Draw each member's matrix towards the pooled one, with its odds of being right times the `skill`."""
    pooled, n_classes = counts.sum(0) + 1 / counts.shape[1], counts.shape[2]
    rates = pooled * np.where(np.eye(*pooled.shape), skill[:, None, None], 1)
    rates *= doubt * (n_classes - 1) ** 2 / np.einsum("mlc->mc", rates)[:, None]
    rates += counts
    rates /= np.einsum("mlc->mc", rates)[:, None]
    return np.asarray(rates)


def _classes(n_classes: int) -> Sized:
    """A tuple's length is known when a kernel is compiled, so its loops over few classes are unrolled."""
    return (0,) * n_classes if n_classes <= _FEW_CLASSES else np.empty(n_classes)


def _as_table(rates: Array) -> Array:
    return rates if rates.ndim == 3 else rates[:, None, None]


def _expect(read: Callable[[Any], Answers], shape: Shape, model: Consensus | None, block: Any) -> State:
    """Count each answer under every class, by that class's probability. Without a model, by its votes."""
    answers, (n_members, n_labels, n_classes), whole = read(block), shape, has_matrices(shape)
    counts = np.zeros((n_members + 1, n_labels + 1, n_classes) if whole else (n_members + 1, 1, 2))
    rates, prior = (_as_table(model.rates), model.prior) if model else (_NO_TABLE, np.full(n_classes, _TINY))
    fit, sizes = _infer(_classes(n_classes), *answers, rates, prior, _NO_SHARES, counts)
    if model and not whole:  # The odds leave out each answer's chance of being one of the wrong ones.
        fit += counts.sum((1, 2)) @ np.log((1 - model.reliability) / (n_classes - 1))
    return {"counts": counts if whole else counts[:, 0], "sizes": sizes, "fit": np.array(fit)}


@kernel
def _infer(
    classes: Sized, starts: Array, members: Array, labels: Array,
    rates: Array, prior: Array, shares: Array, counts: Array,
) -> tuple[float, Array]:  # fmt: skip
    """Fill in any shares and add to any counts. Return the log likelihood, and the classes' sizes."""
    n_classes, fit, scale = len(classes), 0.0, 1.0
    odds, sizes = np.empty(n_classes), np.zeros(n_classes)
    for sample in range(len(starts) - 1):
        first, stop = np.uintp(starts[sample]), np.uintp(starts[sample + 1])
        for label in range(n_classes):
            odds[label] = prior[label]
        for at in range(first, stop):
            member, said, total = np.uintp(members[at]), labels[at], 1.0
            if rates.shape[1] > 1:
                total, row = 0.0, np.uintp(said if said >= 0 else rates.shape[1] - 1)
                for label in range(n_classes):
                    odds[label] *= rates[member, row, label]
                    total += odds[label]
            elif 0 <= said < n_classes:
                odds[said] = odds[said] * rates[member, 0, 0] if len(rates) else odds[said] + 1
                total = max(odds[said], 1.0)
            if not _TINY < total < _HUGE:  # Products spare a logarithm an answer, but must stay in range.
                fit += np.log(total)
                for label in range(n_classes):
                    odds[label] = odds[label] / total + _TINY**2
        total = 0.0
        for label in range(n_classes):
            total += odds[label]
        for label in range(n_classes):
            odds[label] *= 1 / total
            sizes[label] += odds[label] * (stop > first)
        for label in range(shares.shape[1]):
            shares[sample, label] = odds[label]
        scale *= total
        if not _TINY < scale < _HUGE:
            fit, scale = fit + np.log(scale), 1.0
        for at in range(first, stop if len(counts) else first):
            member, said = np.uintp(members[at]), labels[at]
            if counts.shape[1] > 1:
                row = np.uintp(said if said >= 0 else counts.shape[1] - 1)
                for label in range(n_classes):
                    counts[member, row, label] += odds[label]
            elif 0 <= said < n_classes:
                counts[member, 0, 0] += 1 - odds[said]
                counts[member, 0, 1] += odds[said]
    return float(fit + np.log(scale)), sizes
