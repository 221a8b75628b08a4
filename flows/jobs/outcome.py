"""Evaluates data of any kind. The command and `polyfuse.evaluate` both come here."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any

from polyfuse.core.interfaces.dataset import Dataset
from polyfuse.core.interfaces.model import Columns, Model
from polyfuse.core.interfaces.workspace import Workspace
from polyfuse.core.request import Request
from polyfuse.flows.report.document import Report
from polyfuse.storage.models import save_model
from polyfuse.storage.run import Run

if TYPE_CHECKING:
    from polyfuse.core.crowd.headcount import Survey


@dataclass(frozen=True)
class Outcome:
    findings: dict[str, Any]
    model: Model
    report: Report
    warnings: list[str] = field(default_factory=list)
    # By file name, such as mistakes.csv. A function yields the blocks of a large one.
    tables: dict[str, Columns | Callable[[], Iterable[Columns]]] = field(default_factory=dict)

    def write(self, run: Run) -> None:
        from polyfuse.storage.decisions import write_decisions

        save_model(self.model, run.fuser)
        for name, columns in self.tables.items():
            write_decisions(
                f"{run.products}/{name}", columns() if callable(columns) else [columns], overwrite=True
            )


def outcome_of(workspace: Workspace, data: Dataset, request: Request) -> Outcome:
    return (_of_matchers if data.kind in ("scores", "trials") else _of_classifiers)(workspace, data, request)


def _of_matchers(workspace: Workspace, data: Dataset, request: Request) -> Outcome:
    from polyfuse.core.matchers.matcher_evaluation import evaluate_matchers
    from polyfuse.flows.report.pages.matcher_page import matcher_report

    findings, fuser, plots = evaluate_matchers(workspace, data, request)
    return Outcome(findings, fuser, matcher_report(findings, plots), tables={"mistakes.csv": plots.mistakes})


def _of_classifiers(workspace: Workspace, data: Dataset, request: Request) -> Outcome:
    from polyfuse.core.classifiers.evaluation import evaluate_classifiers
    from polyfuse.core.crowd.crowd_evaluation import survey_if_needed
    from polyfuse.flows.jobs.extraction import acquisition
    from polyfuse.flows.report.pages.classifier_page import classifier_report

    if survey := survey_if_needed(workspace.runner, data, request):
        return _of_crowd(workspace, survey, request)
    found = evaluate_classifiers(workspace, data, request)
    findings, plots = found.findings, found.plots
    accuracy = findings["rules"][findings["recommended"]]["accuracy"]
    acquired, failures = acquisition(
        data, findings["estimate"] if findings["metric"] == "accuracy" else accuracy
    )
    return Outcome(
        findings | acquired,
        found.fuser,
        classifier_report(findings, plots),
        failures,
        {"mistakes.csv": plots.mistakes},
    )


def _of_crowd(workspace: Workspace, survey: "Survey", request: Request) -> Outcome:
    from polyfuse.core.crowd.crowd_evaluation import evaluate_crowd, fused_labels
    from polyfuse.flows.report.pages.crowd_page import crowd_report

    found = evaluate_crowd(workspace, survey, request)
    outcome = Outcome(found.findings, found.model, crowd_report(found), found.notes)
    outcome.tables["members.csv"] = found.members
    if found.held_out:
        outcome.tables["mistakes.csv"] = found.held_out.plots.mistakes
    if found.findings["data"]["unlabelled"]:
        outcome.tables["labels.csv"] = partial(fused_labels, found.model, survey.source.data)
        outcome.tables["to-label.csv"] = found.to_label
    return outcome
