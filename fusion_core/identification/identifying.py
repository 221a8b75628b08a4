"""`identify`: enrols a gallery, searches it, and scores every rule where the probes have labels."""

import hashlib
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from polyfuse.core.alignment import column_names
from polyfuse.core.codes import Array
from polyfuse.core.identification.candidates import Candidates
from polyfuse.core.identification.copied_probes import count_copied_probes
from polyfuse.core.identification.enrolled import EnrolledGallery
from polyfuse.core.identification.enrolment import Roster, spread
from polyfuse.core.identification.fitting import Enrolment, Shelving, enrol, fit_gallery
from polyfuse.core.identification.matcher import GalleryOptions, is_coded
from polyfuse.core.identification.probe_figures import (
    Outcomes,
    ProbeOutcome,
    claim_figures,
    gate_figures,
    mistakes_of,
    probe_counts,
    rule_findings,
)
from polyfuse.core.identification.search_rules import DEFAULT, SEARCH_RULES, any_windowed
from polyfuse.core.identification.searching import GallerySearch, claim_scores, probe_blocks
from polyfuse.core.identification.stand_ins import others_than
from polyfuse.core.identification.strangers import DEPTH
from polyfuse.core.identification.sweeps import study_windows
from polyfuse.core.identification.template_source import (
    STRANGER,
    TemplateSource,
    mates_of,
    probe_habits,
    roster_of,
)
from polyfuse.core.interfaces.dataset import ArrayGroup, Dataset
from polyfuse.core.interfaces.model import Columns
from polyfuse.core.interfaces.progress import stage
from polyfuse.core.interfaces.runner import Runner
from polyfuse.core.interfaces.workspace import Workspace
from polyfuse.core.matchers.det import Det
from polyfuse.core.splits import random_stream


@dataclass(frozen=True)
class Identification:
    gallery: EnrolledGallery
    lists: Candidates
    decisions: Columns
    mistakes: Columns | None  # If probes have labels.
    findings: dict[str, Any]
    curves: dict[str, Det]  # By rule: of the open-set search.
    claims: Det | None  # Of the probes against single users.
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


_MOST_CODE_PAIRS, _FEWEST_COMPARED = 2**20, 100
_MOST_CLAIMANTS, _FALSE_CLAIMS, _CODED_FALSE_CLAIMS = 4096, 100, 20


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
    source.require_whole()
    runner, mates = space.runner, mates_of(new, roster.labels)
    labelled = bool((mates >= 0).any())
    rules, swept = list(dict.fromkeys(asked or (SEARCH_RULES if labelled else [DEFAULT]))), dict[str, Any]()
    if choose_windows or not asked or any_windowed(rules):
        options, swept = study_windows(runner, source, roster, probes, mates, options, choose_windows)
    stem = hashlib.sha256(repr((known.digest, rules[0], options)).encode()).hexdigest()[:12]
    shelving = Shelving(home, space.scratch / "saved", stem)
    gallery, made = fit_gallery(
        runner, source, roster, rules[0], options, shelving, columns, probe_habits(known)
    )

    entries = _entries(space, source, roster, rules if labelled else rules[:1], options, made, labelled)
    depth = max(min(candidates, len(roster)), DEPTH)
    compared = None if asked or not labelled else _affordable(source, mates)
    lists, outcomes = _search_all(space, entries, replace(probes, rows=compared), mates, depth + 1)
    first = outcomes[None][rules[0]]
    if compared is not None:
        lists, whole = _search_all(
            space, [replace(entries[0], name="all", rules=rules[:1])], probes, mates, depth + 1
        )
        first = whole[None][rules[0]]
    space.results.put("id", new.ids(), ["sample"])
    space.results.put("rank", np.where(mates >= 0, first.ranks, np.nan), ["sample"])
    decisions = gallery.answers(lists, probes.present(), runner)
    claims = _try_claims(runner, gallery, made, probes, mates)

    findings = gallery.description() | rule_findings(rules, outcomes, first, len(roster), depth)
    findings |= {
        "probes": probe_counts(mates) | {"incomplete": (decisions["members_used"] < gallery.n_kept).sum()},
        "copies": count_copied_probes(runner, source, roster, probes, mates, first.ranks),
        "open_set": gate_figures(gallery.gate, ~decisions["rejected"], first),
        "verification": claims and claim_figures(claims),
        **swept,
    }
    findings["gallery"]["failures"] = known.manifest.get("failures", [])
    for entry in entries:
        findings |= entry.made.matcher.describe(entry.rules) if entry.alone is None else {}
    together = outcomes[None] | {rules[0]: first}
    curves = {rule: together[rule].open_set() for rule in findings["rules"] if labelled}
    not_run = {
        rule: next(
            filter(None, (entry.made.matcher.obstacle(rule) for entry in entries)),
            "no probe has a label to score it by",
        )
        for rule in asked or []
        if rule not in findings["rules"]
    }
    mistakes = mistakes_of(decisions, new, first) if "truth" in new else None
    return Identification(
        gallery, lists, decisions, mistakes, findings, curves, claims, not_run, new.read("class")
    )


def _affordable(gallery: TemplateSource, mates: Array) -> Array | None:
    """Return the probes to compare the rules on, if not all: most rules must align every pair of codes."""
    most = max(_MOST_CODE_PAIRS // gallery.n_rows, _FEWEST_COMPARED)
    if not any(map(is_coded, gallery.views)) or len(mates) <= most:
        return None
    mated, strangers = np.flatnonzero(mates >= 0), np.flatnonzero(mates == STRANGER)
    n_strangers = min(len(strangers), most // 3)
    rng = random_stream(0)
    return np.sort(
        np.r_[rng.permutation(mated)[: most - n_strangers], rng.permutation(strangers)[:n_strangers]]
    )


def _try_claims(
    runner: Runner, gallery: EnrolledGallery, made: Enrolment, probes: TemplateSource, mates: Array
) -> Det | None:
    """Let probes claim to be their own user, and then others. The first shelf stands for all."""
    n_users = gallery.shelves[0].n_users
    rows = np.flatnonzero((mates >= 0) & (mates < n_users) & probes.present().all(1))
    if not len(rows) or n_users < 2 or any_windowed([gallery.rule_name]):
        return None
    rows = rows[spread(len(rows), _MOST_CLAIMANTS)]
    n_false = min(_CODED_FALSE_CLAIMS if any(map(is_coded, probes.views)) else _FALSE_CLAIMS, n_users - 1)
    users = np.c_[mates[rows], others_than(mates[rows], n_users, n_false)]
    scores = claim_scores(runner, made.shared, made.shelves, gallery.rule_name, probes, rows, users)
    return Det(scores[:, 0], scores[:, 1:].ravel())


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
                shelving = Shelving(scratch.arrays, scratch, name, for_now=True)
                made = enrol(space.runner, source.only(views), roster, own[0], options, shelving)
            entries.append(_Entry(name, views, alone, [r for r in own if not made.matcher.obstacle(r)], made))
    return entries


@stage("Searching")
def _search_all(
    space: Workspace, entries: list[_Entry], probes: TemplateSource, mates: Array, depth: int
) -> tuple[Candidates, Outcomes]:
    """Return the first rule's lists, and every rule's outcome."""
    outcomes: Outcomes = {}
    mates = mates if probes.rows is None else mates[probes.rows]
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
