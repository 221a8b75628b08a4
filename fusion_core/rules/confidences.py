"""Rules for members that give a label and a confidence, each on a scale of its own."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from polyfuse.core.codes import MISSING, Array
from polyfuse.core.member_outputs import Outputs
from polyfuse.core.members.family import Training
from polyfuse.core.reduction import State
from polyfuse.core.rules.answer_regression import N_KNOTS, BinnedAnswers, fit_scales, fit_stacker, stacked
from polyfuse.core.rules.bins import SmoothedRankBins
from polyfuse.core.rules.logistic import SampledRule
from polyfuse.core.sampling import scramble

_RARE = 0.01
_EDGES = (1.0, 2.0, 3.0, 4.0)  # Of a table's bins, in knots.


class AnswerRule(SampledRule):
    """A rule that keeps a sample of labels and confidences, and learns the members' scales from it."""

    wants = "confidences"

    def obstacle(self) -> str | None:
        if self.wants == "confidences" and not self.setting.confidences:
            return "it needs confidences, and the members give none"
        return super().obstacle()

    def values(self, outputs: Outputs) -> Array:
        return np.hstack([outputs.labels, outputs.known_confidences], dtype=np.float32)

    def sampled(self, state: State) -> tuple[Outputs, State]:
        """Return the sample; and the members' `scales`, and which all but always said how `sure` they are."""
        labels, confidences = np.hsplit(state["sample_values"], 2)
        # Beside "no idea", a confidence is mostly a constant, which would use up the scale.
        named = (labels >= 0) & (labels < self.setting.n_classes)
        habits = {
            "scales": fit_scales(np.where(named, confidences, np.nan)),
            "sure": (named & np.isnan(confidences)).sum(0) < _RARE * named.sum(0),
        }
        return Outputs(labels.astype(np.int32), confidences=confidences), habits

    def _n_parameters(self) -> int:
        return super()._n_parameters() * (N_KNOTS + 1)


class ConfidenceStacking(AnswerRule):
    """Logistic regression on the labels, in which each label's weight is a curve over its confidence."""

    name = "confidence-stacking"
    calibrated = True

    def finish(self, state: State) -> State:
        outputs, habits = self.sampled(state)
        answers = BinnedAnswers.of(outputs, habits["scales"], self.setting.n_labels)
        known = state["sample_truth"], state["sample_weights"]
        evidence, prior = fit_stacker(answers, *known, self.setting.n_classes)
        return habits | {"evidence": evidence, "prior": prior}

    def score(self, state: State, outputs: Outputs) -> Array:
        answers = BinnedAnswers.of(outputs, state["scales"], self.setting.n_labels)
        return stacked(answers, state["evidence"], state["prior"])


class ConfidenceBins(AnswerRule):
    """The smoothed table over labels and binned confidences. Another bin is half as far as another label."""

    name = "confidence-bins"
    tabular = True
    floor = SmoothedRankBins.floor

    def finish(self, state: State) -> State:
        outputs, habits = self.sampled(state)
        folds, rows = state["sample_folds"], state["sample_priority"]
        training = Training(
            state["sample_truth"], state["sample_weights"], rows, None if (folds < 0).all() else folds
        )
        table = self._table.fit(self._binned(outputs, habits["scales"]), training)
        return table | habits | {"last_priority": rows.max(keepdims=True)}

    def score(self, state: State, outputs: Outputs) -> Array:
        return self._table.score(state, self._binned(outputs, state["scales"]))

    def score_left_out(self, state: State, outputs: Outputs, training: Training) -> Array:
        counted = training.weights * (scramble(training.rows) <= state["last_priority"])
        binned = self._binned(outputs, state["scales"])
        return self._table.score_left_out(state, binned, replace(training, weights=counted))

    def margin_unit(self, state: State) -> float:
        return self._table.margin_unit(state)

    @cached_property
    def _table(self) -> SmoothedRankBins:
        n_labels = self.setting.n_labels * (len(_EDGES) + 1)
        return SmoothedRankBins(replace(self.setting, n_labels=n_labels, rank_edges=(1, 2)))

    def _binned(self, outputs: Outputs, scales: Array) -> Outputs:
        """Give each member two places: its label, and its label with its bin. That one may be missing."""
        labels, places = outputs.labels.astype(np.int32), BinnedAnswers.of(outputs, scales, 0).places
        cells = labels * (len(_EDGES) + 1) + np.digitize(places, _EDGES)
        cells = np.where((labels >= 0) & (places < N_KNOTS), cells, MISSING)
        return Outputs(labels, np.stack([labels, cells], axis=2))
