"""From any rule's scores to calibrated probabilities, and to the decisions that suit the user's metric."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from polyfuse.core.codes import MISSING, Array
from polyfuse.core.compiled import kernel
from polyfuse.core.member_outputs import Outputs
from polyfuse.core.members.family import Training
from polyfuse.core.metrics import metric_of
from polyfuse.core.reduction import State
from polyfuse.core.rules.log_linear import fit_log_linear
from polyfuse.core.rules.rule import LARGEST_MARGIN, Picks, Rule, decide_on

_AS_GIVEN = np.array([1.0, 0.0, 0.0])
_RIDGE, _LEAST_SLOPE = 0.02, 1e-6
_NO_LABELS = np.empty(0, np.int32)


class Rehearsal(NamedTuple):
    """A sample of the training rows, in which a rare class has as many as a common one."""

    outputs: Outputs
    training: Training
    weights: Array  # They undo the sampling.


@dataclass(frozen=True)
class Head:
    """A class's log odds are its offset + slopes @ (log of its share, its share, whether it leads)."""

    prior: Array  # The probabilities where there is no evidence.
    slopes: Array
    offsets: Array
    doubt: float = 0.0  # The probability that is spread evenly, since training saw only so much.
    utility: Array | None = None  # See `Metric.utility`. With none, the rule's own decisions stand.
    by_scores: bool = False  # As in format 1, margins are the rule's own.

    @classmethod
    def plain(cls, prior: Array, doubt: float, *, by_scores: bool = False) -> Self:
        """Return a head that takes the scores' shares for probabilities."""
        return cls(prior, _AS_GIVEN, np.zeros(len(prior)), doubt, None, by_scores)

    def decide(self, rule: Rule, state: State, outputs: Outputs) -> tuple[Picks, Array]:
        """Return the decisions, and probabilities[sample, class].

        A margin is the odds on the class that is named, which mean the same whatever the fit.
        """
        own = decide_on(scores := rule.scores(state, outputs), rule.margin_unit(state))
        labels = own.labels
        shares = self.probabilities(rule, scores, labels if self.utility is None else _NO_LABELS)
        if self.utility is not None:
            best = (shares * self.utility if self.utility.ndim == 1 else shares @ self.utility).argmax(1)
            labels = np.where(labels == MISSING, MISSING, best).astype(np.int32)
        return own if self.by_scores else Picks(labels, _odds(shares, labels), own.support), shares

    def threshold(self, positive: int | None) -> float | None:
        """Return the probability from which the positive class is named, if a utility sets it."""
        if self.utility is None or positive is None:
            return None
        worth = np.diag(self.utility) if self.utility.ndim == 1 else self.utility
        gain, loss = (
            worth[:, positive][[positive, 1 - positive]] - worth[:, 1 - positive][[positive, 1 - positive]]
        )
        return float(loss / (loss - gain)) if loss != gain else None

    def probabilities(self, rule: Rule, scores: Array, labels: Array = _NO_LABELS) -> Array:
        """Where `labels` name a class, no other gets more."""
        fitted = self.prior, self.slopes, np.exp(self.offsets), self.doubt
        return _probabilities(scores, labels, rule.floor, rule.pseudo_count, *fitted)


def fit_head(rule: Rule, state: State, rehearsal: Rehearsal, prior: Array, n_rows: int) -> Head:
    """Calibrate on training rows, each scored as if it had not trained."""
    head, goal = Head.plain(prior, 1 / (n_rows + 2) ** 1.5), rule.goal
    outputs, training, weights = rehearsal
    if rule.calibrated and goal.is_accuracy:
        return head
    # The partitions of a table must all get the same head, so theirs goes by the true classes.
    scores = (
        1.0 * (training.truth[:, None] == np.arange(len(prior)))
        if rule.divisible
        else rule.scores(state, outputs, training)
    )
    if not rule.calibrated and (known := np.flatnonzero(scores.any(1))).size:
        shares = scores[known] / scores[known].sum(1, keepdims=True)
        leads = [shares == shares.max(1, keepdims=True)] if rule.leads_by_a_hair else []
        evidence = np.stack([np.log(shares + rule.floor), shares, *leads], axis=2)
        evidence -= evidence[:, :1]  # It changes no probability, and float32 then keeps small differences.
        slopes, offsets = _rising_fit(evidence, training.truth[known], weights[known])
        head = replace(head, slopes=slopes, offsets=offsets)
    if goal.is_accuracy:
        return head
    return replace(head, utility=metric_of(goal).utility(head.probabilities(rule, scores), weights))


def _rising_fit(evidence: Array, truth: Array, weights: Array) -> tuple[Array, Array]:
    """A higher score must never mean a lower probability, so a source with a negative slope is dropped."""
    n_sources = evidence.shape[2]
    # Some rules' shares differ very little, so the penalty goes by each source's range.
    ridges = (
        _RIDGE * np.array([min(np.ptp(evidence[:, :, source]), 1) for source in range(n_sources)]) ** 2
        + 1e-12
    )
    slopes, used = np.zeros(n_sources), np.ones(n_sources, bool)
    while True:
        start = np.zeros(used.sum())
        slopes[used], offsets = fit_log_linear(
            evidence[:, :, used], truth, weights, np.diag(ridges[used]), start
        )
        if slopes.min() >= 0:
            return np.pad(np.maximum(slopes, _LEAST_SLOPE), (0, len(_AS_GIVEN) - n_sources)), offsets
        used[worst := slopes.argmin()], slopes[worst] = False, 0


@kernel
def _odds(shares: Array, labels: Array) -> Array:
    """In hundreds, so that the levels of margins run from 1 in 100 to 10,000 to 1."""
    margins = np.zeros(len(labels), np.float32)
    for sample, label in enumerate(labels):
        if label >= 0:
            share = shares[sample, label]
            margins[sample] = min(share / max(1 - share, 1e-30) / 100, LARGEST_MARGIN)
    return margins


@kernel
def _probabilities(
    scores: Array, labels: Array, floor: float, pseudo_count: float,
    prior: Array, slopes: Array, factors: Array, doubt: float,
) -> Array:  # fmt: skip
    shares, n_classes, as_given = np.empty_like(scores), scores.shape[1], slopes[1] == 0
    for sample in range(len(scores)):
        row, own, size, top, total = scores[sample], shares[sample], 0.0, 0.0, 0.0
        for label in range(n_classes):
            size, top = size + row[label], max(top, row[label])
        last, odds = -1.0, 0.0
        for label in range(n_classes):
            if size == 0 or as_given:
                odds = row[label] + prior[label] * (pseudo_count if size else 1.0)
            elif row[label] != last:  # Most of many classes have the same score.
                last = row[label]
                logs = np.log((last + floor * size) / (top + floor * size))
                odds = np.exp(slopes[0] * logs + slopes[1] * (last - top) / size - slopes[2] * (last < top))
            own[label] = odds * factors[label] if size else odds
            total += own[label]
        named = labels[sample] if len(labels) else MISSING
        best, most = 0, 0.0
        for label in range(n_classes):
            own[label] = own[label] * ((1 - doubt) / total) + doubt / n_classes
            best, most = (label, own[label]) if own[label] > most else (best, most)
        while named >= 0 and best != named:  # Level the two, with a trace more for the one that was named.
            middle = (own[best] + own[named]) / 2
            own[named], own[best] = middle * (1 + 1e-6), middle * (1 - 1e-6)
            best = named
            for label in range(n_classes):
                best = label if own[label] > own[best] else best
    return shares
