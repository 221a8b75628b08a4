"""What every job that writes a run does before and after its own stages."""

import hashlib
import json
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from polyfuse.core.interfaces.workspace import Workspace
from polyfuse.flows.cluster.workers import software
from polyfuse.flows.jobs.drift import with_drift
from polyfuse.flows.jobs.inputs import open_data
from polyfuse.flows.jobs.record import Record
from polyfuse.flows.report.document import Report
from polyfuse.flows.report.observer import observer
from polyfuse.storage.arrays import MANIFEST
from polyfuse.storage.checkpoints import Checkpoints
from polyfuse.storage.folder import Folder
from polyfuse.storage.guard import Inputs
from polyfuse.storage.reading import Reading
from polyfuse.storage.run import REPORT, Run, write_run
from polyfuse.storage.store import Store

if TYPE_CHECKING:
    from polyfuse.flows.cluster.executor import Executor


@dataclass(kw_only=True)
class Session(Record):
    """A claimed run and a connected cluster. Call `open` for each input, then `begin`, then `publish`."""

    run: Run
    executor: "Executor"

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
        self.parameters = parameters
        origin = json.dumps([self.origin(), software()], sort_keys=True)
        self.run.resume(hashlib.sha256(origin.encode()).hexdigest()[:32])

    def publish(
        self, findings: dict[str, Any], report: Report, warnings: Sequence[str] = ()
    ) -> dict[str, Any]:
        if previous := observer().previous_run:
            findings, report = with_drift(findings, report, self.run, self.origin(), Folder.at(previous))
        summary, report = self.conclude(findings, report, self.executor, warnings)
        self.write(self.run, summary, report)
        observer().show(report, f"{self.run.folder}/{REPORT}")
        return summary


@contextmanager
def start(
    job: str, output: str, inputs: Inputs, *, overwrite: bool, scheduler: Any, workers: int | None
) -> Iterator[Session]:
    from polyfuse.flows.cluster.connecting import connect  # `polyfuse.evaluate` does without Dask.

    with (
        write_run(Folder.at(output), overwrite=overwrite, inputs=inputs) as run,
        connect(scheduler, workers) as executor,
    ):
        if scheduler:  # Tasks write to the run, so its folder must be the same one everywhere.
            run.work.put("probe", uuid.uuid4().bytes)
            executor.require(run.work, "probe")
        yield Session(job=job, run=run, executor=executor)
