"""Rules that add up one row of log evidence[member, bin, class] per member: naive Bayes and stacking."""

from dataclasses import replace

import numpy as np

from polyfuse.core.codes import MISSING, Array
from polyfuse.core.compiled import kernel
from polyfuse.core.member_outputs import Outputs
from polyfuse.core.members.family import Training
from polyfuse.core.reduction import State
from polyfuse.core.rules.counter_table import as_keys, distinct_keys
from polyfuse.core.rules.logistic import SampledRule, fit_logistic
from polyfuse.core.rules.rule import PairwiseRule, exponentiate

_MISSING_BIN = 0  # A label's bin is its code less MISSING.


class _Additive(PairwiseRule):
    @property
    def _shape(self) -> tuple[int, int, int]:
        return self.setting.n_members, self.setting.n_labels - MISSING, self.setting.n_classes

    def score(self, state: State, outputs: Outputs) -> Array:
        return exponentiate(add_evidence(outputs.labels, state["evidence"]) + state["prior"])


class NaiveBayes(_Additive):
    """Multiplies the members' smoothed confusion rates, as if they erred independently."""

    name = "naive-bayes"
    floor = 1e-100

    def count(self, outputs: Outputs, training: Training) -> State:
        confusion = np.zeros(self._shape)
        _count_confusion(outputs.labels, training.truth, training.weights.astype(np.float64), confusion)
        return {"confusion": confusion}

    def finish(self, state: State) -> State:
        answers = state["confusion"].copy()
        answers[:, _MISSING_BIN] = 0
        # Each class gets one more sample, spread over the bins that the member uses at all.
        used = answers.sum(2, keepdims=True) > 0
        rates = (answers + 1 / np.maximum(used.sum(1, keepdims=True), 1)) / (
            answers.sum(1, keepdims=True) + 1
        )
        with np.errstate(divide="ignore"):
            prior = np.log(state["confusion"][0].sum(0))
        return {"evidence": np.log(rates) * used, "prior": prior, "sizes": answers.sum(1) + 1}

    def score_left_out(self, state: State, outputs: Outputs, training: Training) -> Array:
        if training.folds is not None:  # Copies leave together.
            numbers = _equal_rows(outputs.labels, training.truth, training.folds)[1]
            training = replace(training, weights=np.bincount(numbers, training.weights)[numbers])
        logs = add_evidence(outputs.labels, state["evidence"]) + state["prior"]
        own = (
            np.arange(self.setting.n_members),
            outputs.labels.astype(np.intp) - MISSING,
            training.truth[:, None],
        )
        sizes = state["sizes"][own[0], own[2]]
        weights = training.weights[:, None] * (outputs.labels != MISSING)
        counts = np.exp(state["evidence"][own]) * sizes
        change = np.log(np.maximum(1 - weights / counts, 1e-9) / np.maximum(1 - weights / sizes, 1e-9))
        logs[np.arange(len(logs)), training.truth] += change.sum(1)
        return exponentiate(logs)


class LabelStacking(SampledRule, _Additive):
    """Logistic regression on the members' labels."""

    name = "logistic-stacking"
    calibrated = True

    def values(self, outputs: Outputs) -> Array:
        return outputs.labels

    def finish(self, state: State) -> State:
        from scipy.sparse import csr_array

        n_members, n_bins, _ = self._shape
        # Few members repeat their answers over and over, and equal rows need the solver only once.
        distinct, numbers = _equal_rows(state["sample_values"], state["sample_truth"])
        labels, truth = distinct[:, :n_members], distinct[:, n_members]
        weights = np.bincount(numbers, state["sample_weights"])
        columns = (labels.astype(np.int32) - MISSING + np.arange(n_members, dtype=np.int32) * n_bins).ravel()
        starts = np.arange(0, columns.size + 1, n_members, dtype=np.int32)
        one_hot = csr_array((np.ones(columns.size), columns, starts), shape=(len(labels), n_members * n_bins))
        slopes, prior = fit_logistic(one_hot, truth, weights, self.setting.n_classes)
        evidence = slopes.reshape(self._shape)
        # A member that was never missing in training counts, when it is, as its average evidence.
        shares = (weights @ one_hot).reshape(n_members, n_bins) / weights.sum()
        always_there = shares[:, _MISSING_BIN] == 0
        evidence[always_there, _MISSING_BIN] = np.einsum("mb,mbc->mc", shares, evidence)[always_there]
        return {"evidence": evidence, "prior": prior}


def _equal_rows(*columns: Array) -> tuple[Array, Array]:
    rows = np.column_stack(columns)
    return distinct_keys(as_keys(rows, rows.dtype))


@kernel
def _count_confusion(labels: Array, truth: Array, weights: Array, confusion: Array) -> None:
    for sample in range(len(labels)):
        true_class, weight = np.uintp(truth[sample]), weights[sample]
        for member in range(labels.shape[1]):
            confusion[member, np.uintp(labels[sample, member] - MISSING), true_class] += weight


@kernel
def add_evidence(labels: Array, evidence: Array) -> Array:
    totals = np.zeros((len(labels), evidence.shape[2]))
    for sample in range(len(labels)):
        for member in range(labels.shape[1]):
            bin_ = np.uintp(labels[sample, member] - MISSING)
            if bin_ < evidence.shape[1]:  # A label that training never met says nothing.
                for label in range(evidence.shape[2]):
                    totals[sample, label] += evidence[member, bin_, label]
    return totals
