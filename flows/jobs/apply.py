"""`polyfuse apply`: a saved fuser or gallery on new data."""

from collections.abc import Iterable, Iterator
from typing import Annotated, Any

from pydantic import Field

from polyfuse.core.applying import Application
from polyfuse.core.codes import Array
from polyfuse.core.errors import RunError
from polyfuse.core.interfaces.model import PROBABILITIES, Columns
from polyfuse.core.interfaces.progress import stage
from polyfuse.flows.cluster.connecting import connect
from polyfuse.flows.jobs.inputs import open_data
from polyfuse.flows.jobs.options import Data, DecisionsFile, Location, Overwrite, Scheduler, Workers
from polyfuse.flows.report.observer import observer
from polyfuse.flows.report.pages.decisions_page import decisions_report
from polyfuse.storage.arrays import MANIFEST, Arrays
from polyfuse.storage.decisions import guard_decisions, write_decisions
from polyfuse.storage.folder import Folder
from polyfuse.storage.models import Manifest, habits_of, load_model, model_in, on_one_version
from polyfuse.storage.option_groups import Group
from polyfuse.storage.reading import Reading
from polyfuse.storage.run import plain, read_summary
from polyfuse.storage.series import run_at
from polyfuse.storage.temporary import temporary_folder


def apply(
    run: Annotated[
        Location, Field(description="The folder that evaluate or identify wrote, or their schedule's.")
    ],
    data: Data,
    output: DecisionsFile,
    reading: Reading = Reading(),
    overwrite: Overwrite = False,
    scheduler: Scheduler = None,
    workers: Workers = None,
    probabilities: Annotated[
        bool, Field(description="Add each class's calibrated probability, as p_<class>."), Group.USUAL
    ] = False,
    accept_unlike: Annotated[
        bool,
        Field(description="Decide even if the data is unlike what was evaluated. No promise then holds."),
        Group.USUAL,
    ] = False,
) -> dict[str, Any]:
    """Run a saved fuser or gallery on new data."""
    folder = run_at(Folder.at(run))
    fuser = model_in(folder.uri)
    guard_decisions(output, overwrite=overwrite, inputs=[folder.uri, *data, reading.truth, reading.subjects])
    summary = read_summary(folder)
    reading = reading.after(habits_of(fuser))
    with (
        temporary_folder(Folder.at(output), shared=bool(scheduler)) as copy,
        connect(scheduler, workers) as executor,
    ):
        store = open_data(data, reading, copy, executor)
        for arrays in (fuser, store.arrays):
            executor.require(arrays.folder, MANIFEST)

        def decide(arrays: Arrays, saved: Manifest) -> Application:
            model = load_model(arrays, saved)
            # Each worker loads the model once, so that it is never sent with a task.
            shared = executor.submit(load_model, arrays, saved)
            applied = Application(model, store, executor, shared, probabilities, accept_unlike)
            blocks = (_spread(block, model.labels) for block in applied.blocks())
            _write(output, _of_one_run(blocks, folder, summary), overwrite)
            return applied

        applied = on_one_version(fuser.folder, decide)
    observer().show(decisions_report(applied), str(Folder.at(output)))
    found = {"unlike": applied.unlike, "figures": plain(applied.figures)}
    return {"output": str(Folder.at(output)), **applied.counts, **found}


def _spread(block: Columns, labels: Array) -> Columns:
    """Give each class's probability a column of its own."""
    if (shares := block.pop(PROBABILITIES, None)) is None:
        return block
    return block | {f"p_{label}": column for label, column in zip(labels.tolist(), shares.T, strict=True)}


def _of_one_run(blocks: Iterable[Columns], run: Folder, summary: dict[str, Any]) -> Iterator[Columns]:
    """Tasks read the fuser as they go, so a run that was replaced meanwhile may have given them two."""
    yield from blocks
    if read_summary(run) != summary:
        raise RunError(f"{run} was replaced while it was being applied. Nothing was written; apply it again.")


@stage("Deciding")
def _write(output: str, blocks: Iterable[Columns], overwrite: bool) -> None:
    write_decisions(output, blocks, overwrite=overwrite)
