"""Evaluates matchers: fit each rule on some subjects, test it on the others, and choose."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from polyfuse.core.codes import Array
from polyfuse.core.diversity.study import Diversity, measure_diversity
from polyfuse.core.errors import InputError
from polyfuse.core.interfaces.dataset import ArrayGroup, Dataset
from polyfuse.core.interfaces.progress import stage
from polyfuse.core.interfaces.runner import Pending
from polyfuse.core.interfaces.workspace import Workspace
from polyfuse.core.matchers.as_classifiers import matcher_labels
from polyfuse.core.matchers.comparisons import MOST_NON_MATED
from polyfuse.core.matchers.evidence import Evidence, describe_points, describe_promise, findings_of
from polyfuse.core.matchers.experiment import (
    Attempt,
    Experiment,
    fit_fuser,
    measure_members,
    resuming,
    try_promise,
    try_split,
    try_whole,
)
from polyfuse.core.matchers.fusion import ScoreFusion
from polyfuse.core.matchers.matcher_fuser import MatcherFuser
from polyfuse.core.matchers.matcher_rules import MATCHER_RULES, rule_named
from polyfuse.core.matchers.panel import Panel, Population
from polyfuse.core.matchers.performance import CURVE_RATES, Tuning
from polyfuse.core.reduction import slices
from polyfuse.core.verdict.recommendation import BASELINE

_MOST_ROUNDS = 10  # Each round halves the subjects anew, and tests on both halves.
_ROUND_COMPARISONS = 2**22  # The more comparisons, the less the luck of a split matters.
_FEWEST_SUBJECTS = 4
_SHARED_BYTES, _RULE_BYTES = 8, 9  # For each comparison that a task holds: once, and for each rule.
_MOST_TASK_BYTES = 2**29


@dataclass(frozen=True)
class MatcherPlots:
    """What the page shows that summary.json does not hold."""

    evidence: Evidence
    diversity: Diversity | None


def evaluate_matchers(
    workspace: Workspace,
    data: Dataset,
    *,
    rules: Sequence[str] = (),
    folds: int | None = None,
    replicates: int = 200,
    keep: int | None = None,
    promise: float | None = None,
    seed: int = 0,
) -> tuple[dict[str, Any], MatcherFuser, MatcherPlots]:
    everyone = Panel.of_everyone(data)
    members = data.read("member").tolist()
    experiment = Experiment(data, keep if keep and keep < len(members) else None, seed)
    splits = _splits(everyone, folds, replicates, seed)
    if experiment.keep and not splits:
        raise InputError(f"`keep` needs {_FEWEST_SUBJECTS} or more subjects with mated scores.")
    asked = _applicable(rules, experiment.keep or len(members), everyone, bool(splits))
    if promise and all(MATCHER_RULES[rule].needs_gallery for rule in asked):
        raise InputError(
            "A rule that ranks a gallery has no threshold to promise. Add a rule such as logistic."
        )
    tried = list(dict.fromkeys([BASELINE, *asked])) if splits else asked

    evidence = _measure(workspace, experiment, everyone, splits, tried)
    findings = findings_of(evidence, asked, seed)
    rule = findings["recommended"]
    fusion, tuning, threshold = _fit(workspace, experiment, rule, promise)
    if not MATCHER_RULES[rule].needs_gallery:
        findings["rules"][rule] |= describe_points(tuning, fusion.sign(data.read("polarity")))
    fuser = MatcherFuser.of(data, fusion, tuning.calibration, threshold)
    if promise:
        n_rules = sum(not MATCHER_RULES[name].needs_gallery for name in tried)
        attempt = _bound(workspace, experiment, everyone.subjects, rule, promise, n_rules)
        findings["promise"] = describe_promise(attempt, promise, data)
        if attempt and attempt.granted:
            threshold = attempt.granted[0].threshold
            fuser = MatcherFuser.of(data, attempt.fusion, attempt.calibration, threshold, promised=True)
    findings["kept"] = [members[member] for member in fuser.fusion.needed]
    _save_curves(workspace.results, evidence)

    diversity = None
    if len(members) > 1:
        diversity = measure_diversity(workspace, matcher_labels(workspace, data))
        findings["diversity"] = diversity.findings
    else:
        workspace.results.put("member", data.read("member"), ["member"])
    return findings, fuser, MatcherPlots(evidence, diversity)


def _save_curves(results: ArrayGroup, evidence: Evidence) -> None:
    rules = [rule for rule in evidence.whole if not MATCHER_RULES[rule].needs_gallery]
    results.put("fmr", CURVE_RATES, ["fmr"])
    results.put("member_fnmr", np.array([figures.curve for figures in evidence.members]), ["member", "fmr"])
    if rules:
        curves = [np.mean([figures.curve for figures in evidence.held_out(rule)], axis=0) for rule in rules]
        results.put("rule", np.array(rules, "T"), ["rule"])
        results.put("fnmr", np.array(curves), ["rule", "fmr"])


def _applicable(rules: Sequence[str], n_members: int, everyone: Panel, can_fit: bool) -> list[str]:
    def obstacle(name: str) -> str | None:
        rule = rule_named(name)
        if not (can_fit or rule.needs_gallery or (name, n_members) == (BASELINE, 1)):
            return (
                f"it is fitted and tested on different subjects, which takes {_FEWEST_SUBJECTS} or more, "
                "with mated and non-mated comparisons inside each half of them"
            )
        return rule.obstacle(n_members, everyone.has_gallery)

    found = rules or [
        name for name in MATCHER_RULES if not obstacle(name) and (n_members > 1 or name == BASELINE)
    ]
    for name in found or ["logistic"]:
        if cause := obstacle(name):
            raise InputError(f"'{name}' does not apply: {cause}.")
    return list(dict.fromkeys(found))


def _splits(everyone: Panel, folds: int | None, replicates: int, seed: int) -> list[Array]:
    """Return the training units of each split; none if the subjects are too few to split."""
    data, subjects = everyone.data, everyone.subjects
    rounds = 1 if folds else max(min(_MOST_ROUNDS, replicates // 2, _ROUND_COMPARISONS // everyone.size), 1)
    splits = []
    for turn in range(rounds if subjects.n_mated >= max(_FEWEST_SUBJECTS, 2 * (folds or 0)) else 0):
        found = subjects.split(folds or 2, seed * (_MOST_ROUNDS + 1) + turn)
        panels = (Panel(data, subjects, chosen) for training in found for chosen in (training, ~training))
        if all(panel.n_mated and panel.n_non_mated for panel in panels):
            splits += found
    if folds and not splits:
        raise InputError(
            f"With `folds` at {folds}, some fold of the {subjects.n_mated:,} subjects has no mated or no "
            "non-mated comparison of its own. Use fewer folds."
        )
    return splits


@stage("Fitting and testing on different subjects")
def _measure(
    workspace: Workspace, experiment: Experiment, everyone: Panel, splits: list[Array], rules: list[str]
) -> Evidence:
    runner, n_members = workspace.runner, experiment.data.shape("member")[0]
    held = min(everyone.n_non_mated, MOST_NON_MATED) + everyone.n_mated
    if (needed := held * (_SHARED_BYTES + _RULE_BYTES)) > runner.task_bytes:
        raise InputError(
            f"{held:,} comparisons need {needed >> 20:,} MiB, and a task may use "
            f"{runner.task_bytes >> 20:,} MiB. Give each worker thread more memory."
        )
    # On large data, every thread of the cluster should have a task, and finished work is worth keeping.
    large = held > _ROUND_COMPARISONS
    fewest = -(-runner.threads // (len(splits) + 2)) if large else 1

    def submit(name: str, task: Callable[..., Any], items: Sequence[Any], count: float) -> list[Pending]:
        """A task takes as many rules or members as it can hold `count` scores of."""
        room = (min(runner.task_bytes, _MOST_TASK_BYTES) / max(count, 1) - _SHARED_BYTES) / _RULE_BYTES
        step = max(min(int(room), -(-len(items) // fewest)), 1)
        task = partial(resuming, workspace.scratch / name, task) if large else task
        return [runner.submit(task, list(items[part])) for part in slices(len(items), step)]

    whole = submit("whole", partial(try_whole, experiment), rules, 0 if everyone.has_gallery else held)
    alone = submit("alone", partial(measure_members, experiment), range(n_members), held)
    parts = [
        submit(
            f"split-{number}",
            partial(try_split, experiment, training),
            rules,
            min(everyone.size * max(training.mean(), 0.5), held),
        )
        for number, training in enumerate(splits)
    ]
    results = iter(runner.gather([*whole, *alone, *(task for split in parts for task in split)]))
    apparent, members, *tested = (
        {key: value for _ in tasks for key, value in next(results).items()}
        for tasks in (whole, alone, *parts)
    )
    return Evidence(everyone, splits, apparent, list(members.values()), tested)


@stage("Fitting the fuser")
def _fit(
    workspace: Workspace, experiment: Experiment, rule: str, fmr: float | None
) -> tuple[ScoreFusion, Tuning, float]:
    return workspace.runner.run(fit_fuser, experiment, rule, fmr)


@stage("Bounding the false match rate")
def _bound(
    workspace: Workspace, experiment: Experiment, subjects: Population, rule: str, fmr: float, n_rules: int
) -> Attempt | None:
    alone = experiment.data.shape("member")[0] == 1 and rule == BASELINE
    if not subjects.known or subjects.n_mated < _FEWEST_SUBJECTS:
        return None
    training = None if alone else subjects.split(2, experiment.seed * (_MOST_ROUNDS + 1) + _MOST_ROUNDS)[0]
    return workspace.runner.run(try_promise, experiment, rule, training, fmr, n_rules)
