"""Evaluates classifiers: the stages in their order, and what comes of them."""

from collections.abc import Sequence
from dataclasses import replace
from math import ceil
from typing import Any

import numpy as np

from polyfuse.core.codes import Array
from polyfuse.core.errors import InputError
from polyfuse.core.members.ensemble import Ensemble
from polyfuse.core.reduction import State
from polyfuse.core.rules import RULES
from polyfuse.core.rules.bins import Bins
from polyfuse.core.splits import Resampling
from polyfuse.core.verdict.confidence import N_LEVELS, calibrate
from polyfuse.flows.evaluation.batch import Basis
from polyfuse.flows.evaluation.candidates import BASELINE, REPLICATE_VOTE, Candidate, choose_candidates
from polyfuse.flows.evaluation.design import Census, Design
from polyfuse.flows.evaluation.figures import Scoreboard, Verdict
from polyfuse.flows.evaluation.fuser import Fuser
from polyfuse.flows.evaluation.members import describe_members, study_members
from polyfuse.flows.evaluation.plan import require_room_to_save
from polyfuse.flows.evaluation.promise import settle_promise, units_to_set_aside
from polyfuse.flows.evaluation.report import Plots, classifier_report, shown_classes
from polyfuse.flows.evaluation.sources import Source
from polyfuse.flows.evaluation.stages import Evaluation
from polyfuse.flows.images import acquisition
from polyfuse.flows.redundancy import measure_diversity, require_room_for_pairs
from polyfuse.flows.report.model import Report
from polyfuse.flows.session import Session
from polyfuse.storage.alignment import column_names
from polyfuse.storage.store import copy_array

_SHARES = (0.03, 0.1, 0.25, 0.5, 0.75)


def evaluate_classifiers(
    session: Session,
    source: Source,
    resampling: Resampling,
    *,
    rules: Sequence[str],
    keep: int | None,
    promise: float | None,
) -> tuple[dict[str, Any], Report]:
    store, names, census = source.store, source.member_names, Census.of(source.store)
    design = Design(resampling, units_to_set_aside(promise, census) if promise else 0)
    if resampling.folds and resampling.n_splits > (n_units := census.n_units - design.set_aside):
        raise InputError(
            f"--folds is {resampling.n_splits}, but there are only {n_units} {census.unit} to share."
        )
    require_room_for_pairs(len(names))
    # The best member needs its own probabilities only if it may be the one saved.
    graded = source.offers == "probabilities" and (not rules or BASELINE in rules)
    source = replace(source, setting=replace(source.setting, probabilities=graded, most_members=keep))
    candidates, left_out = choose_candidates(source, rules, keep)
    eligible = _eligible(candidates, rules)
    require_room_to_save(source, [candidates[number] for number in eligible], session.executor)
    evaluation = Evaluation(session, source, design)

    orders = evaluation.hold_out(candidates)
    tallies, apparent = evaluation.tallies(len(candidates)), evaluation.apparent(candidates)
    board = Scoreboard(candidates, tallies, apparent, census, not resampling.folds)
    verdict = board.recommend(eligible, members_are_free=bool(source.ensemble), seed=resampling.seed)
    chosen = candidates[verdict.recommended]
    shown, class_names = shown_classes(store.read("class"), tallies["all"]["by_class"][verdict.recommended])
    details = evaluation.details(verdict.recommended, len(candidates), shown)
    confidence = calibrate(details["levels"])

    basis, state = evaluation.fit_final(chosen)
    used, kept = _members_of(source, chosen, basis, state)
    least_level, promised = None, {}
    if promise:
        counts = (
            evaluation.count_calibration(chosen, basis, state, kept)
            if design.set_aside
            else np.zeros((N_LEVELS, 2))
        )
        least_level, entry = settle_promise(
            promise, details["levels"], counts, confidence, design.set_aside, census
        )
        promised = {"promise": entry}
    diversity, diversity_sections = measure_diversity(session, evaluation.member_labels())
    answering, fewer = _with_fewer(
        evaluation, chosen, [diversity["answered"][names[member]] for member in kept]
    )
    fuser = Fuser(
        chosen.rule(source),
        state,
        used=used,
        kept=kept,
        answering=answering,
        confidence=np.array([*fewer, confidence]),
        whole_scores=store.manifest.get("whole_scores", False),
        least_level=least_level,
        member_states=basis.members[0],
        **_vocabulary(source, used),
    )
    fuser.save(session.run.fuser, store.habits)
    session.run.results.put("confidence", confidence, ["margin_level"])
    for name in {"class", "truth", "id"} & store.manifest["arrays"].keys():
        copy_array(store, name, session.run.results)

    checks = {} if source.ensemble else _checks(evaluation, diversity)
    acquired, failures = acquisition(store, verdict.estimate)
    findings = {
        **_headline(board, verdict, [names[member] for member in kept]),
        **promised,
        **_rule_figures(board, source, rules),
        "rules_left_out": left_out,
        "data": _describe_data(source, design, census),
        "checks": checks,
        "diversity": diversity,
        **acquired,
    }
    if len(names) > 1 and (keep or not rules):
        rule = candidates[verdict.best_fusion].name if keep else _best_quick_rule(findings["rules"])
        study = study_members(evaluation, rule, keep)
        findings["member_count"] = {"rule": rule, "members": study.sizes, "accuracy": study.accuracies}
        if keep and chosen.keep:
            findings["selection"] = describe_members(
                study, kept, orders, session.run.results.read("redundancy"), names
            )
    plots = Plots(
        {c.name: board.split_accuracies(n) for n, c in enumerate(candidates) if c.view is None},
        details["levels"],
        details["confusion"],
        class_names,
    )
    return findings, classifier_report(findings, plots, diversity_sections, failures)


def _eligible(candidates: Sequence[Candidate], rules: Sequence[str]) -> list[int]:
    """Rules that the user named are the only ones to recommend, even if the best member does as well."""
    pooled = [number for number, candidate in enumerate(candidates) if candidate.view is None]
    return pooled if not rules or BASELINE in rules else pooled[1:]


def _best_quick_rule(figures: dict[str, Any]) -> str:
    quick = [name for name in figures if name in RULES and name != BASELINE and not RULES[name].costly]
    return max(quick, key=lambda name: figures[name]["accuracy"])


def _checks(evaluation: Evaluation, diversity: dict[str, Any]) -> dict[str, Any]:
    names = evaluation.source.member_names
    suspects = {kind: [names[member] for member in found] for kind, found in evaluation.suspects().items()}
    return {"duplicates": diversity["duplicates"], "constant": diversity["constant"], **suspects}


def _members_of(source: Source, chosen: Candidate, basis: Basis, state: State) -> tuple[Array, Array]:
    """Return the members that the fuser takes, and those among them that it needs."""
    used = chosen.members(source, basis.orders[0])
    used = np.arange(source.setting.n_members) if used is None else used
    if chosen.name != BASELINE:
        return used, used
    return used, np.sort(state["order"]) if source.has_missing else state["order"][:1]


def _with_fewer(
    evaluation: Evaluation, chosen: Candidate, answered: list[float]
) -> tuple[Array, list[Array]]:
    """Return how many members answer with some withheld and with none, and confidence for the former."""
    source, n_members, usual = evaluation.source, len(answered), sum(answered)
    # The best member's margin is its own record, and partial classifiers go missing only with a whole view.
    if chosen.name == BASELINE or n_members == 1 or len(source.store.views) == 1:
        return np.array([usual]), []
    sizes = sorted({1, *(min(ceil(n_members * share), n_members - 1) for share in _SHARES)})
    counts = evaluation.levels_with_fewer(chosen, sizes)
    return np.array([*sizes, n_members]) * usual / n_members, list(map(calibrate, counts))


def _vocabulary(source: Source, used: Array) -> dict[str, Any]:
    store, names = source.store, np.array(source.member_names)
    return {
        "classes": store.read("class"),
        "other_labels": np.empty(0, str) if source.ensemble else store.read("other_label"),
        "members": names,
        "polarity": np.ones(len(names), np.int8) if source.ensemble else store.read("polarity"),
        "ensemble": source.ensemble.keep(used) if source.ensemble else Ensemble(()),
        "columns": column_names(store),
    }


def _headline(board: Scoreboard, verdict: Verdict, kept: list[str]) -> dict[str, Any]:
    return {
        "recommended": board.candidates[verdict.recommended].name,
        "protocol": "oob" if board.bootstrap else "cv",
        "estimate": verdict.estimate,
        "interval": verdict.interval,
        "fuse": verdict.fuse,
        "kept": kept,
        "gain": {
            "rule": board.candidates[verdict.best_fusion].name,
            "estimate": verdict.gain,
            "interval": verdict.gain_interval,
            "beats_guessing": verdict.beats_guessing,
        },
        "tied": [board.candidates[number].name for number in verdict.tied],
    }


def _rule_figures(board: Scoreboard, source: Source, rules: Sequence[str]) -> dict[str, Any]:
    by_view: dict[int | None, dict[str, Any]] = {}
    for number, candidate in enumerate(board.candidates):
        figures = by_view.setdefault(candidate.view, {})
        figures[candidate.name] = board.figures(number)
        if RULES[candidate.name] is Bins and (REPLICATE_VOTE in rules or (board.bootstrap and not rules)):
            figures[REPLICATE_VOTE] = board.figures(number, "voted")
    views = {source.store.views[view].name: figures for view, figures in by_view.items() if view is not None}
    return {"rules": by_view[None], **({"views": views} if views else {})}


def _describe_data(source: Source, design: Design, census: Census) -> dict[str, Any]:
    sizes = census.class_sizes[census.class_sizes > 0]
    return {
        "kind": source.store.kind,
        "samples": sizes.sum(),
        "unlabelled": source.store.n_rows - sizes.sum(),
        "groups": census.n_units if census.grouped else None,
        "classes": len(sizes),
        "largest_class": sizes.max(),
        "smallest_class": sizes.min(),
        "classes_of_one": np.count_nonzero(sizes == 1),
        "members": source.setting.n_members,
        "splits": design.resampling.n_splits,
        "shared_splits": len(design.common_splits),
    }
