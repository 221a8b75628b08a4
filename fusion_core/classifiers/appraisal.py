"""Judges a fuser's decisions on new data that has true labels."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from polyfuse.core.codes import MISSING, REJECTED, Array
from polyfuse.core.interfaces.dataset import Dataset
from polyfuse.core.interfaces.model import PROBABILITIES, Columns
from polyfuse.core.metrics import reported
from polyfuse.core.metrics.means import ACCEPTED, RIGHT, SCORED
from polyfuse.core.metrics.metric import Goal, Judged, Metric
from polyfuse.core.names import match_labels
from polyfuse.core.reduction import State


@dataclass
class ClassifierAppraisal:
    metrics: list[Metric]
    classes: Array
    expected: dict[str, Any]
    truth: Array  # As the fuser's codes. A class that it does not know is one past them.
    counts: State
    strange: Array  # Of samples of such classes: how many there were, and how many were accepted.
    needs_probabilities: bool = True

    @classmethod
    def of(cls, goal: Goal, classes: Array, expected: dict[str, Any], data: Dataset) -> "ClassifierAppraisal":
        codes, metrics = match_labels(data.read("class"), classes), reported(goal)
        truth = np.append(np.where(codes < 0, len(classes), codes), [MISSING, MISSING])[data.read("truth")]
        counts = {metric.tally: np.zeros((1, *metric.shape)) for metric in metrics}
        return cls(metrics, classes, expected, truth, counts, np.zeros(2))

    def add(self, rows: slice, decisions: Columns) -> None:
        truth, order = self.truth[rows], np.argsort(self.classes)
        guesses = order[np.searchsorted(self.classes[order], np.ma.getdata(decisions["best_guess"]))]
        labels, strange = np.where(decisions["rejected"], REJECTED, guesses), truth == len(self.classes)
        self.strange += strange.sum(), (strange & (labels >= 0)).sum()
        known = np.flatnonzero((truth >= 0) & ~strange)
        judged = Judged(labels[known], decisions[PROBABILITIES][known], truth[known], np.ones(len(known)))
        for tally, metric in {metric.tally: metric for metric in self.metrics}.items():
            metric.count(judged, np.zeros_like(known), self.counts[tally])

    def figures(self) -> dict[str, dict[str, Any]]:
        """Samples of an unknown class are errors in the accuracy, and are left out of the other metrics."""
        decided = self.counts["accuracy"][0].copy()
        decided[[SCORED, ACCEPTED]] += self.strange
        if not decided[SCORED]:
            return {}
        values = {metric.key: float(metric.value(self.counts[metric.tally][0])) for metric in self.metrics}
        values["accuracy"] = decided[RIGHT] / decided[SCORED]
        if 0 < decided[ACCEPTED] < decided[SCORED]:
            values |= {
                "coverage": decided[ACCEPTED] / decided[SCORED],
                "accepted_accuracy": decided[RIGHT] / decided[ACCEPTED],
            }
        if self.strange[0]:
            values["samples_of_unknown_classes"] = self.strange[0]
        return {
            name: {"value": value, **self.expected.get(name, {})}
            for name, value in values.items()
            if value == value
        }
