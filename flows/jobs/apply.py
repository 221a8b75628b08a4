"""`polyfuse apply`: a saved fuser or gallery on new data."""

from collections.abc import Iterable, Iterator
from importlib import import_module
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from polyfuse.core.codes import Array
from polyfuse.core.errors import RunError, counted
from polyfuse.core.interfaces.progress import stage
from polyfuse.flows.cluster.connecting import connect
from polyfuse.flows.jobs.inputs import open_data
from polyfuse.flows.jobs.options import Data, Location, Overwrite, Scheduler, Workers
from polyfuse.flows.report.model import Report
from polyfuse.flows.report.observer import observer
from polyfuse.storage.arrays import MANIFEST
from polyfuse.storage.decisions import guard_decisions, write_decisions
from polyfuse.storage.folder import Folder
from polyfuse.storage.models import load_model, model_in
from polyfuse.storage.reading import Reading
from polyfuse.storage.run import read_summary
from polyfuse.storage.temporary import temporary_folder

# Each has `decide(fuser, store, executor)`, which yields blocks of columns in the data's order.
_DECIDERS = {"gallery": "identification"}
Block = dict[str, Array]


def apply(
    run: Annotated[Location, Field(description="The folder that evaluate or identify wrote.")],
    data: Data,
    output: Annotated[Location, Field(description="The decisions: a .csv, .csv.gz, .parquet or .zarr.")],
    reading: Reading = Reading(),
    overwrite: Overwrite = False,
    scheduler: Scheduler = None,
    workers: Workers = None,
) -> dict[str, Any]:
    """Run a saved fuser or gallery on new data."""
    folder, fuser = Folder.at(run), model_in(run)
    guard_decisions(output, overwrite=overwrite, inputs=[run, *data, reading.truth])
    summary = read_summary(folder)
    saved = fuser.attributes()
    model = None if saved["kind"] in _DECIDERS else load_model(fuser)
    reading = reading.after(model.habits if model else saved["reading"])
    with (
        temporary_folder(
            Folder.at(output), shared=bool(scheduler)
        ) as copy,  # Where plain files are ingested.
        connect(scheduler, workers) as executor,
    ):
        store = open_data(data, reading, copy, executor)
        for arrays in (fuser, store.arrays):
            executor.require(arrays.folder, MANIFEST)
        if model:  # Each worker loads the model once, so that it is never sent with a task.
            blocks = model.stream(store, executor, executor.submit(load_model, fuser))
        else:
            blocks = import_module(f"polyfuse.flows.{_DECIDERS[saved['kind']]}.apply").decide(
                fuser, store, executor
            )
        blocks = with_failures(_of_one_run(blocks, folder, summary), store.manifest.get("failures", []))
        counts = _write(output, blocks, model.n_kept if model else saved.get("n_kept", 0), overwrite)
    warnings = list(store.manifest.get("notes", []))
    if counts["incomplete"]:
        incomplete = counted(counts["incomplete"], "sample")
        warnings.append(f"A kept member is missing from {incomplete}: see the column members_used.")
    verdict = (
        f"Decided on {counted(counts['samples'], 'sample')}, and rejected {counts['rejected']:,} of them."
    )
    observer().show(Report("Decisions", verdict, warnings=warnings), str(Folder.at(output)))
    return {"output": str(Folder.at(output)), **counts}


def _of_one_run(blocks: Iterable[Block], run: Folder, summary: dict[str, Any]) -> Iterator[Block]:
    """Tasks read the fuser as they go, so a run that was replaced meanwhile may have given them two."""
    yield from blocks
    if read_summary(run) != summary:
        raise RunError(f"{run} was replaced while it was being applied. Nothing was written; apply it again.")


@stage("Deciding")
def _write(output: str, blocks: Iterable[Block], n_kept: int, overwrite: bool) -> dict[str, int]:
    counts = dict.fromkeys(("samples", "rejected", "incomplete"), 0)

    def tallied(block: Block) -> Block:
        counts["samples"] += len(block["id"])
        counts["rejected"] += int(block["rejected"].sum())
        counts["incomplete"] += int(
            np.count_nonzero(np.ma.filled(block.get("members_used", n_kept) < n_kept, False))
        )
        return block

    write_decisions(output, map(tallied, blocks), overwrite=overwrite)
    return counts


def with_failures(blocks: Iterable[Block], failures: list[dict[str, Any]]) -> Iterator[Block]:
    """Add a rejected row, at the end, for each image that gave no features."""
    last: Block = {}
    for last in blocks:
        yield last
    if size := len(failures):
        empty = {name: np.ma.array(np.zeros(size, column.dtype), mask=True) for name, column in last.items()}
        ids, reasons = (np.array([failure[name] for failure in failures], "T") for name in ("id", "reason"))
        confidence = np.zeros(size, last["confidence"].dtype)
        yield empty | {
            "id": ids,
            "confidence": confidence,
            "rejected": np.ones(size, bool),
            "reason": reasons,
        }
