"""What a run says of itself, on a cluster or in memory."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from importlib.metadata import version
from typing import Any

from polyfuse.core.interfaces.runner import Runner
from polyfuse.flows.report.document import Report
from polyfuse.flows.report.html import render_html
from polyfuse.flows.report.observer import observer
from polyfuse.flows.report.pages.reading_notes import with_notes
from polyfuse.storage.run import Run, plain
from polyfuse.storage.store import Store


@dataclass(kw_only=True)
class Record:
    job: str
    inputs: dict[str, Store] = field(default_factory=dict)
    parameters: dict[str, Any] = field(default_factory=dict)
    started: float = field(default_factory=time.perf_counter)

    def origin(self) -> dict[str, Any]:
        """Return all that decides the result."""
        return {
            "job": self.job,
            "version": version("polyfuse"),
            "inputs": {role: store.digest for role, store in self.inputs.items()},
            "parameters": plain(self.parameters),
        }

    def conclude(
        self, findings: dict[str, Any], report: Report, runner: Runner, warnings: Sequence[str] = ()
    ) -> tuple[dict[str, Any], Report]:
        """Return the summary, and the report with the notes on its inputs and its provenance."""
        execution = {
            "scheduler": runner.scheduler,
            "threads": runner.threads,
            "tasks": runner.n_tasks,
            "flow_run_id": observer().flow_run_id,
            "seconds": round(time.perf_counter() - self.started, 2),
        }
        summary = plain({"verdict": report.verdict, **findings, **self.origin(), "execution": execution})
        provenance = {
            "polyfuse": summary["version"],
            **{f"{role} (SHA-256)": store.digest for role, store in self.inputs.items()},
            **{name: str(value) for name, value in summary["parameters"].items() if value not in (None, [])},
        }
        report = replace(report, warnings=[*report.warnings, *warnings], provenance=provenance)
        return summary, with_notes(report, self.inputs.values())

    def write(self, run: Run, summary: dict[str, Any], report: Report) -> None:
        templates = any(store.kind == "features" for store in self.inputs.values())
        run.publish(summary, render_html(report), templates=templates)
