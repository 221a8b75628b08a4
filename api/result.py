"""`polyfuse.evaluate`: the command's own code, on arrays and data frames, in this thread."""

import html
import os
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from threadpoolctl import threadpool_limits

from polyfuse.core.interfaces.dataset import MemoryGroup
from polyfuse.core.interfaces.workspace import Workspace
from polyfuse.core.request import Request
from polyfuse.flows.jobs.evaluate import request_of
from polyfuse.flows.jobs.outcome import Outcome, outcome_of
from polyfuse.flows.jobs.record import Record
from polyfuse.flows.report.document import Report
from polyfuse.flows.report.html import render_html
from polyfuse.held import read_held, split_options
from polyfuse.loaded import Fuser
from polyfuse.storage.folder import Folder
from polyfuse.storage.run import write_run


@dataclass(frozen=True, repr=False)
class Result:
    """An evaluation. `summary` is what summary.json holds, and a notebook shows the report."""

    summary: dict[str, Any]
    _report: Report
    _outcome: Outcome
    _results: MemoryGroup
    _record: Record

    @cached_property
    def fuser(self) -> Fuser:
        return Fuser(self._outcome.model)

    def save(self, run: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Write the folder that the command writes."""
        with write_run(Folder.at(run), overwrite=overwrite) as written:
            self._results.copy_to(written.results)
            self._outcome.write(written)
            self._record.write(written, self.summary, self._report)

    def __repr__(self) -> str:
        report = self._report
        return "\n".join([report.verdict, *report.details, *(f"Warning: {text}" for text in report.warnings)])

    def _repr_html_(self) -> str:
        """In a frame of its own, the page's style leaves the notebook alone."""
        page = html.escape(render_html(self._report))
        return f'<iframe title="Report" style="width:100%;height:48em;border:0" srcdoc="{page}"></iframe>'


def evaluate(outputs: Any, truth: Any = None, *, kind: str | None = None, **options: Any) -> Result:
    """Say which members to keep, how to fuse them, and how good the result is.

    `outputs` is a NumPy array, a pandas, polars or Arrow table, or a dict with one of those for each member,
    in any layout that the command reads. `truth` holds the true classes, unless a column `label` does.
    `kind` is "features" or "scores" where the data are no classifiers' outputs. `options` are the command's,
    such as `keep=5`. Those that name a column, such as `group`, also take its values.

    >>> votes = [["a", "a", "b"], ["b", "b", "b"], ["a", "b", "a"], ["a", "b", "b"]] * 10
    >>> evaluate(votes, ["a", "b", "a", "b"] * 10, rules="vote").summary["estimate"]
    1.0
    """
    reading, others = split_options({"kind": kind, **options})
    request: Request = request_of(others)
    record, results = Record(job="evaluate"), MemoryGroup()
    data = record.inputs["data"] = read_held(outputs, truth, reading)
    record.parameters = request.parameters(data.kind)
    workspace = Workspace(results=results)
    with threadpool_limits(1):  # As on a cluster, so that sums come out the same.
        outcome = outcome_of(workspace, data, request)
    summary, report = record.conclude(outcome.findings, outcome.report, workspace.runner, outcome.warnings)
    return Result(summary, report, outcome, results, record)
