"""Evaluates classifiers: the stages in their order, and what comes of them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import ceil
from typing import Any

import numpy as np

from polyfuse.core.alignment import column_names
from polyfuse.core.classifiers.batch import Basis
from polyfuse.core.classifiers.contenders import REPLICATE_VOTE, Candidate, choose_candidates
from polyfuse.core.classifiers.design import Census, Design
from polyfuse.core.classifiers.fuser import ClassifierFuser
from polyfuse.core.classifiers.member_study import describe_members, study_members
from polyfuse.core.classifiers.passes import Passes
from polyfuse.core.classifiers.promise import settle_promise, units_to_set_aside
from polyfuse.core.classifiers.scoreboard import Scoreboard, Verdict
from polyfuse.core.classifiers.source import Source
from polyfuse.core.classifiers.task_plan import require_room_to_save
from polyfuse.core.codes import Array
from polyfuse.core.diversity.study import Diversity, measure_diversity
from polyfuse.core.errors import InputError
from polyfuse.core.interfaces.dataset import Dataset
from polyfuse.core.interfaces.workspace import Workspace
from polyfuse.core.members.ensemble import Ensemble
from polyfuse.core.reduction import State
from polyfuse.core.request import Request
from polyfuse.core.rules import RULES
from polyfuse.core.rules.bins import Bins
from polyfuse.core.rules.rule import valid_rank_edges
from polyfuse.core.splits import Resampling
from polyfuse.core.verdict.confidence import N_LEVELS, calibrate
from polyfuse.core.verdict.recommendation import BASELINE

_SHARES = (0.03, 0.1, 0.25, 0.5, 0.75)


_MOST_CLASSES = 200


@dataclass(frozen=True)
class Plots:
    """What the plots show that summary.json does not hold."""

    split_accuracies: dict[str, Array]
    levels: Array
    confusion: Array
    class_names: list[str]
    diversity: Diversity | None


def shown_classes(classes: Array, by_class: Array) -> tuple[Array, list[str]]:
    """Return each class's row in the confusion matrix, and the rows' names. Of many, the worst are shown."""
    if len(classes) <= _MOST_CLASSES:
        return np.arange(len(classes)), [str(name) for name in classes.tolist()]
    worst = np.sort(np.argsort(by_class[:, 1] - by_class[:, 0], kind="stable")[:_MOST_CLASSES])
    shown = np.full(len(classes), _MOST_CLASSES)
    shown[worst] = np.arange(_MOST_CLASSES)
    return shown, [*map(str, classes[worst].tolist()), "(all others)"]


def evaluate_classifiers(
    workspace: Workspace, data: Dataset, request: Request
) -> tuple[dict[str, Any], ClassifierFuser, Plots]:
    rules, keep, promise = request.rules, request.keep, (request.promised(data.kind) or (None, None))[1]
    source = Source.of(
        data,
        members=request.members,
        subspace=request.subspace,
        seed=request.seed,
        rank_edges=valid_rank_edges(request.rank_edges),
    )
    resampling = Resampling(
        request.folds or request.replicates, bool(request.folds), request.stratify, request.seed
    )
    data, names, census = source.data, source.member_names, Census.of(source.data)
    design = Design(resampling, units_to_set_aside(promise, census) if promise else 0)
    if resampling.folds and resampling.n_splits > (n_units := census.n_units - design.set_aside):
        raise InputError(
            f"`folds` is {resampling.n_splits}, but there are only {n_units} {census.unit} to share."
        )
    # The best member needs its own probabilities only if it may be the one saved.
    graded = source.offers == "probabilities" and (not rules or BASELINE in rules)
    source = replace(source, setting=replace(source.setting, probabilities=graded, most_members=keep))
    candidates, left_out = choose_candidates(source, rules, keep)
    eligible = _eligible(candidates, rules)
    require_room_to_save(source, [candidates[number] for number in eligible], workspace.runner)
    passes = Passes(workspace, source, design)

    orders = passes.hold_out(candidates)
    tallies, apparent = passes.tallies(len(candidates)), passes.apparent(candidates)
    board = Scoreboard(candidates, tallies, apparent, census, not resampling.folds)
    verdict = board.recommend(eligible, members_are_free=bool(source.ensemble), seed=resampling.seed)
    chosen = candidates[verdict.recommended]
    shown, class_names = shown_classes(data.read("class"), tallies["all"]["by_class"][verdict.recommended])
    details = passes.details(verdict.recommended, len(candidates), shown)
    confidence = calibrate(details["levels"])

    basis, state = passes.fit_final(chosen)
    used, kept = _members_of(source, chosen, basis, state)
    least_level, promised = None, {}
    if promise:
        counts = (
            passes.count_calibration(chosen, basis, state, kept)
            if design.set_aside
            else np.zeros((N_LEVELS, 2))
        )
        least_level, entry = settle_promise(
            promise, details["levels"], counts, confidence, design.set_aside, census
        )
        promised = {"promise": entry}
    measured = measure_diversity(workspace, passes.member_labels())
    diversity = measured.findings
    answering, fewer = _with_fewer(passes, chosen, [diversity["answered"][names[member]] for member in kept])
    fuser = ClassifierFuser(
        chosen.name,
        chosen.rule(source).setting,
        state,
        used=used,
        kept=kept,
        answering=answering,
        confidence=np.array([*fewer, confidence]),
        whole_scores=data.manifest.get("whole_scores", False),
        least_level=least_level,
        habits=data.habits,
        member_states=basis.members[0],
        **_vocabulary(source, used),
    )
    workspace.results.put("confidence", confidence, ["margin_level"])
    for name in {"class", "truth", "id"} & data.manifest["arrays"].keys():
        workspace.results.put(name, data.read(name), data.dimensions(name))

    checks = {} if source.ensemble else _checks(passes, diversity)
    findings = {
        **_headline(board, verdict, [names[member] for member in kept]),
        **promised,
        **_rule_figures(board, source, rules),
        "rules_left_out": left_out,
        "data": _describe_data(source, design, census),
        "checks": checks,
        "diversity": diversity,
    }
    if len(names) > 1 and (keep or not rules):
        rule = candidates[verdict.best_fusion].name if keep else _best_quick_rule(findings["rules"])
        study = study_members(passes, rule, keep)
        findings["member_count"] = {"rule": rule, "members": study.sizes, "accuracy": study.accuracies}
        if keep and chosen.keep:
            findings["selection"] = describe_members(
                study, kept, orders, workspace.results.read("redundancy"), names
            )
    plots = Plots(
        {c.name: board.split_accuracies(n) for n, c in enumerate(candidates) if c.view is None},
        details["levels"],
        details["confusion"],
        class_names,
        measured,
    )
    return findings, fuser, plots


def _eligible(candidates: Sequence[Candidate], rules: Sequence[str]) -> list[int]:
    """Rules that the user named are the only ones to recommend, even if the best member does as well."""
    pooled = [number for number, candidate in enumerate(candidates) if candidate.view is None]
    return pooled if not rules or BASELINE in rules else pooled[1:]


def _best_quick_rule(figures: dict[str, Any]) -> str:
    quick = [name for name in figures if name in RULES and name != BASELINE and not RULES[name].costly]
    return max(quick, key=lambda name: figures[name]["accuracy"])


def _checks(passes: Passes, diversity: dict[str, Any]) -> dict[str, Any]:
    names = passes.source.member_names
    suspects = {kind: [names[member] for member in found] for kind, found in passes.suspects().items()}
    return {"duplicates": diversity["duplicates"], "constant": diversity["constant"], **suspects}


def _members_of(source: Source, chosen: Candidate, basis: Basis, state: State) -> tuple[Array, Array]:
    """Return the members that the fuser takes, and those among them that it needs."""
    used = chosen.members(source, basis.orders[0])
    used = np.arange(source.setting.n_members) if used is None else used
    if chosen.name != BASELINE:
        return used, used
    return used, np.sort(state["order"]) if source.has_missing else state["order"][:1]


def _with_fewer(passes: Passes, chosen: Candidate, answered: list[float]) -> tuple[Array, list[Array]]:
    """Return how many members answer with some withheld and with none, and confidence for the former."""
    source, n_members, usual = passes.source, len(answered), sum(answered)
    # The best member's margin is its own record, and partial classifiers go missing only with a whole view.
    if chosen.name == BASELINE or n_members == 1 or len(source.data.views) == 1:
        return np.array([usual]), []
    sizes = sorted({1, *(min(ceil(n_members * share), n_members - 1) for share in _SHARES)})
    counts = passes.levels_with_fewer(chosen, sizes)
    return np.array([*sizes, n_members]) * usual / n_members, list(map(calibrate, counts))


def _vocabulary(source: Source, used: Array) -> dict[str, Any]:
    data, names = source.data, np.array(source.member_names)
    return {
        "classes": data.read("class"),
        "other_labels": np.empty(0, str) if source.ensemble else data.read("other_label"),
        "members": names,
        "polarity": np.ones(len(names), np.int8) if source.ensemble else data.read("polarity"),
        "ensemble": source.ensemble.keep(used) if source.ensemble else Ensemble(()),
        "columns": column_names(data),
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
    views = {source.data.views[view].name: figures for view, figures in by_view.items() if view is not None}
    return {"rules": by_view[None], **({"views": views} if views else {})}


def _describe_data(source: Source, design: Design, census: Census) -> dict[str, Any]:
    sizes = census.class_sizes[census.class_sizes > 0]
    return {
        "kind": source.data.kind,
        "samples": sizes.sum(),
        "unlabelled": source.data.n_rows - sizes.sum(),
        "groups": census.n_units if census.grouped else None,
        "classes": len(sizes),
        "largest_class": sizes.max(),
        "smallest_class": sizes.min(),
        "classes_of_one": np.count_nonzero(sizes == 1),
        "members": source.setting.n_members,
        "splits": design.resampling.n_splits,
        "shared_splits": len(design.common_splits),
    }
