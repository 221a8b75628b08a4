"""`evaluate` on matchers' scores: fit each rule on some subjects, test it on the others, and choose."""

from collections.abc import Sequence
from typing import Any, TypeVar

from polyfuse.core.codes import Array
from polyfuse.core.errors import InputError
from polyfuse.core.matchers.rules import BEST_MEMBER, RULES, rule_named
from polyfuse.core.reduction import slices
from polyfuse.flows.matchers.apply import Fuser
from polyfuse.flows.matchers.diversity import matcher_labels, subjects_of
from polyfuse.flows.matchers.findings import Evidence, describe_promise, findings_of
from polyfuse.flows.matchers.panel import Panel, Subjects
from polyfuse.flows.matchers.report import report_of
from polyfuse.flows.matchers.scoring import MOST_NON_MATED
from polyfuse.flows.matchers.tasks import Attempt, Plan, fit_all, measure_members, try_promise, try_split
from polyfuse.flows.redundancy import measure_diversity
from polyfuse.flows.report.model import Report, Section
from polyfuse.flows.session import Session
from polyfuse.flows.stages import stage
from polyfuse.storage.store import Store

Item = TypeVar("Item")

_MOST_ROUNDS = 10  # Each round halves the subjects anew, and tests on both halves.
_ROUND_COMPARISONS = 2**22  # The more comparisons, the less the luck of a split matters.
_FEWEST_SUBJECTS = 4
_BYTES_PER_COMPARISON = 32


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
    if promise and promise[0] != "fmr":
        raise InputError("For matchers' scores, the promise is a false match rate: --promise fmr=1e-3.")
    everyone = Panel(store, subjects_of(store))
    members = store.read("member").tolist()
    plan = Plan(store, keep if keep and keep < len(members) else None, seed)
    splits = _splits(everyone, folds, replicates, seed)
    asked = _applicable(rules, plan.keep or len(members), everyone, bool(splits) or len(members) == 1)
    if plan.keep and not splits:
        raise InputError(f"--keep needs {_FEWEST_SUBJECTS} or more subjects with mated scores.")
    if promise and all(RULES[rule].needs_gallery for rule in asked):
        raise InputError(
            "A rule that ranks a gallery has no threshold to promise. Add a rule such as logistic."
        )
    tried = list(dict.fromkeys([BEST_MEMBER, *asked])) if splits or len(members) == 1 else asked

    evidence = _measure(session, plan, everyone, splits, tried)
    findings = findings_of(evidence, asked, seed)
    fitted = evidence.fitted[findings["recommended"]]
    fuser = Fuser.of(store, fitted.fusion, fitted.calibration, fitted.threshold, everyone.subjects.truth)
    if promise:
        attempt = _bound(session, plan, everyone.subjects, fitted.fusion.rule, promise[1])
        findings["promise"] = describe_promise(attempt, promise[1], store)
        if attempt and attempt.granted:
            threshold, truth = attempt.granted[0].threshold, everyone.subjects.truth
            fuser = Fuser.of(store, attempt.fusion, attempt.calibration, threshold, truth, promised=True)
    findings["kept"] = [members[member] for member in fuser.fusion.needed]
    fuser.save(session.run.fuser, store)

    sections: list[Section] = []
    if len(members) > 1:
        findings["diversity"], sections = measure_diversity(session, matcher_labels(session, store))
    else:
        session.run.results.put("member", store.read("member"), ["member"])
    return findings, report_of(findings, evidence, sections)


def _applicable(rules: list[str], n_members: int, everyone: Panel, can_fit: bool) -> list[str]:
    def obstacle(name: str) -> str | None:
        rule = rule_named(name)
        if not (can_fit or rule.needs_gallery):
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
    held = (min(everyone.n_non_mated, MOST_NON_MATED) + everyone.n_mated) * _BYTES_PER_COMPARISON

    def groups(items: Sequence[Item], share: float = 1) -> list[list[Item]]:
        """A task takes as many rules as it can hold the scores of."""
        at_once = int(min(executor.task_bytes, 2**30) / (held * share))
        return [list(items[part]) for part in slices(len(items), max(at_once, 1))]

    whole = [executor.submit(fit_all, plan, group) for group in groups(rules)]
    alone = [executor.submit(measure_members, plan, group) for group in groups(range(n_members))]
    parts = [
        [executor.submit(try_split, plan, training, group) for group in groups(rules, training.mean())]
        for training in splits
    ]
    results = iter(executor.gather([*whole, *alone, *(task for split in parts for task in split)]))
    fitted, members, *tested = (
        {key: value for _ in tasks for key, value in next(results).items()}
        for tasks in (whole, alone, *parts)
    )
    return Evidence(everyone, splits, fitted, list(members.values()), tested)


@stage("Bounding the false match rate")
def _bound(session: Session, plan: Plan, subjects: Subjects, rule: str, fmr: float) -> Attempt | None:
    alone = plan.store.shape("member")[0] == 1
    if not subjects.known or subjects.n_mated < _FEWEST_SUBJECTS:
        return None
    training = None if alone else subjects.split(2, plan.seed * (_MOST_ROUNDS + 1) + _MOST_ROUNDS)[0]
    pending = session.executor.submit(try_promise, plan, rule, training, fmr)
    attempt: Attempt = session.executor.gather([pending])[0]
    return attempt
