"""What is settled on a small sample of a split's training rows: heads, the best member, and recency."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from polyfuse.core.codes import MISSING, Array
from polyfuse.core.member_outputs import Outputs
from polyfuse.core.members.family import Training
from polyfuse.core.metrics import metric_of
from polyfuse.core.metrics.metric import Judged
from polyfuse.core.reduction import State
from polyfuse.core.rules.head import Head, Rehearsal, fit_head
from polyfuse.core.rules.rule import Need, Rule, Setting
from polyfuse.core.rules.votes import BestMember
from polyfuse.core.sampling import class_quota, scramble
from polyfuse.core.verdict.mixtures import best_mixture, member_essences

_MOST_ROWS, _FEWEST_ROWS = 4096, 128
_MOST_SHARES, _MOST_SCORES = 2**19, 2**21
_TRIED_MEMBERS = 3
_DECAYS = (1.0, 0.7, 0.4, 0.1)  # The weight of a period beside that of the next.
_CLEAR_GAIN = 5.0  # In nats.


def chances_by_class(sizes: Array, setting: Setting, need: Need) -> Array:
    """Return the chance that a row is rehearsed: all of a rare class are, and equally many of the others."""
    most = min(_MOST_ROWS, _MOST_SHARES // setting.n_classes)
    if need in ("scores", "probabilities"):
        most = min(most, _MOST_SCORES // (setting.n_classes * setting.n_members))
    return np.asarray(np.minimum(class_quota(sizes, max(most, _FEWEST_ROWS)) / np.maximum(sizes, 1), 1))


def is_rehearsed(training: Training, chances: Array) -> Array:
    return np.asarray(scramble(training.rows) * 2.0**-64 <= chances[training.truth])


def rehearsal_of(parts: Sequence[tuple[Outputs, Training]], chances: Array) -> Rehearsal:
    outputs, training = Outputs.stack([own for own, _ in parts]), Training.stack([own for _, own in parts])
    weights = training.weights / chances[training.truth]
    return Rehearsal(outputs, training, weights * training.weights.sum() / weights.sum())


class LateHead:
    """The head of a rule that was fitted on these rows. It is fitted on first use: `predict` needs none."""

    def __init__(self, rule: Rule, state: State, outputs: Outputs, training: Training) -> None:
        self._head: Head | Callable[[], Head] = partial(_head_of, rule, state, outputs, training)

    @property
    def fitted(self) -> Head:
        if callable(head := self._head):
            head = self._head = head()  # That lets go of the rows.
        return head

    def __getstate__(self) -> dict[str, Head]:
        """A pickle holds the head, and none of the rows."""
        return {"_head": self.fitted}


def _head_of(rule: Rule, state: State, outputs: Outputs, training: Training) -> Head:
    sizes = np.bincount(training.truth, minlength=rule.setting.n_classes)
    totals = np.bincount(training.truth, training.weights, len(sizes))
    chances = chances_by_class(sizes, rule.setting, rule.needs)
    rows = np.flatnonzero(is_rehearsed(training, chances))
    rehearsal = rehearsal_of([(outputs.rows(rows), training.take(rows))], chances)
    return fit_head(rule, state, rehearsal, totals / totals.sum(), round(totals.sum()))


def with_head(
    rule: Rule, state: State, rehearsal: Rehearsal, prior: Array, n_rows: int
) -> tuple[State, Head]:
    """Fit the head. Under another metric than accuracy, the best member is the one whose head does best."""
    if rule.goal.is_accuracy or not isinstance(rule, BestMember):
        return state, fit_head(rule, state, rehearsal, prior, n_rows)
    metric, (outputs, training, weights) = metric_of(rule.goal), rehearsal
    essences = member_essences(metric, outputs, training.truth, weights, rule.setting.probabilities)
    tried = []
    for member in np.argsort(-metric.judge(essences, training.truth, weights), kind="stable")[
        :_TRIED_MEMBERS
    ]:
        own = rule.led_by(state, member)
        head = fit_head(rule, own, rehearsal, prior, n_rows)
        decisions, probabilities = head.decide(rule, own, outputs)
        merit = metric.sign * metric.of(Judged(decisions.labels, probabilities, training.truth, weights))
        tried.append((np.nan_to_num(merit, nan=-np.inf), own, head))
    return max(tried, key=lambda trial: trial[0])[1:]


def order_for_goal(setting: Setting, rehearsal: Rehearsal, count: int) -> Array:
    """Return the first `count` members, each the one that adds most to the goal's metric."""
    metric, (outputs, training, weights) = metric_of(Rule(setting).goal), rehearsal
    essences = member_essences(metric, outputs, training.truth, weights, setting.probabilities)
    return np.array(best_mixture(metric, essences, training.truth, weights, count, repeat=False))


def recency(rehearsal: Rehearsal, periods: Array, n_periods: int) -> Array:
    """Return a weight for each training period. They fall with age only if that clearly predicts better.

    The test is how well the members' hit rates in each period follow from those of the periods before it.
    """
    labels, truth = rehearsal.outputs.labels, rehearsal.training.truth
    outcomes = np.stack([(labels != truth[:, None]) & (labels != MISSING), labels == truth[:, None]], axis=2)
    counts = np.tensordot(np.eye(n_periods)[periods].T, outcomes, 1)  # [period, member, wrong or right]
    ages = np.arange(n_periods)[:, None] - np.arange(n_periods) - 1
    gains = []
    for decay in _DECAYS:
        before = np.tensordot(np.tril(decay ** np.maximum(ages, 0), -1), counts, 1) + 0.5
        gains.append(
            (counts * np.log(before / before.sum(2, keepdims=True))).sum() - _CLEAR_GAIN * (decay < 1)
        )
    return np.asarray(_DECAYS[int(np.argmax(gains))] ** np.arange(n_periods)[::-1])
