"""Fits a matcher, enrols a gallery with it, and sets the threshold for strangers."""

from dataclasses import dataclass

from polyfuse.core.errors import InputError
from polyfuse.core.identification.enrolled import EnrolledGallery
from polyfuse.core.identification.enrolment import Roster
from polyfuse.core.identification.matcher import GalleryOptions, Matcher
from polyfuse.core.identification.search_rules import DEFAULT, SEARCH_RULES, family_of
from polyfuse.core.identification.shelves import Shelf
from polyfuse.core.identification.stand_ins import set_gate
from polyfuse.core.identification.template_source import Holder
from polyfuse.core.interfaces.dataset import ArrayGroup
from polyfuse.core.interfaces.progress import stage
from polyfuse.core.interfaces.runner import Pending, Runner
from polyfuse.core.interfaces.saving import Deferred
from polyfuse.core.interfaces.workspace import Scratch


@dataclass(frozen=True)
class Shelving:
    """Where shelves go."""

    home: ArrayGroup | None = None  # By default, memory.
    finished: Scratch | None = None  # Records them, so that an interrupted run does not write them again.
    stem: str = ""  # Of their names then: a hash of all that determines them.
    for_now: bool = False  # They will be searched and no more, so they need no originals.

    def submit(self, runner: Runner, matcher: Pending, source: Holder, roster: Roster) -> list[Pending]:
        blocks = enumerate(roster.blocks(source.width))
        return [runner.submit(self._shelve, matcher, source, block, index) for index, block in blocks]

    def _shelve(self, matcher: Matcher, source: Holder, roster: Roster, index: int) -> Shelf:
        home, finished, name = self.home, self.finished, self.stem and f"{self.stem}_{index}"
        if home and finished and (written := finished.load(name)):
            block, originals = ({part: Deferred(home, at) for part, at in names.items()} for names in written)
            return Shelf(len(roster), len(roster.rows), block, originals)
        templates = source.templates(roster)
        if self.for_now:
            shelf = Shelf.holding(matcher.enrol(templates), {}, home, name)
        else:
            shelf = Shelf.of(matcher, templates, source.ids(roster.rows), home, name)
        if finished:
            parts = shelf.block, shelf.originals
            finished.save(name, [{part: array.name for part, array in own.items()} for own in parts])
        return shelf


@dataclass(frozen=True)
class Enrolment:
    matcher: Matcher
    shared: Pending  # The matcher, for tasks.
    shelves: list[Shelf]


def fit_gallery(
    runner: Runner,
    source: Holder,
    roster: Roster,
    rule: str,
    options: GalleryOptions,
    shelving: Shelving,
    columns: list[list[str]],
    habits: dict[str, object],
) -> tuple[EnrolledGallery, Enrolment]:
    if options.metric and SEARCH_RULES[rule].family != SEARCH_RULES[DEFAULT].family:
        raise InputError(f"{rule} has a distance of its own. Leave `metric` out, or use {DEFAULT}.")
    made = enrol(runner, source, roster, rule, options, shelving)
    if obstacle := made.matcher.obstacle(rule):
        raise InputError(f"{rule} cannot search this gallery: {obstacle}.")
    gate = set_gate(runner, made.shared, made.shelves, source, roster, rule, options.fpir)
    gallery = EnrolledGallery(
        made.matcher, options, gate, made.shelves, roster.labels, columns, habits, len(roster)
    )
    return gallery, made


@stage("Enrolling the gallery")
def enrol(
    runner: Runner, source: Holder, roster: Roster, rule: str, options: GalleryOptions, shelving: Shelving
) -> Enrolment:
    shared = runner.submit(_fit, source, roster.sample(source.width)[1], rule, options, len(roster))
    matcher, *shelves = runner.gather([shared, *shelving.submit(runner, shared, source, roster)])
    return Enrolment(matcher, shared, shelves)


def _fit(source: Holder, sample: Roster, rule: str, options: GalleryOptions, n_users: int) -> Matcher:
    return family_of(rule).fit(source.views, source.templates(sample), options, n_users)
