"""The `identify` job."""

from contextlib import suppress
from typing import Annotated, Any, Literal

from pydantic import Field

from polyfuse.core.alignment import column_names
from polyfuse.core.applying import with_failures
from polyfuse.core.errors import InputError
from polyfuse.core.identification.identifying import Identification, identify_probes
from polyfuse.core.identification.matcher import GalleryOptions
from polyfuse.core.identification.search_rules import DISTANCE_METRICS, SEARCH_RULES
from polyfuse.core.identification.template_source import TemplateSource, probe_habits, require_features
from polyfuse.core.interfaces.progress import stage
from polyfuse.core.reduction import slices
from polyfuse.flows.jobs.extraction import acquisition
from polyfuse.flows.jobs.options import CommaSeparated, Location, Output, Overwrite, Scheduler, Workers
from polyfuse.flows.jobs.session import Session, start
from polyfuse.flows.report.pages.identify_page import identify_report
from polyfuse.storage.decisions import write_decisions
from polyfuse.storage.folder import Folder
from polyfuse.storage.models import save_model
from polyfuse.storage.option_groups import Group
from polyfuse.storage.reading import Reading
from polyfuse.storage.store import Store

_ROWS_WRITTEN = 2**16
RuleName = Literal[tuple(SEARCH_RULES)]  # type: ignore[valid-type]
DistanceName = Literal[DISTANCE_METRICS]  # type: ignore[valid-type]
Fpir = Annotated[
    float | None,
    Field(gt=0, le=1, description="The share of strangers that may be named (default: 0.01; 1 names all)."),
    Group.USUAL,
]


def identify(
    gallery: Annotated[
        Location, Field(description="Labelled templates: a store, a file, or a folder of views.")
    ],
    probes: Annotated[Location, Field(description="The templates to identify. They need no labels.")],
    output: Output,
    windows: Annotated[int, Field(ge=1, le=1024, description="Windows that each view is cut into.")] = 12,
    threshold: Annotated[
        float, Field(ge=0, le=1, description="The least weight that counts: the paper's gamma.")
    ] = 0.5,
    rules: Annotated[
        list[RuleName] | None,  # type: ignore[valid-type]
        CommaSeparated,
        Field(description="The rules to run; the first is saved (default: all, if probes have labels)."),
    ] = None,
    choose_windows: Annotated[
        bool,
        Field(description="Give the paper's rules the window count that its eq. 6 picks on the gallery."),
    ] = False,
    candidates: Annotated[
        int, Field(ge=1, le=1000, description="Candidates to list for each probe."), Group.USUAL
    ] = 10,
    fpir: Fpir = None,
    loss: Annotated[
        float, Field(gt=0, lt=1, description="The chance that calibrated-survivors may drop the true user.")
    ] = 0.01,
    reading: Reading = Reading(),
    overwrite: Overwrite = False,
    workers: Workers = None,
    scheduler: Scheduler = None,
    metric: Annotated[
        DistanceName | None,
        Field(description="Rank by this plain distance (default: choose one on the gallery)."),
        Group.USUAL,
    ] = None,
) -> dict[str, Any]:
    """Enrol a gallery, rank its users for each probe, and save the gallery for `apply`."""
    paths = [gallery, probes, reading.truth, reading.subjects]
    with start(
        "identify", output, paths, overwrite=overwrite, scheduler=scheduler, workers=workers
    ) as session:
        store = session.open([gallery], reading, "gallery")
        require_features(store)
        reading = reading.model_copy(update={"kind": None, "truth": None}).after(probe_habits(store))
        asked = _open_probes(session, probes, reading, store)
        session.begin(
            windows=windows, threshold=threshold, rules=rules, choose_windows=choose_windows,
            candidates=candidates, fpir=fpir, loss=loss, metric=metric,
        )  # fmt: skip
        options = GalleryOptions(windows, threshold, loss, fpir=fpir, metric=metric)
        found = identify_probes(
            session.workspace, session.run.fuser, store, asked, rules, options, choose_windows, candidates
        )
        save_model(found.gallery, session.run.fuser)
        _write(session.run.products, found, asked, candidates)
        acquired, failures = acquisition(asked, found.findings["estimate"], enrolled=found.gallery.labels)
        return session.publish(found.findings | acquired, identify_report(found), failures)


def _open_probes(session: Session, probes: str, reading: Reading, gallery: Store) -> Store:
    """Read probes as the gallery was read. They may lack the label column that --label names."""
    try:
        store = session.open([probes], reading, "probes")
        TemplateSource.of(store, gallery.views, column_names(gallery))
    except InputError:
        if reading.label is not None:
            with suppress(InputError):  # The first error is the one to report.
                return _open_probes(session, probes, reading.model_copy(update={"label": None}), gallery)
        raise
    return store


@stage("Writing the candidates")
def _write(folder: Folder, found: Identification, probes: Store, count: int) -> None:
    parts = ((probes.ids(rows), found.lists.take(rows)) for rows in slices(probes.n_rows, _ROWS_WRITTEN))
    decisions = {"id": probes.ids(), **found.decisions}
    for name, blocks in {
        "candidates.csv": (found.gallery.candidate_rows(ids, lists, count) for ids, lists in parts),
        "decisions.csv": with_failures([decisions], probes.manifest.get("failures", [])),
        **({"mistakes.csv": [found.mistakes]} if found.mistakes else {}),
    }.items():
        write_decisions(f"{folder}/{name}", blocks, overwrite=True)
