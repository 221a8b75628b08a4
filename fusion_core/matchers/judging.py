"""A fitted fuser against the truth: its figures on labelled data, and its worst mistakes."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from polyfuse.core.applying import joined
from polyfuse.core.codes import MISSING, Array
from polyfuse.core.interfaces.dataset import Dataset
from polyfuse.core.interfaces.model import MOST_MISTAKES, Columns, Reader
from polyfuse.core.interfaces.runner import Runner
from polyfuse.core.matchers.breakdown import count_by_group, count_errors, describe_errors, describe_groups
from polyfuse.core.matchers.comparisons import compare_all
from polyfuse.core.matchers.intervals import subject_weights
from polyfuse.core.matchers.losses import RAW, losses_of
from polyfuse.core.matchers.matcher_fuser import MatcherFuser, names_at
from polyfuse.core.matchers.matcher_rules import MATCHER_RULES
from polyfuse.core.matchers.panel import TRIAL_LABELS, Panel, Population
from polyfuse.core.matchers.performance import Estimates, estimates_of, verified

_SHOWN = ("id", "truth", "label", "confidence", "reason", "probe", "reference", "score")


@dataclass
class MatcherAppraisal:
    fuser: MatcherFuser
    data: Dataset
    needs_probabilities: bool = False
    _right: int = 0
    _judged: int = 0

    def add(self, rows: slice, decisions: Columns) -> None:
        truth, counted = self.data.read("truth", rows), _truth_names(self.data, rows)
        guessed = ~np.ma.getmaskarray(decisions["best_guess"]) & (
            np.ma.getdata(decisions["best_guess"]) == counted
        )
        self._right += int(np.sum(guessed & (truth >= 0)))
        self._judged += int(np.sum(truth >= 0))

    def figures(self) -> dict[str, dict[str, Any]]:
        """Each has the `value` here and its `value_interval`, beside what the evaluation expected."""
        name = "accuracy" if self.data.kind == "trials" else "rank_1"
        found: Estimates = {name: (self._right / self._judged, None)} if self._judged else {}
        if not MATCHER_RULES[self.fuser.rule_name].needs_gallery:
            found |= self._verification()
        figures = {name: {"value": value, "value_interval": ends} for name, (value, ends) in found.items()}
        for name in figures.keys() & self.fuser.expected.keys():
            figures[name] |= dict(zip(("expected", "interval"), self.fuser.expected[name], strict=True))
        return figures

    def _verification(self) -> Estimates:
        fuser, data, subjects = self.fuser, self.data, Population.of(self.data)
        panel = Panel(data, subjects, lineup=fuser.lineup(data))
        if not panel.size:
            return {}
        seen = compare_all(panel, fuser.fuse, slice(0 if fuser.promised else None))
        found = rates_among(describe_errors([count_errors(seen, fuser.threshold)], subjects))
        if "fmr" in found and "fnmr" in found:
            weights = subject_weights(subjects.n_units, 0)
            figures = verified(seen, weights, fuser.aim, fuser.calibration)
            figures.losses["raw_cllr"] = losses_of(seen, fuser.aim, RAW)["cllr"]
            found |= estimates_of([figures], weights, subjects.n_mated, 0)
        if "by" in data:
            names = data.read("by_name")
            counted = count_by_group(seen, {"saved": fuser.threshold}, len(names))
            by = describe_groups([counted], names, subjects)["saved"]
            for group, rates in by["groups"].items():
                found |= {f"{rate} of {group}": value for rate, value in rates_among(rates).items()}
            found |= {f"worst_{r}_ratio": (w["ratio"], None) for r, w in by["worst_ratio"].items() if w}
        return found


def rates_among(errors: dict[str, Any]) -> Estimates:
    """Pick the rates and their intervals from `describe_errors`."""
    return {
        name: (errors[name], errors[f"{name}_interval"]) for name in errors if errors.get(f"{name}_interval")
    }


def worst_mistakes(fuser: MatcherFuser, data: Dataset, runner: Runner) -> tuple[Columns, int]:
    """Return the samples that the fuser gets wrong, the surest first, and how many there are in all."""
    reader, count, worst = fuser.reader(data), 0, Columns()
    for found in runner.map(partial(_mistakes, fuser, data, reader), reader.blocks):
        count += len(found["id"])
        worst = joined([worst, found]) if worst else found
        order = np.argsort(-np.ma.filled(worst["gravity"], -np.inf), kind="stable")[:MOST_MISTAKES]
        worst = {name: column[order] for name, column in worst.items()}
    return {name: worst[name] for name in _SHOWN if name in worst}, count


def _mistakes(fuser: MatcherFuser, data: Dataset, reader: Reader, rows: slice) -> Columns:
    decided = fuser.decide(reader.read(fuser, rows))
    truth, names, rejected = data.read("truth", rows), _truth_names(data, rows), decided["rejected"]
    right = np.where(truth >= 0, ~rejected & (np.ma.getdata(decided["label"]) == names), rejected)
    gravity = (
        np.abs(decided["score"] - fuser.sign * fuser.threshold)
        if data.kind == "trials"
        else decided["confidence"]
    )
    if "spoof" in data:
        names = np.where(data.read("spoof", rows), "spoof", names)
    columns = {
        "id": data.ids(rows),
        "truth": names,
        "gravity": np.ma.array(gravity, mask=rejected),
        **decided,
    }
    return {
        name: columns[name][~right & (truth != MISSING)] for name in (*_SHOWN, "gravity") if name in columns
    }


def _truth_names(data: Dataset, rows: slice) -> Array:
    if data.kind == "trials":
        return TRIAL_LABELS[np.maximum(data.read("truth", rows), 0)]
    return names_at(data, "group", rows)
