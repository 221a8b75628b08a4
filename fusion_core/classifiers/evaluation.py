"""Evaluates classifiers: the stages in their order."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from polyfuse.core.classifiers.breakdowns import along_order, by_column, over_time
from polyfuse.core.classifiers.budget import describe_cascade, for_cascade
from polyfuse.core.classifiers.cascade_fuser import CascadeFuser
from polyfuse.core.classifiers.final_fit import FinalFit
from polyfuse.core.classifiers.findings import (
    Plots,
    describe_data,
    expected_of,
    headline,
    plots_of,
    rule_figures,
    shown_classes,
)
from polyfuse.core.classifiers.fuser import ClassifierFuser
from polyfuse.core.classifiers.member_study import describe_members, study_members
from polyfuse.core.classifiers.passes import Passes, sample_labels
from polyfuse.core.classifiers.race import race
from polyfuse.core.classifiers.scoreboard import Scoreboard
from polyfuse.core.classifiers.setup import Setup
from polyfuse.core.codes import Array
from polyfuse.core.diversity.study import Diversity, measure_diversity, most_members
from polyfuse.core.interfaces.dataset import Dataset
from polyfuse.core.interfaces.workspace import Workspace
from polyfuse.core.request import Request
from polyfuse.core.rules import RULES
from polyfuse.core.verdict.checks import suspect_members
from polyfuse.core.verdict.confidence import calibrate
from polyfuse.core.verdict.recommendation import BASELINE, GUESS, Verdict


@dataclass(frozen=True)
class Evaluation:
    findings: dict[str, Any]  # What summary.json holds.
    fuser: ClassifierFuser
    plots: Plots


def evaluate_classifiers(workspace: Workspace, data: Dataset, request: Request) -> Evaluation:
    request = for_cascade(request, data)
    setup = Setup.of(workspace, data, request)
    source, candidates, names = setup.source, setup.candidates, setup.source.member_names
    passes = Passes(workspace, source, setup.design)
    board, verdict, finalists = race(
        passes, candidates, setup.eligible, setup.census, dropping=not request.rules
    )
    board.votes = passes.votes(len(candidates), board.n_splits)
    chosen = board.number(verdict.recommended)
    shown, class_names = shown_classes(board, chosen, data.read("class"))
    followed = passes.follow(chosen, len(candidates), board.n_splits, shown)

    sample = sample_labels(workspace, source, setup.labels)
    final = FinalFit.of(passes, candidates[chosen], followed["levels"], sample)
    final = replace(final, fuser=CascadeFuser.of(final.fuser)) if request.costs else final
    fuser, promise = final.fuser, setup.pledge and setup.pledge.waiting()
    if setup.pledge and not setup.order:
        fuser, promise = final.promised(setup.pledge, board, followed)
    diversity = (
        measure_diversity(workspace, setup.labels) if len(names) <= most_members(workspace.runner) else None
    )
    workspace.results.put("confidence", calibrate(followed["levels"]), ["margin_level"])
    for name in {"class", "truth", "id"} & data.manifest["arrays"].keys():
        workspace.results.put(name, data.read(name), data.dimensions(name))

    findings = {
        **headline(board, verdict, fuser),
        **({"promise": promise} if promise else {}),
        **rule_figures(passes, board, verdict, finalists, request.rules),
        "rules_left_out": setup.left_out,
        "data": describe_data(data, source, board, finalists) | {"copies": setup.n_copies},
        "checks": {} if source.ensemble else _checks(sample, source.setting.n_classes, names, diversity),
        "diversity": diversity.findings if diversity else None,
    }
    if setup.design.n_periods:
        findings["periods"] = over_time(workspace, setup, board, verdict.recommended) | {
            "weights": final.recency
        }
    if setup.order:
        found = findings["order"] = along_order(workspace, setup, verdict, setup.order)
        found["shuffled"], ends = findings["interval"], (*findings["interval"], *found["interval"])
        findings["interval"] = min(ends), max(ends)
    if "by" in data:
        findings["by"] = by_column(board, source.data, followed)
    if isinstance(fuser, CascadeFuser):
        findings["cascade"] = describe_cascade(board, fuser)
    elif len(names) > 1 and (request.keep or not request.rules):
        findings |= _members(passes, board, verdict, fuser, request.keep, diversity)
    return Evaluation(
        findings,
        replace(fuser, expected=expected_of(findings)),
        plots_of(board, chosen, followed, class_names, diversity, data),
    )


def _checks(
    sample: tuple[Array, Array], n_classes: int, names: list[str], diversity: Diversity | None
) -> dict[str, Any]:
    suspects = {
        kind: [names[m] for m in found] for kind, found in suspect_members(*sample, n_classes).items()
    }
    alike: dict[str, Any] = {
        kind: diversity.findings[kind] if diversity else [] for kind in ("duplicates", "constant")
    }
    return alike | suspects


def _members(
    passes: Passes,
    board: Scoreboard,
    verdict: Verdict,
    fuser: ClassifierFuser,
    keep: int | None,
    diversity: Diversity | None,
) -> dict[str, Any]:
    """Without `keep`, a quick rule stands in for the recommended one."""
    metric, rule = board.metric, verdict.leader
    if not keep:
        quick = [
            c.name for c in board.candidates if c.name not in (BASELINE, GUESS) and not RULES[c.name].costly
        ]
        rule = board.criterion(metric).best(list(dict.fromkeys(quick)))
    study = study_members(passes, rule, keep, board.n_splits)
    found: dict[str, Any] = {"member_count": {"rule": rule, "members": study.sizes, metric.key: study.values}}
    if keep and verdict.recommended not in (BASELINE, GUESS) and diversity:
        orders = np.array(list(board.counts["orders"].values()))
        found["selection"] = describe_members(
            study, fuser.kept, orders, diversity.redundancy, diversity.names
        )
    return found
