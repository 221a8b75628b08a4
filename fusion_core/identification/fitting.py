"""Fits a matcher, enrols a gallery with it, and sets the threshold for strangers."""

from dataclasses import dataclass

from polyfuse.core.codes import Array
from polyfuse.core.errors import InputError
from polyfuse.core.identification.enrolled import EnrolledGallery
from polyfuse.core.identification.enrolment import Roster
from polyfuse.core.identification.matcher import GalleryOptions, Matcher
from polyfuse.core.identification.search_rules import family_of
from polyfuse.core.identification.searching import GallerySearch
from polyfuse.core.identification.shelves import Shelf
from polyfuse.core.identification.strangers import DEPTH, Gate, leads, outsiders, rehearse
from polyfuse.core.identification.template_source import TemplateSource
from polyfuse.core.interfaces.dataset import ArrayGroup, MemoryGroup
from polyfuse.core.interfaces.progress import stage
from polyfuse.core.interfaces.runner import Pending, Runner
from polyfuse.core.interfaces.workspace import Scratch, Workspace


@dataclass(frozen=True)
class Enrolment:
    matcher: Matcher
    shared: Pending  # The matcher, for tasks.
    shelves: list[Shelf]


def fit_gallery(
    space: Workspace,
    source: TemplateSource,
    roster: Roster,
    rule: str,
    options: GalleryOptions,
    columns: list[list[str]],
    home: ArrayGroup | None = None,
) -> tuple[EnrolledGallery, Enrolment]:
    """The shelves go into `home`, or else stay in memory."""
    made = enrol(space.runner, source, roster, rule, options, home, space.scratch / "saved")
    if obstacle := made.matcher.obstacle(rule):
        raise InputError(f"{rule} cannot search this gallery: {obstacle}.")
    gate = _set_gate(space.runner, source, roster, made, rule, options.fpir)
    habits = source.data.habits
    return EnrolledGallery(made.matcher, options, gate, made.shelves, roster.labels, columns, habits), made


@stage("Enrolling the gallery")
def enrol(
    runner: Runner,
    source: TemplateSource,
    roster: Roster,
    rule: str,
    options: GalleryOptions,
    home: ArrayGroup | None,
    finished: Scratch,
) -> Enrolment:
    shared = runner.submit(_fit, source, roster.sample(source.width)[1], rule, options)
    pending = [
        runner.submit(_shelve, shared, source, block, home, f"block_{index}", finished)
        for index, block in enumerate(roster.blocks(source.width))
    ]
    matcher, *shelves = runner.gather([shared, *pending])
    return Enrolment(matcher, shared, shelves)


def _fit(source: TemplateSource, sample: Roster, rule: str, options: GalleryOptions) -> Matcher:
    return family_of(rule).fit(source.views, source.templates(sample), options)


def _shelve(
    matcher: Matcher,
    source: TemplateSource,
    roster: Roster,
    home: ArrayGroup | None,
    name: str,
    finished: Scratch,
) -> Shelf:
    """Write a shelf, unless an interrupted run did."""
    home = home or MemoryGroup()
    if (parts := finished.load(name)) is None:
        block = matcher.enrol(source.templates(roster))
        for part, values in block.items():
            home.put(f"{name}_{part}", values)
        finished.save(name, parts := list(block))
    return Shelf.at(home, name, len(roster), len(roster.rows), parts)


@stage("Setting the threshold for strangers")
def _set_gate(
    runner: Runner, source: TemplateSource, roster: Roster, made: Enrolment, rule: str, fpir: float | None
) -> Gate:
    sampled, sample = roster.sample(source.width)
    absent = outsiders(roster, sampled)
    pending = [runner.submit(_rehearse, made.shared, rule, source, sample, not len(absent))]
    if len(absent):
        search = GallerySearch(runner, made.shared, made.shelves, [rule], DEPTH + 1)
        pending.append(search.submit(runner.submit(source.read, roster.rows[roster.starts[absent]])))
    (strangers, mates), *searched = runner.gather(pending)
    if searched:
        strangers = leads(searched[0][rule].without(absent), rule)
    return Gate.of(rule, strangers, mates, fpir)


def _rehearse(
    matcher: Matcher, rule: str, source: TemplateSource, sample: Roster, strangers: bool
) -> tuple[Array, Array]:
    return rehearse(matcher, rule, source.templates(sample), strangers)
