"""Evaluates matchers: fit each rule on some subjects, test it on the others, and choose."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from polyfuse.core.codes import Array
from polyfuse.core.diversity.study import Diversity, measure_diversity
from polyfuse.core.errors import InputError, counted
from polyfuse.core.interfaces.dataset import ArrayGroup, Dataset
from polyfuse.core.interfaces.model import Columns
from polyfuse.core.interfaces.progress import stage
from polyfuse.core.interfaces.runner import Pending
from polyfuse.core.interfaces.workspace import Workspace
from polyfuse.core.matchers.aim import CALIBRATED, Aim
from polyfuse.core.matchers.as_classifiers import matcher_labels
from polyfuse.core.matchers.breakdown import ByGroup, describe_errors, describe_groups
from polyfuse.core.matchers.comparisons import MOST_NON_MATED
from polyfuse.core.matchers.det import OperatingPoint
from polyfuse.core.matchers.evidence import Evidence, describe_point, describe_points, findings_of
from polyfuse.core.matchers.experiment import Experiment, resuming
from polyfuse.core.matchers.fmr_promise import Grant, obstacle_to_promise, try_promise
from polyfuse.core.matchers.judging import rates_among, worst_mistakes
from polyfuse.core.matchers.matcher_fuser import MatcherFuser
from polyfuse.core.matchers.matcher_rules import MATCHER_RULES, rule_named
from polyfuse.core.matchers.panel import Panel
from polyfuse.core.matchers.performance import CURVE_RATES, Tuning
from polyfuse.core.reduction import slices
from polyfuse.core.request import Request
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
    ratio_curves: Array | None  # Of `likelihood-ratio`: [kept matcher, score or ratio, knot].
    mistakes: Columns


def evaluate_matchers(
    workspace: Workspace, data: Dataset, request: Request
) -> tuple[dict[str, Any], MatcherFuser, MatcherPlots]:
    everyone, n_members, aim = Panel.of_everyone(data), data.shape("member")[0], Aim.of(request, data.kind)
    if request.keep and request.keep > n_members:
        raise InputError(f"`keep` is {request.keep}, and the data has only {counted(n_members, 'matcher')}.")
    experiment = Experiment(data, aim, None if request.keep == n_members else request.keep, request.seed)
    splits = _splits(everyone, request.folds, request.replicates or 2 * _MOST_ROUNDS, request.seed)
    if not splits and (experiment.keep or aim.metric in CALIBRATED):
        option = "`keep`" if experiment.keep else f"The metric {aim.metric}"
        raise InputError(f"{option} needs {_FEWEST_SUBJECTS} or more subjects with mated scores.")
    asked = _applicable(request.rules, experiment.keep or n_members, everyone, bool(splits))
    if (aim.fmr or aim.key or "by" in data) and all(MATCHER_RULES[rule].needs_gallery for rule in asked):
        wish = "to promise" if aim.fmr else f"for {aim.metric}" if aim.key else "at which to compare groups"
        raise InputError(f"A rule that ranks a gallery has no threshold {wish}. Add a rule such as logistic.")
    tried = list(dict.fromkeys([BASELINE, *asked])) if splits else asked

    evidence = _measure(workspace, experiment, everyone, splits, tried)
    findings = findings_of(evidence, asked)
    findings["replicates_asked"] = request.replicates
    rule, grant = findings["recommended"], None
    if aim.fmr:
        entry, grant = _bound(workspace, experiment, evidence, rule, aim.fmr)
        findings["promise"] = {"fmr": aim.fmr, "granted": False, "threshold": None} | entry
    fuser, tuning, point = _fit(workspace, experiment, rule, grant)
    decided = (
        describe_errors([grant.decided], everyone.subjects) if grant else findings["rules"][rule]["decided"]
    )
    fuser = replace(fuser, expected=evidence.estimates_for(rule) | rates_among(decided))
    recipe = _recipe(fuser)
    ratio_curves = recipe.pop("curves", None)
    findings |= {"kept": fuser.kept_names, "fuser": recipe | {"expected": decided}}
    if not MATCHER_RULES[rule].needs_gallery:
        findings["rules"][rule] |= describe_points(tuning, fuser.sign)
        findings["fuser"]["point"] = describe_point(point, fuser.sign)
    if "by" in data:
        findings["by"] = _by_group(workspace, experiment, evidence, rule, grant)
    mistakes, findings["mistakes"] = _mistakes(workspace, fuser, data)
    _save_curves(workspace.results, evidence)

    diversity = None
    if n_members > 1:
        diversity = measure_diversity(workspace, matcher_labels(workspace, data))
        findings["diversity"] = diversity.findings
    else:
        workspace.results.put("member", data.read("member"), ["member"])
    return findings, fuser, MatcherPlots(evidence, diversity, ratio_curves, mistakes)


def _recipe(fuser: MatcherFuser) -> dict[str, Any]:
    """Return how the fuser decides, in the units of the user's files."""
    needed, rule = fuser.fusion.needed, MATCHER_RULES[fuser.rule_name]
    recipe = rule.method.recipe(fuser.fusion.state, fuser.polarity[needed])
    recipe.setdefault("formula", rule.description)
    terms = {"distance": fuser.polarity[needed] < 0, "failure_code": fuser.failure_codes[needed]}
    recipe["matchers"] = _by_row(fuser.kept_names, terms | recipe.pop("terms", {}))
    if rule.needs_quality:
        recipe["qualities"] = _by_row(fuser.qualities, recipe.pop("steering"))
    if rule.needs_gallery:
        return recipe
    return recipe | {
        "threshold": fuser.sign * fuser.threshold,
        "matches": "at or above" if fuser.sign > 0 else "at or below",
        "set_for": "promise" if fuser.promised else fuser.aim.setting,
        "calibration": {"slope": fuser.sign * fuser.calibration[0], "offset": fuser.calibration[1]},
    }


def _by_row(names: list[str], columns: dict[str, Array]) -> dict[str, dict[str, Any]]:
    return {
        name: {key: values[at].tolist() for key, values in columns.items()} for at, name in enumerate(names)
    }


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
        return rule.obstacle(n_members, everyone.has_gallery, "quality" in everyone.data)

    useful = [
        name
        for name, rule in MATCHER_RULES.items()
        if n_members > 1 or name == BASELINE or rule.needs_quality
    ]
    found = rules or [name for name in useful if not obstacle(name)]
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

    whole = submit("whole", experiment.try_whole, rules, 0 if everyone.has_gallery else held)
    alone = submit("alone", experiment.measure_members, range(n_members), held)
    parts = [
        submit(
            f"split-{number}",
            partial(experiment.try_split, training),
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
    return Evidence(
        everyone, experiment.aim, experiment.seed, splits, apparent, list(members.values()), tested
    )


@stage("Bounding the false match rate")
def _bound(
    workspace: Workspace, experiment: Experiment, evidence: Evidence, rule: str, fmr: float
) -> tuple[dict[str, Any], Grant | None]:
    subjects = evidence.everyone.subjects
    if reason := obstacle_to_promise(subjects):
        return {"reason": reason}, None
    alone = len(evidence.members) == 1 and rule == BASELINE
    training = None if alone else subjects.split(2, experiment.seed * (_MOST_ROUNDS + 1) + _MOST_ROUNDS)[0]
    n_rules = sum(not MATCHER_RULES[name].needs_gallery for name in evidence.whole)
    return workspace.runner.run(try_promise, experiment, rule, training, fmr, n_rules)


@stage("Fitting the fuser")
def _fit(
    workspace: Workspace, experiment: Experiment, rule: str, grant: Grant | None
) -> tuple[MatcherFuser, Tuning, OperatingPoint]:
    return workspace.runner.run(experiment.fit_fuser, rule, grant.fuser if grant else None)


@stage("Comparing the groups")
def _by_group(
    workspace: Workspace, experiment: Experiment, evidence: Evidence, rule: str, grant: Grant | None
) -> dict[str, Any]:
    data, splits = experiment.data, evidence.splits if evidence.is_split else [None]
    tests: list[ByGroup] = (
        [grant.groups] if grant else list(workspace.runner.map(partial(experiment.try_groups, rule), splits))
    )
    rounds = evidence.rounds if len(tests) > 1 else 1
    by_point = describe_groups(tests, data.read("by_name"), evidence.everyone.subjects, rounds)
    return {"name": data.manifest["by"], **by_point.pop("saved"), "at_fmr": by_point}


@stage("Listing the mistakes")
def _mistakes(workspace: Workspace, fuser: MatcherFuser, data: Dataset) -> tuple[Columns, int]:
    return worst_mistakes(fuser, data, workspace.runner)
