"""`identify`: enrols a gallery, searches it, and scores every rule where the probes have labels."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from polyfuse.core.alignment import column_names
from polyfuse.core.codes import Array
from polyfuse.core.identification.candidates import Candidates
from polyfuse.core.identification.copied_probes import find_copies
from polyfuse.core.identification.enrolled import EnrolledGallery
from polyfuse.core.identification.enrolment import Roster
from polyfuse.core.identification.fitting import Enrolment, enrol, fit_gallery
from polyfuse.core.identification.matcher import GalleryOptions
from polyfuse.core.identification.probe_figures import ProbeOutcome, gate_figures, probe_counts, rule_findings
from polyfuse.core.identification.search_rules import DEFAULT, SEARCH_RULES, any_windowed
from polyfuse.core.identification.searching import GallerySearch, probe_blocks
from polyfuse.core.identification.strangers import DEPTH
from polyfuse.core.identification.sweeps import study_windows
from polyfuse.core.identification.template_source import TemplateSource, mates_of, roster_of
from polyfuse.core.interfaces.dataset import ArrayGroup, Dataset
from polyfuse.core.interfaces.progress import stage
from polyfuse.core.interfaces.workspace import Workspace
from polyfuse.core.matchers.det import Det


@dataclass(frozen=True)
class Identification:
    gallery: EnrolledGallery
    lists: Candidates
    findings: dict[str, Any]
    curves: dict[str, Det]  # By rule: of the open-set search.
    not_run: dict[str, str]  # Why, for each rule that was asked for.
    probe_labels: Array


@dataclass(frozen=True)
class _Entry:
    """One family's rules, on all views or on one alone."""

    name: str
    views: list[int]
    alone: str | None  # The view's name, if it is only one of several.
    rules: list[str]
    made: Enrolment


def identify_probes(
    space: Workspace,
    home: ArrayGroup,
    known: Dataset,
    new: Dataset,
    asked: list[str] | None,
    options: GalleryOptions,
    choose_windows: bool,
    candidates: int,
) -> Identification:
    """The first rule is the gallery's, whose shelves go into `home`."""
    roster, columns = roster_of(known), column_names(known)
    source, probes = (TemplateSource.of(data, known.views, columns) for data in (known, new))
    labels = known.read("class")[roster.labels]
    mates = mates_of(new, labels)
    labelled = bool((mates >= 0).any())
    rules, swept = list(dict.fromkeys(asked or (SEARCH_RULES if labelled else [DEFAULT]))), dict[str, Any]()
    if choose_windows or not asked or any_windowed(rules):
        options, swept = study_windows(space.runner, source, roster, probes, mates, options, choose_windows)
    gallery, made = fit_gallery(space, source, roster, rules[0], options, columns, home)
    gallery = replace(gallery, users=labels)
    entries = _entries(space, source, roster, rules if labelled else rules[:1], options, made, labelled)
    depth = max(min(candidates, len(roster)), DEPTH)
    lists, outcomes = _search_all(space, entries, probes, mates, depth + 1)
    first = outcomes[None][rules[0]]
    space.results.put("id", new.ids(), ["sample"])
    space.results.put("rank", np.where(mates >= 0, first.ranks, np.nan), ["sample"])

    findings: dict[str, Any] = rule_findings(rules, outcomes, mates, len(roster), depth)
    findings |= {
        **gallery.description(),
        "probes": probe_counts(mates),
        "copies": find_copies(space.runner, source, roster, probes, mates, first.ranks),
        "open_set": gate_figures(gallery.gate, lists, first, mates),
        **swept,
    }
    findings["gallery"]["failures"] = known.manifest.get("failures", [])
    for entry in entries:
        findings |= entry.made.matcher.describe(entry.rules) if entry.alone is None else {}
    curves = {rule: outcomes[None][rule].open_set(mates) for rule in findings["rules"] if labelled}
    not_run = {
        rule: next(
            filter(None, (entry.made.matcher.obstacle(rule) for entry in entries)),
            "no probe has a label to score it by",
        )
        for rule in asked or []
        if rule not in findings["rules"]
    }
    return Identification(gallery, lists, findings, curves, not_run, new.read("class"))


def _entries(
    space: Workspace,
    source: TemplateSource,
    roster: Roster,
    rules: list[str],
    options: GalleryOptions,
    saved: Enrolment,
    per_view: bool,
) -> list[_Entry]:
    """Enrol each family that is to be compared. The first entry is the one that is saved."""
    everything = list(range(len(source.views)))
    scopes: list[tuple[str | None, list[int]]] = [(None, everything)]
    scopes += [(source.views[at].name, [at]) for at in everything if per_view and len(everything) > 1]
    entries: list[_Entry] = []
    for scope, (alone, views) in enumerate(scopes):
        for family in dict.fromkeys(SEARCH_RULES[rule].family for rule in rules):
            name, own = f"{family}-{scope}", [rule for rule in rules if SEARCH_RULES[rule].family == family]
            made, scratch = saved, space.scratch / name
            if entries:
                made = enrol(
                    space.runner, source.only(views), roster, own[0], options, scratch.arrays, scratch
                )
            entries.append(_Entry(name, views, alone, [r for r in own if not made.matcher.obstacle(r)], made))
    return entries


@stage("Searching")
def _search_all(
    space: Workspace, entries: list[_Entry], probes: TemplateSource, mates: Array, depth: int
) -> tuple[Candidates, dict[str | None, dict[str, ProbeOutcome]]]:
    """Return the first rule's lists, and every rule's outcome by view; under None for all views together."""
    outcomes: dict[str | None, dict[str, ProbeOutcome]] = {}
    deployed = []
    for entry in (entry for entry in entries if entry.rules):
        search = GallerySearch(space.runner, entry.made.shared, entry.made.shelves, entry.rules, depth)
        own, scratch = probes.only(entry.views), space.scratch / "lists" / entry.name
        blocks, finished = probe_blocks(own, entry.made.shelves, entry.rules), set(scratch.names())
        fresh = search.run(own, [rows for rows in blocks if str(rows.start) not in finished])
        parts: dict[str, list[ProbeOutcome]] = {rule: [] for rule in entry.rules}
        for rows in blocks:
            if (lists := scratch.load(str(rows.start))) is None:
                scratch.save(str(rows.start), lists := next(fresh))
            for rule in entry.rules:
                parts[rule].append(ProbeOutcome.of(rule, lists[rule], mates[rows]))
            if entry is entries[0]:
                deployed.append(lists[entry.rules[0]])
        joined = {rule: ProbeOutcome.join(found) for rule, found in parts.items()}
        outcomes.setdefault(entry.alone, {}).update(joined)
    return Candidates.stack(deployed), outcomes
