"""`polyfuse verify`: decides claims against a saved gallery."""

from typing import Annotated, Any

from pydantic import Field

from polyfuse.core.applying import with_failures
from polyfuse.core.codes import MISSING, Array
from polyfuse.core.errors import InputError
from polyfuse.core.identification.claims import claim_counts, verify_claims
from polyfuse.core.identification.enrolled import require_gallery
from polyfuse.core.identification.strangers import DEFAULT_FMR
from polyfuse.core.identification.template_source import TemplateSource
from polyfuse.core.interfaces.model import Columns
from polyfuse.flows.cluster.connecting import connect
from polyfuse.flows.jobs.enrol import GalleryRun
from polyfuse.flows.jobs.inputs import open_data
from polyfuse.flows.jobs.options import Data, DecisionsFile, Overwrite, Scheduler, Workers
from polyfuse.flows.report.observer import observer
from polyfuse.flows.report.pages.identify_changes import verification_report
from polyfuse.storage.arrays import MANIFEST, Arrays
from polyfuse.storage.decisions import guard_decisions, write_decisions
from polyfuse.storage.folder import Folder
from polyfuse.storage.models import Manifest, habits_of, load_model, model_in, on_one_version
from polyfuse.storage.option_groups import Group
from polyfuse.storage.reading import Reading
from polyfuse.storage.store import Store
from polyfuse.storage.temporary import temporary_folder


def verify(
    run: GalleryRun,
    data: Data,
    output: DecisionsFile,
    fmr: Annotated[
        float, Field(gt=0, le=1, description="The share of false claims that may be accepted."), Group.USUAL
    ] = DEFAULT_FMR,
    claim: Annotated[
        str, Field(description="The column that names the user whom each probe claims to be."), Group.COLUMNS
    ] = "claim",
    reading: Reading = Reading(),
    overwrite: Overwrite = False,
    scheduler: Scheduler = None,
    workers: Workers = None,
) -> dict[str, Any]:
    """Decide whether each probe is the user that it claims to be."""
    fuser = model_in(run)
    guard_decisions(output, overwrite=overwrite, inputs=[fuser.folder.parent.uri, *data, reading.truth])
    if fuser.attributes()["kind"] != "gallery":
        require_gallery(load_model(fuser))
    with (
        temporary_folder(Folder.at(output), shared=bool(scheduler)) as copy,
        connect(scheduler, workers) as executor,
    ):
        store = open_data(data, reading.after(_claims_as_groups(habits_of(fuser), claim)), copy, executor)
        claims = _claims_in(store, claim)
        for arrays in (fuser, store.arrays):
            executor.require(arrays.folder, MANIFEST)

        def decide(arrays: Arrays, saved: Manifest) -> Columns:
            gallery = require_gallery(load_model(arrays, saved))
            probes = TemplateSource.of(store, gallery.matcher.views, gallery.columns)
            matcher = executor.submit(getattr, executor.submit(load_model, arrays, saved), "matcher")
            return {"id": store.ids(), **verify_claims(gallery, executor, matcher, probes, claims, fmr)}

        decisions, failures = on_one_version(fuser.folder, decide), store.manifest.get("failures", [])
        write_decisions(output, with_failures([decisions], failures), overwrite=overwrite)
        counts = claim_counts(
            decisions, store if "group" in store and "truth" in store else None, len(failures)
        )
    observer().show(verification_report(counts, fmr, store.manifest.get("notes", [])), str(Folder.at(output)))
    return {"output": str(Folder.at(output)), **counts}


def _claims_as_groups(habits: dict[str, Any], claim: str) -> dict[str, Any]:
    """The readers keep a claim as they keep a sample's group, so other groups are left out."""
    roles = {"group": "group", **habits.get("roles", {})}
    others = {name: "ignore" if role == "group" else role for name, role in roles.items()}
    return habits | {"roles": others | {claim: "group"}}


def _claims_in(store: Store, claim: str) -> Array:
    if "group" in store:
        return store.read("group_name")[store.read("group")]
    if "images" in store.manifest and "truth" in store and (store.read("truth") != MISSING).all():
        return store.read("class")[store.read("truth")]
    raise InputError(
        f"The data must say whom each probe claims to be: in a column {claim!r} or the one that `claim` "
        "names, as a store's `group`, or as the folder that an image is in."
    )
