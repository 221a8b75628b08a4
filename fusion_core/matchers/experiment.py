"""The tasks of an evaluation. Each reads the data, and returns figures."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from polyfuse.core.codes import Array
from polyfuse.core.errors import InputError
from polyfuse.core.interfaces.dataset import Dataset
from polyfuse.core.interfaces.workspace import Scratch
from polyfuse.core.matchers.comparisons import Scorer, score
from polyfuse.core.matchers.det import OperatingPoint
from polyfuse.core.matchers.fusion import ScoreFusion
from polyfuse.core.matchers.intervals import subject_weights
from polyfuse.core.matchers.matcher_rules import MATCHER_RULES
from polyfuse.core.matchers.panel import Panel, Population
from polyfuse.core.matchers.performance import Figures, Tuning, accuracy_of, figures_of
from polyfuse.core.matchers.single import select_members

_EXAMPLES, _EXAMPLE_SCORES = 2**17, 2**22


@dataclass(frozen=True)
class Experiment:
    data: Dataset
    keep: int | None
    seed: int


@dataclass(frozen=True)
class Attempt:
    fusion: ScoreFusion
    calibration: Array
    n_non_mated: int
    n_subjects: int
    granted: tuple[OperatingPoint, float] | None  # The operating point, and the bound on its FMR.


def try_split(experiment: Experiment, training: Array, rules: list[str]) -> dict[str, Figures]:
    """Fit on the `training` units and test on the others."""
    subjects = Population.of(experiment.data)
    train, test = Panel(experiment.data, subjects, training), Panel(experiment.data, subjects, ~training)
    fusions = _fit(experiment, train, rules)
    verifying = [fusion for fusion in fusions if not MATCHER_RULES[fusion.rule].needs_gallery]
    trained = score(train, list(map(_scorer, verifying)), with_searches=False) if verifying else []
    settings = {
        fusion.rule: Tuning.of(scored.compared) for fusion, scored in zip(verifying, trained, strict=True)
    }
    del trained
    weights = subject_weights(subjects.n_units, experiment.seed)
    return {
        fusion.rule: replace(figures_of(scored, weights, settings.get(fusion.rule)), used=fusion.needed)
        for fusion, scored in zip(fusions, score(test, list(map(_scorer, fusions))), strict=True)
    }


def try_whole(experiment: Experiment, rules: list[str]) -> dict[str, Figures]:
    """Fit and test on every subject. The accuracy is an apparent one, unless the rule fits nothing."""
    panel = Panel(experiment.data, Population.of(experiment.data))
    scorers = [
        Scorer(fusion.fuse, slice(None), not panel.has_gallery) for fusion in _fit(experiment, panel, rules)
    ]
    return {
        rule: accuracy_of(scored, panel.subjects.n_units)
        for rule, scored in zip(rules, score(panel, scorers), strict=True)
    }


def fit_fuser(experiment: Experiment, rule: str, fmr: float | None) -> tuple[ScoreFusion, Tuning, float]:
    """Fit on every subject. The threshold gives `fmr` on this data, or else equal errors."""
    panel = Panel(experiment.data, Population.of(experiment.data))
    fusion = _fit(experiment, panel, [rule])[0]
    seen = score(panel, [Scorer(fusion.fuse, slice(None))], with_searches=False)[0].compared
    point = seen.det.at_false_matches(int(fmr * seen.det.n_non_mated)) if fmr else seen.det.at_eer()
    return fusion, Tuning.of(seen), point.threshold


def measure_members(experiment: Experiment, members: list[int]) -> dict[int, Figures]:
    panel = Panel(experiment.data, Population.of(experiment.data))
    scorers = [Scorer(partial(np.take, indices=at, axis=1), slice(at, at + 1)) for at in members]
    weights = subject_weights(panel.subjects.n_units, experiment.seed)
    figures = {}
    for member, scored in zip(members, score(panel, scorers), strict=True):
        try:
            figures[member] = figures_of(scored, weights)
        except InputError as error:
            raise InputError(f"Matcher {experiment.data.read('member')[member]!r}: {error}") from error
    return figures


def try_promise(
    experiment: Experiment, rule: str, training: Array | None, fmr: float, n_rules: int
) -> Attempt:
    """Fit on the `training` units, and bound the FMR on the others. A single matcher needs no training."""
    subjects = Population.of(experiment.data)
    fusion = _fit(experiment, Panel(experiment.data, subjects, training), [rule])[0]
    test = Panel(experiment.data, subjects, None if training is None else ~training)

    def fuse_whole(scores: Array) -> Array:
        return np.where(np.isnan(scores[:, fusion.needed]).any(1), np.nan, fusion.fuse(scores))

    # The promise is about comparisons that have every score, so the others must not dilute the rate.
    seen = score(test, [Scorer(fuse_whole, slice(0))], with_searches=False)[0].compared
    n_subjects = int(np.count_nonzero(seen.owners.exposure))
    calibration = Tuning.of(seen).calibration
    granted = seen.promise(fmr, n_subjects, n_rules)
    return Attempt(fusion, calibration, seen.det.n_non_mated, n_subjects, granted)


def resuming(
    scratch: Scratch, task: Callable[[list[Any]], dict[Any, Figures]], items: list[Any]
) -> dict[Any, Figures]:
    """Run a task on those rules or members that an interrupted run left no figures for."""
    found = {item: scratch.load(str(item)) for item in items}
    if left := [item for item in items if found[item] is None]:
        found |= task(left)
    for item in left:
        scratch.save(str(item), found[item])
    return found


def _fit(experiment: Experiment, panel: Panel, rules: list[str]) -> list[ScoreFusion]:
    examples = panel.examples(
        min(_EXAMPLES, max(_EXAMPLE_SCORES // experiment.data.shape("member")[0], 2**10))
    )
    kept = np.sort(select_members(examples, experiment.keep)) if experiment.keep else None
    return [ScoreFusion.from_examples(rule, examples, kept) for rule in rules]


def _scorer(fusion: ScoreFusion) -> Scorer:
    return Scorer(fusion.fuse, slice(None), not MATCHER_RULES[fusion.rule].needs_gallery)
