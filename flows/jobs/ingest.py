"""`polyfuse ingest`: plain files in, a store out."""

from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import Annotated, Any, Literal

from pydantic import Field

from polyfuse.core.errors import InputError
from polyfuse.core.interfaces.progress import stage
from polyfuse.flows.jobs.inputs import TABLE_KINDS, read_files
from polyfuse.flows.jobs.inspect import describe
from polyfuse.flows.jobs.options import Locations, Output, Overwrite, Scheduler, Workers
from polyfuse.storage.arrays import MANIFEST
from polyfuse.storage.folder import Folder
from polyfuse.storage.option_groups import Group
from polyfuse.storage.reading import Reading
from polyfuse.storage.store import Store, StoreWriter, write_store


def ingest(
    kind: Annotated[
        Literal["features", "outputs", "scores", "images"], Field(description="What the files hold.")
    ],
    paths: Annotated[Locations, Field(description="Files, or folders of them.")],
    output: Output,
    reading: Reading = Reading(),
    append: Annotated[
        bool, Field(description="Add the samples to the store, if there is one."), Group.USUAL
    ] = False,
    contact_sheet: Annotated[
        str | None,
        Field(description="A picture to write, which shows what was located in each image."),
        Group.IMAGES,
    ] = None,
    overwrite: Overwrite = False,
    scheduler: Scheduler = None,
    workers: Workers = None,
) -> dict[str, Any]:
    """Read features, outputs, scores or images into a store."""
    reading = _reading_of(kind, reading)
    if append and overwrite:
        raise InputError("Pass --append or --overwrite, not both.")
    if contact_sheet and kind != "images":
        raise InputError("--contact-sheet is for images.")
    root = Folder.at(output)
    append = append and MANIFEST in root.names()
    inputs = [*paths, reading.truth, reading.subjects]
    sheet = None
    if contact_sheet:
        from polyfuse.storage.contact_sheet import ContactSheet

        sheet = ContactSheet(contact_sheet, overwrite=overwrite, inputs=inputs)
        if root in sheet.target.parents:
            raise InputError(f"The contact sheet cannot go inside the store {root}.")
    with ExitStack() as stack:
        writer = stack.enter_context(
            write_store(root, overwrite=overwrite or append, keep_old=append, inputs=inputs)
        )
        old = Store.open(root) if append else None  # Only now, when no other writer can supersede it.
        executor = None
        if kind == "images":
            from polyfuse.flows.cluster.connecting import connect

            executor = stack.enter_context(connect(scheduler, workers))
        reading = reading.after(old.habits if old else {})
        read = partial(read_files, paths, reading, executor=executor, sheet=sheet)
        if old is None:
            store = read(writer)
        else:
            with writer.aside() as batch:
                store = _append(old, read(batch), writer)
    return describe(store, root)


def _reading_of(kind: str, reading: Reading) -> Reading:
    if kind == "images" and reading.kind in (None, *TABLE_KINDS):
        raise InputError("Say what the images show: --kind iris, face or palm.")
    if kind != "images" and reading.kind not in (None, kind):
        raise InputError(f"--kind {reading.kind} contradicts 'ingest {kind}'.")
    return reading if kind == "images" else reading.model_copy(update={"kind": kind})


@stage("Appending")
def _append(old: Store, new: Store, writer: StoreWriter) -> Store:
    from polyfuse.storage.appending import append_samples, has_batch

    if has_batch(old, new):
        note = "Nothing was appended: the store already has these very samples. Ids would tell repeats apart."
        return replace(old, manifest=old.manifest | {"notes": [*old.manifest.get("notes", []), note]})
    return append_samples(old, new, writer)
