"""`evaluate` on matchers' scores: fit each rule on some subjects, test it on the others, and choose."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from polyfuse.core.codes import Array
from polyfuse.core.diversity.study import measure_diversity
from polyfuse.core.errors import InputError
from polyfuse.core.interfaces.progress import stage
from polyfuse.core.interfaces.runner import Pending
from polyfuse.core.matchers.comparisons import MOST_NON_MATED
from polyfuse.core.matchers.fusion import ScoreFusion
from polyfuse.core.matchers.panel import Panel, Subjects
from polyfuse.core.matchers.performance import CURVE_RATES, Settings
from polyfuse.core.matchers.rules import BEST_MEMBER, RULES, rule_named
from polyfuse.core.reduction import slices
from polyfuse.flows.jobs.session import Session
from polyfuse.flows.matchers.apply import Fuser
from polyfuse.flows.matchers.diversity import matcher_labels, subjects_of
from polyfuse.flows.matchers.findings import Evidence, describe_points, describe_promise, findings_of
from polyfuse.flows.matchers.report import report_of
from polyfuse.flows.matchers.tasks import (
    Attempt,
    Plan,
    fit_fuser,
    measure_members,
    resuming,
    try_promise,
    try_split,
    try_whole,
)
from polyfuse.flows.report.model import Report, Section
from polyfuse.flows.report.pages.diversity_page import diversity_sections
from polyfuse.storage.arrays import Arrays
from polyfuse.storage.store import Store

_MOST_ROUNDS = 10  # Each round halves the subjects anew, and tests on both halves.
_ROUND_COMPARISONS = 2**22  # The more comparisons, the less the luck of a split matters.
_FEWEST_SUBJECTS = 4
_SHARED_BYTES, _RULE_BYTES = 8, 9  # For each comparison that a task holds: once, and for each rule.
_MOST_TASK_BYTES = 2**29


def evaluate_matchers(
    session: Session,
    store: Store,
    *,
    rules: list[str],
    folds: int | None,
    replicates: int,
    keep: int | None,
    promise: tuple[str, float] | None,
    seed: int,
) -> tuple[dict[str, Any], Report]:
    everyone = Panel(store, subjects_of(store))
    members = store.read("member").tolist()
    plan = Plan(store, keep if keep and keep < len(members) else None, seed)
    splits = _splits(everyone, folds, replicates, seed)
    if plan.keep and not splits:
        raise InputError(f"--keep needs {_FEWEST_SUBJECTS} or more subjects with mated scores.")
    asked = _applicable(rules, plan.keep or len(members), everyone, bool(splits))
    if promise and all(RULES[rule].needs_gallery for rule in asked):
        raise InputError(
            "A rule that ranks a gallery has no threshold to promise. Add a rule such as logistic."
        )
    tried = list(dict.fromkeys([BEST_MEMBER, *asked])) if splits else asked

    evidence = _measure(session, plan, everyone, splits, tried)
    findings = findings_of(evidence, asked, seed)
    rule, truth = findings["recommended"], everyone.subjects.truth
    fusion, settings, threshold = _fit(session, plan, rule, promise[1] if promise else None)
    if not RULES[rule].needs_gallery:
        findings["rules"][rule] |= describe_points(settings, fusion.sign(store.read("polarity")))
    fuser = Fuser.of(store, fusion, settings.calibration, threshold, truth)
    if promise:
        n_rules = sum(not RULES[name].needs_gallery for name in tried)
        attempt = _bound(session, plan, everyone.subjects, rule, promise[1], n_rules)
        findings["promise"] = describe_promise(attempt, promise[1], store)
        if attempt and attempt.granted:
            threshold = attempt.granted[0].threshold
            fuser = Fuser.of(store, attempt.fusion, attempt.calibration, threshold, truth, promised=True)
    findings["kept"] = [members[member] for member in fuser.fusion.needed]
    fuser.save(session.run.fuser, store)
    _save_curves(session.run.results, evidence)

    sections: list[Section] = []
    if len(members) > 1:
        diversity = measure_diversity(session.workspace, matcher_labels(session, store))
        findings["diversity"], sections = diversity.findings, diversity_sections(diversity)
    else:
        session.run.results.put("member", store.read("member"), ["member"])
    return findings, report_of(findings, evidence, sections)


def _save_curves(results: Arrays, evidence: Evidence) -> None:
    rules = [rule for rule in evidence.whole if not RULES[rule].needs_gallery]
    results.put("fmr", CURVE_RATES, ["fmr"])
    results.put("member_fnmr", np.array([figures.curve for figures in evidence.members]), ["member", "fmr"])
    if rules:
        curves = [np.mean([figures.curve for figures in evidence.held_out(rule)], axis=0) for rule in rules]
        results.put("rule", np.array(rules, "T"), ["rule"])
        results.put("fnmr", np.array(curves), ["rule", "fmr"])


def _applicable(rules: list[str], n_members: int, everyone: Panel, can_fit: bool) -> list[str]:
    def obstacle(name: str) -> str | None:
        rule = rule_named(name)
        if not (can_fit or rule.needs_gallery or (name, n_members) == (BEST_MEMBER, 1)):
            return (
                f"it is fitted and tested on different subjects, which takes {_FEWEST_SUBJECTS} or more, "
                "with mated and non-mated comparisons inside each half of them"
            )
        return rule.obstacle(n_members, everyone.has_gallery)

    found = rules or [name for name in RULES if not obstacle(name) and (n_members > 1 or name == BEST_MEMBER)]
    for name in found or ["logistic"]:
        if cause := obstacle(name):
            raise InputError(f"'{name}' does not apply: {cause}.")
    return list(dict.fromkeys(found))


def _splits(everyone: Panel, folds: int | None, replicates: int, seed: int) -> list[Array]:
    """Return the training units of each split; none if the subjects are too few to split."""
    store, subjects = everyone.store, everyone.subjects
    rounds = 1 if folds else max(min(_MOST_ROUNDS, replicates // 2, _ROUND_COMPARISONS // everyone.size), 1)
    splits = []
    for turn in range(rounds if subjects.n_mated >= max(_FEWEST_SUBJECTS, 2 * (folds or 0)) else 0):
        found = subjects.split(folds or 2, seed * (_MOST_ROUNDS + 1) + turn)
        panels = (Panel(store, subjects, chosen) for training in found for chosen in (training, ~training))
        if all(panel.n_mated and panel.n_non_mated for panel in panels):
            splits += found
    if folds and not splits:
        raise InputError(
            f"With --folds {folds}, some fold of the {subjects.n_mated:,} subjects has no mated or no "
            "non-mated comparison of its own. Use fewer folds."
        )
    return splits


@stage("Fitting and testing on different subjects")
def _measure(
    session: Session, plan: Plan, everyone: Panel, splits: list[Array], rules: list[str]
) -> Evidence:
    executor, n_members = session.executor, plan.store.shape("member")[0]
    held = min(everyone.n_non_mated, MOST_NON_MATED) + everyone.n_mated
    if (needed := held * (_SHARED_BYTES + _RULE_BYTES)) > executor.task_bytes:
        raise InputError(
            f"{held:,} comparisons need {needed >> 20:,} MiB, and a task may use "
            f"{executor.task_bytes >> 20:,} MiB. Give each worker thread more memory."
        )
    # On large data, every thread of the cluster should have a task, and finished work is worth keeping.
    large = held > _ROUND_COMPARISONS
    fewest = -(-executor.threads // (len(splits) + 2)) if large else 1

    def submit(name: str, task: Callable[..., Any], items: Sequence[Any], count: float) -> list[Pending]:
        """A task takes as many rules or members as it can hold `count` scores of."""
        room = (min(executor.task_bytes, _MOST_TASK_BYTES) / max(count, 1) - _SHARED_BYTES) / _RULE_BYTES
        step = max(min(int(room), -(-len(items) // fewest)), 1)
        task = partial(resuming, session.run.scratch / name, task) if large else task
        return [executor.submit(task, list(items[part])) for part in slices(len(items), step)]

    whole = submit("whole", partial(try_whole, plan), rules, 0 if everyone.has_gallery else held)
    alone = submit("alone", partial(measure_members, plan), range(n_members), held)
    parts = [
        submit(
            f"split-{number}",
            partial(try_split, plan, training),
            rules,
            min(everyone.size * max(training.mean(), 0.5), held),
        )
        for number, training in enumerate(splits)
    ]
    results = iter(executor.gather([*whole, *alone, *(task for split in parts for task in split)]))
    apparent, members, *tested = (
        {key: value for _ in tasks for key, value in next(results).items()}
        for tasks in (whole, alone, *parts)
    )
    return Evidence(everyone, splits, apparent, list(members.values()), tested)


@stage("Fitting the fuser")
def _fit(session: Session, plan: Plan, rule: str, fmr: float | None) -> tuple[ScoreFusion, Settings, float]:
    return session.executor.run(fit_fuser, plan, rule, fmr)


@stage("Bounding the false match rate")
def _bound(
    session: Session, plan: Plan, subjects: Subjects, rule: str, fmr: float, n_rules: int
) -> Attempt | None:
    alone = plan.store.shape("member")[0] == 1 and rule == BEST_MEMBER
    if not subjects.known or subjects.n_mated < _FEWEST_SUBJECTS:
        return None
    training = None if alone else subjects.split(2, plan.seed * (_MOST_ROUNDS + 1) + _MOST_ROUNDS)[0]
    return session.executor.run(try_promise, plan, rule, training, fmr, n_rules)
