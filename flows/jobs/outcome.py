"""Evaluates data of any kind. The command and `polyfuse.evaluate` both come here."""

from dataclasses import dataclass, field
from typing import Any

from polyfuse.core.interfaces.dataset import Dataset
from polyfuse.core.interfaces.model import Columns, Model
from polyfuse.core.interfaces.workspace import Workspace
from polyfuse.core.request import Request
from polyfuse.flows.report.model import Report
from polyfuse.storage.models import save_model
from polyfuse.storage.run import Run


@dataclass(frozen=True)
class Outcome:
    findings: dict[str, Any]
    model: Model
    report: Report
    warnings: list[str] = field(default_factory=list)
    tables: dict[str, Columns] = field(default_factory=dict)  # By file name, such as mistakes.csv.

    def write(self, run: Run) -> None:
        from polyfuse.storage.decisions import write_decisions

        save_model(self.model, run.fuser)
        for name, columns in self.tables.items():
            write_decisions(f"{run.products}/{name}", [columns], overwrite=True)


def outcome_of(workspace: Workspace, data: Dataset, request: Request) -> Outcome:
    return (_of_matchers if data.kind in ("scores", "trials") else _of_classifiers)(workspace, data, request)


def _of_matchers(workspace: Workspace, data: Dataset, request: Request) -> Outcome:
    from polyfuse.core.matchers.matcher_evaluation import evaluate_matchers
    from polyfuse.flows.report.pages.matcher_page import matcher_report

    findings, fuser, plots = evaluate_matchers(workspace, data, request)
    return Outcome(findings, fuser, matcher_report(findings, plots), tables={"mistakes.csv": plots.mistakes})


def _of_classifiers(workspace: Workspace, data: Dataset, request: Request) -> Outcome:
    from polyfuse.core.classifiers.evaluation import evaluate_classifiers
    from polyfuse.flows.jobs.extraction import acquisition
    from polyfuse.flows.report.pages.classifier_page import classifier_report

    found = evaluate_classifiers(workspace, data, request)
    findings, plots = found.findings, found.plots
    acquired, failures = acquisition(data, findings["estimate"])
    return Outcome(
        findings | acquired,
        found.fuser,
        classifier_report(findings, plots),
        failures,
        {"mistakes.csv": plots.mistakes},
    )
