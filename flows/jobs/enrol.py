"""`polyfuse enrol`: changes who is in a saved gallery."""

from typing import Annotated, Any

import numpy as np
from pydantic import Field

from polyfuse.core.errors import InputError
from polyfuse.core.identification.changing import refitted, regated, with_templates, without
from polyfuse.core.identification.enrolled import EnrolledGallery, require_gallery
from polyfuse.core.identification.template_source import TemplateSource, roster_of
from polyfuse.core.interfaces.model import Model
from polyfuse.core.names import composed
from polyfuse.flows.cluster.connecting import connect
from polyfuse.flows.jobs.identify import Fpir
from polyfuse.flows.jobs.inputs import open_data
from polyfuse.flows.jobs.options import Location, Names, Scheduler, Workers
from polyfuse.flows.report.observer import observer
from polyfuse.flows.report.pages.identify_changes import enrolment_report
from polyfuse.storage.arrays import MANIFEST, Arrays
from polyfuse.storage.claim import lock
from polyfuse.storage.folder import WORK
from polyfuse.storage.models import change_model, model_in
from polyfuse.storage.option_groups import Group
from polyfuse.storage.reading import Reading
from polyfuse.storage.temporary import temporary_folder

GalleryRun = Annotated[Location, Field(description="The folder that identify wrote.")]


def enrol(
    run: GalleryRun,
    data: Annotated[
        Names, Field(description="Labelled templates to add: a store, or plain files."), Group.USUAL
    ] = [],  # noqa: B006
    remove: Annotated[Names, Field(description="A user to remove, before any are added."), Group.USUAL] = [],  # noqa: B006
    remove_template: Annotated[Names, Field(description="The id of a template to remove."), Group.USUAL] = [],  # noqa: B006
    refit: Annotated[
        bool, Field(description="Then fit again on all who are enrolled, which moves every score.")
    ] = False,
    fpir: Annotated[Fpir, Field(description="Set the threshold anew, for this share of strangers.")] = None,
    reading: Reading = Reading(),
    scheduler: Scheduler = None,
    workers: Workers = None,
) -> dict[str, Any]:
    """Add users or templates to a saved gallery, or remove them. Nobody else's scores move."""
    removing = bool(remove or remove_template)
    if not (data or removing or refit or fpir):
        raise InputError("There is nothing to do. Give templates to add, or `remove`, `refit` or `fpir`.")
    fuser = model_in(run).folder
    folder, before, notes = fuser.parent, list[EnrolledGallery](), list[str]()

    def change(model: Model, home: Arrays) -> Model:
        before.append(gallery := require_gallery(model))
        executor.require(fuser, MANIFEST)
        if removing:
            gallery = without(
                gallery, np.array(list(map(composed, remove)), "T"), np.array(remove_template, "T"), home
            )
        if data:
            store = open_data(data, reading.after(gallery.habits), copy, executor)
            executor.require(store.arrays.folder, MANIFEST)
            source = TemplateSource.of(store, gallery.matcher.views, gallery.columns)
            gallery = with_templates(gallery, executor, source, roster_of(store), home)
            notes.extend(store.manifest.get("notes", []))
            notes.extend(
                f"{one['id']} failed to enrol: {one['reason']}." for one in store.manifest.get("failures", [])
            )
        if not len(gallery.users) or not refit:
            return regated(gallery, executor, fpir)
        return refitted(gallery, executor, fpir, home)

    with (
        lock(folder),
        temporary_folder(folder, shared=bool(scheduler)) as copy,
        connect(scheduler, workers) as executor,
    ):
        after = require_gallery(change_model(fuser, change, forget=removing))
        if removing:
            folder.remove(WORK)  # An interrupted identify may have left templates there.
    observer().show(enrolment_report(before[0], after, refit, notes), str(folder))
    return {"output": str(folder), **after.size, "threshold": after.gate.threshold}
