"""What every job that writes a run does before and after its own stages."""

import hashlib
import json
import time
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from importlib.metadata import version
from typing import Any

from polyfuse.core.interfaces.workspace import Workspace
from polyfuse.flows.cluster.connecting import connect
from polyfuse.flows.cluster.executor import Executor
from polyfuse.flows.cluster.workers import software
from polyfuse.flows.jobs.drift import with_drift
from polyfuse.flows.jobs.inputs import open_data
from polyfuse.flows.report.html import render_html
from polyfuse.flows.report.model import Report
from polyfuse.flows.report.observer import observer
from polyfuse.storage.arrays import MANIFEST
from polyfuse.storage.checkpoints import Checkpoints
from polyfuse.storage.folder import Folder
from polyfuse.storage.guard import Inputs
from polyfuse.storage.reading import Reading
from polyfuse.storage.run import REPORT, Run, plain, write_run
from polyfuse.storage.store import Store


@dataclass
class Session:
    """A claimed run and a connected cluster. Call `open` for each input, then `begin`, then `publish`."""

    job: str
    run: Run
    executor: Executor
    inputs: dict[str, Store] = field(default_factory=dict)
    parameters: dict[str, Any] = field(default_factory=dict)
    started: float = field(default_factory=time.perf_counter)

    def open(self, data: list[str], reading: Reading, role: str = "data") -> Store:
        """Open a store, or ingest plain files on the way."""
        store = self.inputs[role] = open_data(data, reading, self.run.inputs / role, self.executor)
        self.executor.require(store.arrays.folder, MANIFEST)
        return store

    @property
    def workspace(self) -> Workspace:
        return Workspace(self.executor, self.run.results, Checkpoints(self.run.scratch))

    def begin(self, **parameters: Any) -> None:
        """Record all that decides the result. An interrupted run resumes only if that is unchanged."""
        self.parameters = plain(parameters)
        origin = json.dumps([self._origin(), software()], sort_keys=True)
        self.run.resume(hashlib.sha256(origin.encode()).hexdigest()[:32])

    def publish(
        self, findings: dict[str, Any], report: Report, warnings: Sequence[str] = ()
    ) -> dict[str, Any]:
        if previous := observer().previous_run:
            findings, report = with_drift(findings, report, self.run, self._origin(), Folder.at(previous))
        execution = {
            "scheduler": self.executor.scheduler,
            "threads": self.executor.threads,
            "tasks": self.executor.n_tasks,
            "flow_run_id": observer().flow_run_id,
            "seconds": round(time.perf_counter() - self.started, 2),
        }
        summary: dict[str, Any] = plain(
            {"verdict": report.verdict, **findings, **self._origin(), "execution": execution}
        )
        provenance = {
            "polyfuse": summary["version"],
            **{f"{role} (SHA-256)": store.digest for role, store in self.inputs.items()},
            **{name: str(value) for name, value in self.parameters.items() if value not in (None, [])},
        }
        notes = [note for store in self.inputs.values() for note in store.manifest.get("notes", [])]
        report = replace(report, warnings=[*report.warnings, *warnings, *notes], provenance=provenance)
        templates = any(store.kind == "features" for store in self.inputs.values())
        self.run.publish(summary, render_html(report), templates=templates)
        observer().show(report, f"{self.run.folder}/{REPORT}")
        return summary

    def _origin(self) -> dict[str, Any]:
        return {
            "job": self.job,
            "version": version("polyfuse"),
            "inputs": {role: store.digest for role, store in self.inputs.items()},
            "parameters": self.parameters,
        }


@contextmanager
def start(
    job: str, output: str, inputs: Inputs, *, overwrite: bool, scheduler: Any, workers: int | None
) -> Iterator[Session]:
    with (
        write_run(Folder.at(output), overwrite=overwrite, inputs=inputs) as run,
        connect(scheduler, workers) as executor,
    ):
        if scheduler:  # Tasks write to the run, so its folder must be the same one everywhere.
            run.work.put("probe", uuid.uuid4().bytes)
            executor.require(run.work, "probe")
        yield Session(job, run, executor)
