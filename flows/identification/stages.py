"""Enrolment, the threshold for strangers, and the search."""

from dataclasses import dataclass, replace

import numpy as np

from polyfuse.core.codes import Array
from polyfuse.core.errors import InputError
from polyfuse.core.identification.candidates import Candidates
from polyfuse.core.identification.enrolment import Roster
from polyfuse.core.identification.matcher import Matcher, Options
from polyfuse.core.identification.rules import RULES, family_of
from polyfuse.core.identification.strangers import DEPTH, Gate, leads, outsiders, rehearse
from polyfuse.core.interfaces.progress import stage
from polyfuse.flows.identification.measures import Outcome
from polyfuse.flows.identification.saved import Block, Enrolled
from polyfuse.flows.identification.search import Search
from polyfuse.flows.identification.sources import Source
from polyfuse.flows.jobs.session import Session
from polyfuse.storage.arrays import Arrays
from polyfuse.storage.checkpoints import Checkpoints
from polyfuse.storage.folder import Folder


@dataclass(frozen=True)
class Entry:
    """One family's rules, on all views or on one alone."""

    name: str
    views: list[int]
    alone: str | None  # The view's name, if it is only one of several.
    rules: list[str]
    matcher: Matcher
    enrolled: Enrolled


@stage("Enrolling the gallery")
def enrol(
    session: Session, gallery: Source, roster: Roster, rules: list[str], options: Options, *, per_view: bool
) -> list[Entry]:
    """Fit and enrol each family. The first entry holds the first rule, and goes into the saved gallery."""
    executor, scratch, everything = session.executor, session.run.scratch, list(range(len(gallery.views)))
    scopes: list[tuple[str | None, list[int]]] = [(None, everything)]
    scopes += [(gallery.views[at].name, [at]) for at in everything if per_view and len(everything) > 1]
    plans = [
        (f"{family}-{scope}", views, alone, [rule for rule in rules if RULES[rule].family == family])
        for scope, (alone, views) in enumerate(scopes)
        for family in dict.fromkeys(RULES[rule].family for rule in rules)
    ]
    fitted = executor.gather(
        [
            executor.submit(
                _fit, gallery.only(views), roster.sample(gallery.only(views).width)[1], own[0], options,
                Arrays(scratch / name) if position else session.run.fuser,
            )
            for position, (name, views, _, own) in enumerate(plans)
        ]
    )  # fmt: skip
    entries = [Entry(*plan, *pair) for plan, pair in zip(plans, fitted, strict=True)]
    if obstacle := entries[0].matcher.obstacle(rules[0]):
        raise InputError(f"{rules[0]} cannot search this gallery: {obstacle}.")
    blocks = roster.blocks(gallery.width)
    firsts = np.cumsum([0, *map(len, blocks)]).tolist()
    pending = [
        executor.submit(
            _enrol, entry.enrolled, gallery.only(entry.views), block, index, scratch / "enrolled" / entry.name
        )
        for entry in entries
        for index, block in enumerate(blocks)
    ]
    names = iter(executor.gather(pending))
    return [
        replace(
            entry,
            rules=[rule for rule in entry.rules if not entry.matcher.obstacle(rule)],
            enrolled=replace(
                entry.enrolled,
                blocks=[
                    Block(firsts[index], len(block.rows), next(names)) for index, block in enumerate(blocks)
                ],
            ),
        )
        for entry in entries
    ]


def _fit(
    gallery: Source, sample: Roster, rule: str, options: Options, arrays: Arrays
) -> tuple[Matcher, Enrolled]:
    matcher = family_of(rule).fit(gallery.views, gallery.templates(sample), options)
    return matcher, Enrolled.begin(arrays, matcher)


def _enrol(enrolled: Enrolled, gallery: Source, block: Roster, index: int, finished: Folder) -> list[str]:
    """Write a block, unless an interrupted run did, and return the names of its arrays."""
    names: list[str] | None = Checkpoints(finished).load(str(index))
    if names is None:
        state = enrolled.matcher().enrol(gallery.templates(block))
        enrolled.write_block(index, state)
        Checkpoints(finished).save(str(index), names := list(state))
    return names


@stage("Setting the threshold for strangers")
def set_gate(session: Session, gallery: Source, roster: Roster, entry: Entry, fpir: float | None) -> Gate:
    executor, rule = session.executor, entry.rules[0]
    sampled, sample = roster.sample(gallery.width)
    absent = outsiders(roster, sampled)
    pending = [executor.submit(_rehearse, entry.enrolled, rule, gallery, sample, not len(absent))]
    if len(absent):
        search = Search(entry.enrolled, [rule], gallery, DEPTH + 1)
        stand_ins = executor.submit(gallery.read, roster.rows[roster.starts[absent]])
        pending.append(search.submit(executor, stand_ins))
    (strangers, mates), *searched = executor.gather(pending)
    if searched:
        strangers = leads(searched[0][rule].without(absent), rule)
    return Gate.of(rule, strangers, mates, fpir)


def _rehearse(
    enrolled: Enrolled, rule: str, gallery: Source, sample: Roster, strangers: bool
) -> tuple[Array, Array]:
    return rehearse(enrolled.matcher(), rule, gallery.templates(sample), strangers)


@stage("Searching")
def search_all(
    session: Session, entries: list[Entry], probes: Source, mates: Array, depth: int
) -> tuple[Candidates, dict[str | None, dict[str, Outcome]]]:
    """Return the first rule's lists, and every rule's outcome by view; under None for all views together."""
    outcomes: dict[str | None, dict[str, Outcome]] = {}
    deployed = []
    for entry in (entry for entry in entries if entry.rules):
        search = Search(entry.enrolled, entry.rules, probes.only(entry.views), depth)
        blocks, folder = search.probe_blocks(), session.run.scratch / "lists" / entry.name
        finished = set(folder.names())
        fresh = search.run(session.executor, [rows for rows in blocks if str(rows.start) not in finished])
        parts: dict[str, list[Outcome]] = {rule: [] for rule in entry.rules}
        for rows in blocks:
            if (lists := Checkpoints(folder).load(str(rows.start))) is None:
                Checkpoints(folder).save(str(rows.start), lists := next(fresh))
            for rule in entry.rules:
                parts[rule].append(Outcome.of(rule, lists[rule], mates[rows]))
            if entry is entries[0]:
                deployed.append(lists[entry.rules[0]])
        outcomes.setdefault(entry.alone, {}).update({rule: Outcome.join(own) for rule, own in parts.items()})
    return Candidates.stack(deployed), outcomes
