"""Evaluates members of which few answers, or none, can be checked: the stages in their order."""

from collections.abc import Iterator
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from polyfuse.core.classifiers.evaluation import Evaluation, evaluate_classifiers
from polyfuse.core.codes import Array
from polyfuse.core.crowd.consensus import Consensus
from polyfuse.core.crowd.crowd_findings import disputes, labels_needed, member_table, to_label
from polyfuse.core.crowd.crowd_fuser import CrowdFuser
from polyfuse.core.crowd.headcount import Survey
from polyfuse.core.crowd.labelled import CONSENSUS, labelled_part
from polyfuse.core.crowd.newcomers import stand_ins
from polyfuse.core.crowd.ranked import MOST_PLACES
from polyfuse.core.errors import InputError, listing
from polyfuse.core.interfaces.dataset import Dataset
from polyfuse.core.interfaces.model import Columns, Model, blank
from polyfuse.core.interfaces.progress import stage
from polyfuse.core.interfaces.runner import Runner
from polyfuse.core.interfaces.workspace import Workspace
from polyfuse.core.request import Request
from polyfuse.core.rules.anchored import AnchoredStacking, DawidSkene
from polyfuse.core.rules.votes import Vote
from polyfuse.core.verdict.recommendation import BASELINE, GUESS

FEWEST_LABELS = 10  # With fewer, nothing can be held out to any purpose.
# Shares of unlabelled samples: from these on they are more than blanks, and worth learning from.
_MORE_THAN_BLANKS, _INSTRUCTIVE = 0.01, 0.2
_MOST_CELLS = 2**26  # Of a sparse crowd's labelled samples, if each member is to have a column.
_MOST_COLUMNS, _ENOUGH_ANSWERS = 10_000, 20  # Members, and the labelled answers of each, for a column each.
_WITHOUT_TRUTH = (DawidSkene.name, Vote.name)
_BY_RELIABILITY = (BASELINE, GUESS, Vote.name, DawidSkene.name, AnchoredStacking.name)
_HOLDING_OUT = ("replicates", "folds", "stratify", "no_time")  # Options that are merely idle without truth.


@dataclass(frozen=True)
class CrowdEvaluation:
    findings: dict[str, Any]  # What summary.json holds.
    model: Model
    held_out: Evaluation | None
    members: Columns
    to_label: Columns
    notes: list[str]


def survey_if_needed(runner: Runner, data: Dataset, request: Request) -> Survey | None:
    """Return a survey of the answers, unless the plain evaluation does all that can be done."""
    if data.kind != "outputs":
        return None
    n_open = np.count_nonzero(data.read("truth") < 0) if "truth" in data else data.n_rows
    if _names_consensus(request) or data.is_sparse or n_open >= _MORE_THAN_BLANKS * data.n_rows:
        return Survey.of(runner, data)
    if not data.manifest.get("has_missing") or data.shape("class")[0] < 2:
        return None
    return survey if (survey := Survey.of(runner, data)).is_crowd else None


def evaluate_crowd(workspace: Workspace, survey: Survey, request: Request) -> CrowdEvaluation:
    data, runner = survey.source.data, workspace.runner
    truth = data.read("truth") if "truth" in data else np.empty(0, int)
    sizes = np.bincount(truth[truth >= 0])
    can_hold_out = sizes.sum() == data.n_rows or (
        sizes.sum() >= FEWEST_LABELS and np.count_nonzero(sizes) > 1 and sizes.max() > 1
    )
    notes = survey.notes + ([] if can_hold_out else _check_without_truth(request, survey.shape[0]))
    consensus = _learn(workspace, survey)
    members = member_table(runner, survey, consensus)
    model: Model
    model = unaided = CrowdFuser(
        name=next(name for name in _WITHOUT_TRUTH if can_hold_out or name in (request.rules or [name])),
        consensus=consensus,
        classes=survey.classes,
        other_labels=survey.other_labels,
        members=data.read("member"),
        polarity=data.read("polarity"),
        takes_strangers=survey.is_crowd,
        habits=data.habits,
    )
    held_out, needed = None, labels_needed()
    if can_hold_out:
        held_out, model = _hold_out(workspace, survey, unaided, request, members["labelled"])
        findings = held_out.findings
        needed = labels_needed(findings["interval"]) if findings["metric"] == "accuracy" else needed
    else:
        findings = _unknown(unaided)
        for name in ("member", "reliability"):
            workspace.results.put(name, members[name], ["member"])
    n_labelled = int(sizes.sum())
    findings = findings | {
        "data": {"kind": data.kind, "classes": len(survey.classes)}
        | findings.get("data", {})
        | {"samples": n_labelled, "unlabelled": data.n_rows - n_labelled, "members": survey.shape[0]}
        | {"answers": survey.n_answers.sum(), "sparse_crowd": survey.is_crowd},
        "reliability": dict(zip(unaided.kept_names, members["reliability"].tolist(), strict=True)),
        "labels_needed": {str(half): size for half, size in needed.items()},
        "disputed": disputes(runner, survey, members) if n_labelled else [],
    }
    return CrowdEvaluation(findings, model, held_out, members, to_label(survey, needed, request.seed), notes)


def fused_labels(model: Model, data: Dataset) -> Iterator[Columns]:
    """Yield the decision on every sample, beside its true label if it has one."""
    first = 0
    for block in model.stream(data, Runner(), model):
        rows = slice(first, first := first + len(block["id"]))
        if "truth" in data:
            truth = data.read("truth", rows)
            block["truth"] = blank(data.read("class")[np.maximum(truth, 0)], truth < 0)
        yield block


@stage("Learning from the members' agreement")
def _learn(workspace: Workspace, survey: Survey) -> Consensus:
    source, runner = survey.source, workspace.runner
    if (found := workspace.scratch.load(CONSENSUS)) is None:
        learning = source.read, source.parts(runner.threads), survey.shape
        small = len(source.blocks) == 1  # Then a round takes less time than sending a task.
        found = (
            runner.run(Consensus.learn, Runner(), *learning) if small else Consensus.learn(runner, *learning)
        )
        workspace.scratch.save(CONSENSUS, found)
    return found  # type: ignore[no-any-return]


def _hold_out(
    workspace: Workspace, survey: Survey, unaided: CrowdFuser, request: Request, n_checked: Array
) -> tuple[Evaluation, Model]:
    """The consensus has seen the held-out samples' answers, but no true label at all."""
    data, plain = survey.source.data, set(request.rules) <= set(_BY_RELIABILITY)
    plain &= not request.keep and request.costs is None and request.budget is None
    too_many = len(n_checked) > _MOST_COLUMNS
    n_labelled = np.count_nonzero(data.read("truth") >= 0)
    unwieldy = n_checked.mean() < _ENOUGH_ANSWERS or n_labelled * len(n_checked) > _MOST_CELLS
    if not (data.is_sparse and (too_many or (plain and unwieldy))):
        learns = (
            survey.is_crowd or _names_consensus(request) or n_labelled <= (1 - _INSTRUCTIVE) * data.n_rows
        )
        labelled = labelled_part(workspace, survey, unaided.consensus if learns else None)
        found = evaluate_classifiers(workspace, labelled, request)
        if not survey.is_crowd or request.costs:  # A stranger has no price.
            return found, found.fuser
        # Tomorrow's workers will be unlike today's, so there is no profile to hold them against.
        return found, replace(found.fuser, stand_ins=stand_ins(found.fuser, survey.n_answers), profile=None)
    if not plain:
        raise InputError(
            f"With over {_MOST_COLUMNS:,} members there is no `keep` or `costs`, and `rules` may name only "
            f"{listing(_BY_RELIABILITY)}."
        )
    n_places = int(min(np.diff(data.read("answer_end"), prepend=0).max(), MOST_PLACES))
    labelled = labelled_part(workspace, survey, unaided.consensus, n_places)
    found = evaluate_classifiers(
        workspace, labelled, replace(request, rules=request.rules or _BY_RELIABILITY)
    )
    model = replace(unaided, name=found.fuser.name, by_reliability=replace(found.fuser, profile=None))
    findings = found.findings | {"kept": model.kept_names, "checks": {}, "by_reliability": True}
    return replace(found, findings=findings), model


def _names_consensus(request: Request) -> bool:
    return not {DawidSkene.name, AnchoredStacking.name}.isdisjoint(request.rules)


def _check_without_truth(request: Request, n_members: int) -> list[str]:
    """Refuse what only true labels could give. Return a note on the options that have no effect."""
    lack = f"takes true labels: {FEWEST_LABELS} at least, of two classes or more. Pass `truth`"
    if n_members == 1:
        raise InputError(
            f"The data was read as one member, so there is nothing to fuse, and judging it {lack}. "
            "Columns that each hold a member's probability need true labels too, to name the classes."
        )
    for name in request.rules:
        if name not in _WITHOUT_TRUTH:
            raise InputError(f"The rule '{name}' {lack}, or choose from {listing(_WITHOUT_TRUTH)}.")
    given = [
        field.name
        for field in fields(request)
        if field.name not in ("rules", "seed")
        and not np.array_equal(getattr(request, field.name), getattr(Request, field.name))
    ]
    for name in given:
        if name not in _HOLDING_OUT:
            raise InputError(f"`{name}` {lack}, or leave it out.")
    return [f"Nothing is held out, so these options have no effect: {listing(given)}."] * bool(given)


def _unknown(fuser: CrowdFuser) -> dict[str, Any]:
    return {
        "recommended": fuser.name,
        "protocol": "none",
        "metric": "accuracy",
        "estimate": None,
        "interval": None,
        "fuse": True,
        "kept": fuser.kept_names,
        "rules": {},
    }
