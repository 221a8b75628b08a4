"""The `identify` job."""

from contextlib import suppress
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field

from polyfuse.core.alignment import column_names
from polyfuse.core.applying import with_failures
from polyfuse.core.codes import Array
from polyfuse.core.errors import InputError, counted, listing
from polyfuse.core.identification.candidates import Candidates
from polyfuse.core.identification.matcher import Options
from polyfuse.core.identification.rules import DEFAULT, RULES, any_windowed
from polyfuse.core.identification.strangers import DEPTH
from polyfuse.core.interfaces.progress import stage
from polyfuse.core.reduction import slices
from polyfuse.flows.identification.apply import candidate_rows, decision_rows
from polyfuse.flows.identification.copies import find_copies
from polyfuse.flows.identification.measures import gate_figures, probe_counts, rule_findings
from polyfuse.flows.identification.report import build_report
from polyfuse.flows.identification.saved import SavedGallery
from polyfuse.flows.identification.sources import Source, mates_of, require_features, roster_of
from polyfuse.flows.identification.stages import Entry, enrol, search_all, set_gate
from polyfuse.flows.identification.sweeps import study_windows
from polyfuse.flows.jobs.extraction import acquisition
from polyfuse.flows.jobs.options import CommaSeparated, Location, Output, Overwrite, Scheduler, Workers
from polyfuse.flows.jobs.session import Session, start
from polyfuse.flows.report.model import percent
from polyfuse.storage.decisions import write_decisions
from polyfuse.storage.reading import Reading
from polyfuse.storage.store import Store

_ROWS_WRITTEN = 2**16
RuleName = Literal[tuple(RULES)]  # type: ignore[valid-type]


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
    candidates: Annotated[int, Field(ge=1, le=1000, description="Candidates to list for each probe.")] = 10,
    fpir: Annotated[
        float | None,
        Field(
            gt=0,
            le=1,
            description="The share of strangers that may be named (default: 0.1 at most; 1 names all).",
        ),
    ] = None,
    loss: Annotated[
        float, Field(gt=0, lt=1, description="The chance that calibrated-survivors may drop the true user.")
    ] = 0.01,
    reading: Reading = Reading(),
    overwrite: Overwrite = False,
    workers: Workers = None,
    scheduler: Scheduler = None,
) -> dict[str, Any]:
    """Enrol a gallery, rank its users for each probe, and save the gallery for `apply`."""
    paths = [gallery, probes, reading.truth]
    with start(
        "identify", output, paths, overwrite=overwrite, scheduler=scheduler, workers=workers
    ) as session:
        store = session.open([gallery], reading, "gallery")
        require_features(store)
        roster, columns = roster_of(store), column_names(store)
        labels = store.read("class")[roster.labels]
        enrolment = Source.of(store, store.views, columns)
        reading = reading.model_copy(update={"kind": None, "truth": None}).after(store.habits)
        asked = _open_probes(session, probes, reading, enrolment, columns)
        mates = mates_of(asked.store, labels)
        labelled = bool((mates >= 0).any())
        names = list(dict.fromkeys(rules or (RULES if labelled else [DEFAULT])))
        session.begin(
            windows=windows, threshold=threshold, rules=names, choose_windows=choose_windows,
            candidates=candidates, fpir=fpir, loss=loss,
        )  # fmt: skip

        options, swept = Options(windows, threshold, loss), dict[str, Any]()
        if choose_windows or not rules or any_windowed(names):
            options, swept = study_windows(session, enrolment, roster, asked, mates, options, choose_windows)
        entries = enrol(
            session, enrolment, roster, names if labelled else names[:1], options, per_view=labelled
        )
        gate = set_gate(session, enrolment, roster, entries[0], fpir)
        depth = max(min(candidates, len(roster)), DEPTH)
        lists, outcomes = search_all(session, entries, asked, mates, depth + 1)
        first = outcomes[None][names[0]]
        saved = SavedGallery(entries[0].enrolled, gate, labels, store.views, columns)
        saved.save(store.habits)
        _write(session, saved, asked.store, lists, candidates, np.where(mates >= 0, first.ranks, np.nan))

        findings = rule_findings(names, outcomes, mates, len(roster), depth)
        failures, warnings = acquisition(asked.store, findings["estimate"], enrolled=labels)
        findings |= {
            "fuse": len(store.views) > 1 or not names[0].startswith("whole-template"),
            "kept": [view.name for view in store.views],
            "gallery": {
                "users": len(roster),
                "templates": store.n_rows,
                "failures": store.manifest.get("failures", []),
            },
            "probes": probe_counts(mates),
            "copies": find_copies(session, enrolment, roster, asked, mates, first.ranks),
            "open_set": gate_figures(gate, lists, first, mates),
            **swept,
            **failures,
        }
        for entry in entries:
            findings |= entry.matcher.describe(entry.rules) if entry.alone is None else {}
        curves = {name: outcomes[None][name].open_set(mates) for name in findings["rules"] if labelled}
        warnings += _warnings(findings, asked.store, entries, rules or [])
        return session.publish(findings, build_report(findings, curves, warnings))


def _open_probes(
    session: Session, probes: str, reading: Reading, gallery: Source, columns: list[list[str]]
) -> Source:
    """Read probes as the gallery was read. They may lack the label column that --label names."""
    try:
        return Source.of(session.open([probes], reading, "probes"), gallery.views, columns)
    except InputError:
        if reading.label is not None:
            with suppress(InputError):  # The first error is the one to report.
                return _open_probes(
                    session, probes, reading.model_copy(update={"label": None}), gallery, columns
                )
        raise


@stage("Writing the candidates")
def _write(
    session: Session, saved: SavedGallery, probes: Store, lists: Candidates, count: int, ranks: Array
) -> None:
    ids, products = probes.ids(), session.run.products
    parts = [
        (ids[rows], Candidates(lists.users[rows], lists.scores[rows]))
        for rows in slices(len(ids), _ROWS_WRITTEN)
    ]
    write_decisions(
        f"{products}/candidates.csv",
        (candidate_rows(saved.labels, *part, count) for part in parts),
        overwrite=True,
    )
    decisions = (decision_rows(saved, *part) for part in parts)
    write_decisions(
        f"{products}/decisions.csv",
        with_failures(decisions, probes.manifest.get("failures", [])),
        overwrite=True,
    )
    session.run.results.put("id", ids, ["sample"])
    session.run.results.put("rank", ranks, ["sample"])


def _warnings(findings: dict[str, Any], probes: Store, entries: list[Entry], asked: list[Any]) -> list[str]:
    warnings, counts, copies = [], findings["probes"], findings["copies"]
    if 0 < copies["found"] < copies["checked"]:
        warnings.append(
            f"Copies of enrolled templates make these figures too high: {copies['found']:,} of the "
            f"{copies['checked']:,} probes checked. On the others, rank-1 is "
            f"{percent(copies['accuracy_without'])}."
        )
    elif copies["found"]:
        warnings.append(
            "The probes are the gallery's own templates, so these figures say nothing about new ones."
        )
    if counts["strangers"] and not counts["enrolled"]:
        warnings.append(
            f"No probe's label is in the gallery. The probes have {listing(probes.read('class'))}."
        )
    elif counts["strangers"]:
        warnings.append(
            f"Rank-1 leaves out {counted(counts['strangers'], 'probe')} whose label is not enrolled."
        )
    if failed := findings["gallery"]["failures"]:
        warnings.append(
            f"{counted(len(failed), 'gallery sample')} failed to enrol "
            f"({listing(one['id'] for one in failed)})."
        )
    if not findings["open_set"]["stand_ins"]:
        warnings.append("The gallery has too few distinct users to say how often a stranger is named.")
    for name in (name for name in asked if name not in findings["rules"]):
        obstacles = (entry.matcher.obstacle(name) for entry in entries)
        warnings.append(
            f"{name} did not run: {next(filter(None, obstacles), 'no probe has a label to score it by')}."
        )
    return warnings
