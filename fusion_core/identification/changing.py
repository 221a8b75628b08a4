"""Changes who is enrolled. Each function returns a new gallery, and leaves the old one as it is."""

from dataclasses import replace

import numpy as np

from polyfuse.core.codes import Array
from polyfuse.core.errors import InputError, listing
from polyfuse.core.identification import enrolment
from polyfuse.core.identification.enrolled import EnrolledGallery
from polyfuse.core.identification.enrolment import Roster, Templates, owners_of, rows_of, starts_of
from polyfuse.core.identification.fitting import Shelving, fit_gallery
from polyfuse.core.identification.shelves import Shelf, ShelvedTemplates
from polyfuse.core.identification.template_source import STRANGER, TemplateSource, alike, places_of
from polyfuse.core.interfaces.dataset import ArrayGroup
from polyfuse.core.interfaces.progress import stage
from polyfuse.core.interfaces.runner import Runner

Stock = list[tuple[Shelf, Array]]  # Shelves, each with its users' labels.

_SMALL_SHELF = 2**17  # In values.
_FEW_USERS, _MANY_USERS = 10, 50


@stage("Removing")
def without(gallery: EnrolledGallery, users: Array, ids: Array, home: ArrayGroup | None) -> EnrolledGallery:
    """Remove users, and single templates by their ids. A user goes with the last of their templates."""
    places = places_of(users, gallery.users)
    if (places == STRANGER).any():
        raise InputError(f"Not enrolled: {listing(users[places == STRANGER])}. Nothing was changed.")
    stock, found = [], list[str]()
    for shelf, labels, first in _stock(gallery):
        gone = places[(places >= first) & (places < first + len(labels))] - first
        dropped = np.isin(own := shelf.ids(), ids) & (own != "") if len(ids) else np.zeros(0, bool)
        if not len(gone) and not dropped.any():
            stock.append((shelf, labels))
            continue
        found += own[dropped].tolist() if len(ids) else []
        starts = shelf.starts()
        losing = np.setdiff1d(owners_of(starts)[np.flatnonzero(dropped)], gone)
        fresh: Stock = []
        if len(losing) and (kept := ~dropped[rows_of(starts, losing)]).any():
            templates = shelf.templates(gallery.matcher, losing)
            remade = Shelf.of(gallery.matcher, templates.keep(kept), own[rows_of(starts, losing)][kept], None)
            fresh = [(remade, labels[losing[np.unique(templates.owners[kept])]])]
        stock += _replaced(gallery, shelf, labels, np.union1d(gone, losing), fresh, home)
    if absent := sorted(set(ids.tolist()) - set(found)):
        raise InputError(f"No enrolled template has the id {listing(absent)}. Nothing was changed.")
    if len(found) > len(set(found)):
        shared = sorted({name for name in found if found.count(name) > 1})
        raise InputError(f"Several templates have the id {listing(shared)}. Remove their user instead.")
    return _restocked(gallery, stock)


@stage("Enrolling")
def with_templates(
    gallery: EnrolledGallery, runner: Runner, source: TemplateSource, roster: Roster, home: ArrayGroup | None
) -> EnrolledGallery:
    """Add templates, of new users or of enrolled ones. One that its user already has is passed over."""
    source.require_whole()
    names, users = alike(roster.labels, gallery.users)
    gallery, roster = replace(gallery, users=users), replace(roster, labels=names)
    places, stock = places_of(names, users), []
    for shelf, labels, first in _stock(gallery):
        own = np.flatnonzero((places >= first) & (places < first + len(labels)))
        if len(own):
            gaining = places[own] - first
            remade = _extended(gallery, shelf, gaining, source, roster.take(own))
            stock += _replaced(gallery, shelf, labels, gaining, [(remade, labels[gaining])], home)
        else:
            stock.append((shelf, labels))
    if len(new := roster.take(np.flatnonzero(places == STRANGER))):
        shelves = runner.gather(Shelving(home).submit(runner, gallery.matcher, source, new))
        stock += zip(shelves, (block.labels for block in new.blocks(source.width)), strict=True)
        stock = _with_few_shelves(gallery, stock, home)
    return _restocked(gallery, stock)


def regated(gallery: EnrolledGallery, runner: Runner, fpir: float | None = None) -> EnrolledGallery:
    """Set the gate anew for another `fpir`, or if it was set for a size that says nothing about this one."""
    n_users, then = len(gallery.users), gallery.gate.n_users
    if not n_users:
        raise InputError("That would leave the gallery empty. Nothing was changed.")
    if fpir:
        return replace(
            gallery, options=replace(gallery.options, fpir=fpir), gate=gallery.new_gate(runner, fpir)
        )
    has_grown = then < _FEW_USERS and (then == 1 < n_users or n_users >= gallery.n_fitted + _FEW_USERS)
    if not has_grown and n_users >= min(then / 2, _MANY_USERS) and (n_users > 1 or then == 1):
        return gallery
    gate = gallery.strictest_gate(runner)
    if not has_grown and gate.threshold < gallery.gate.threshold:
        gate = replace(gate, threshold=gallery.gate.threshold)
    return replace(gallery, gate=gate)


def refitted(
    gallery: EnrolledGallery, runner: Runner, fpir: float | None, home: ArrayGroup | None
) -> EnrolledGallery:
    """Fit again on those who are enrolled now, as `identify` would."""
    if not all(shelf.originals for shelf in gallery.shelves):
        raise InputError(
            "This gallery is from polyfuse 0.1.0, which kept too little of the templates to `refit` on. "
            "Run identify on them again."
        )
    source, roster = ShelvedTemplates.of(gallery.matcher, gallery.shelves, gallery.users)
    options = replace(gallery.options, fpir=fpir or gallery.options.fpir)
    rule, shelving = gallery.rule_name, Shelving(home)
    return fit_gallery(runner, source, roster, rule, options, shelving, gallery.columns, gallery.habits)[0]


def _stock(gallery: EnrolledGallery) -> list[tuple[Shelf, Array, int]]:
    firsts = np.cumsum([0, *(shelf.n_users for shelf in gallery.shelves)]).tolist()
    return [
        (shelf, gallery.users[first : first + shelf.n_users], first)
        for shelf, first in zip(gallery.shelves, firsts, strict=False)
    ]


def _restocked(gallery: EnrolledGallery, stock: Stock) -> EnrolledGallery:
    users = np.concatenate([gallery.users[:0], *(labels for _, labels in stock)])
    return replace(gallery, shelves=[shelf for shelf, _ in stock], users=users)


def _replaced(
    gallery: EnrolledGallery, shelf: Shelf, labels: Array, gone: Array, fresh: Stock, home: ArrayGroup | None
) -> Stock:
    """Return a shelf without some users, and with the fresh ones at its end."""
    staying = np.delete(np.arange(shelf.n_users), gone)
    parts = [(shelf, staying, labels[staying])] if len(staying) else []
    parts += [(other, np.arange(other.n_users), own) for other, own in fresh]
    groups = [parts] if shelf.originals else [[part] for part in parts]  # The release's take no others.
    return [
        (
            Shelf.gathered(gallery.matcher, [part[:2] for part in group], home),
            np.concatenate([part[2] for part in group]),
        )
        for group in groups
        if group
    ]


def _extended(
    gallery: EnrolledGallery, shelf: Shelf, users: Array, source: TemplateSource, added: Roster
) -> Shelf:
    """Return a shelf of these users alone, with their new templates after the old ones."""
    old, new = shelf.templates(gallery.matcher, users), source.templates(added)
    new_ids = source.ids(added.rows)
    ids = [
        shelf.ids()[rows_of(shelf.starts(), users)],
        np.zeros(len(added.rows), "T") if new_ids is None else new_ids,
    ]
    is_new = np.ones(len(added.rows), bool)
    for row, user in enumerate(new.owners):
        own = old.rows(np.arange(old.starts[user], old.starts[user + 1]))
        same = [_are_equal(known, view[row]) for known, view in zip(own, new.views, strict=True)]
        is_new[row] = not np.logical_and.reduce(same).any()
    owners = np.concatenate([old.owners, new.owners])
    rows = np.flatnonzero(np.concatenate([np.ones(old.starts[-1], bool), is_new]))
    rows = rows[np.argsort(owners[rows], kind="stable")]
    views = [np.concatenate(pair)[rows] for pair in zip(old.views, new.views, strict=True)]
    templates = Templates(views, starts_of(np.bincount(owners[rows])))
    return Shelf.of(gallery.matcher, templates, np.concatenate(ids, dtype="T", casting="unsafe")[rows], None)


def _are_equal(known: Array, template: Array) -> Array:
    """Restored templates are rounded."""
    return np.asarray(np.abs(known - template.astype(float)).max(1) <= 1e-5 * np.ptp(template.astype(float)))


def _with_few_shelves(gallery: EnrolledGallery, stock: Stock, home: ArrayGroup | None) -> Stock:
    """Join the last shelves while they are small or of a size, so that each template is seldom copied."""
    width = max(sum(view.width for view in gallery.matcher.views), 64)
    count, size = 1, stock[-1][0].n_templates * width
    for shelf, _ in stock[-2::-1]:
        own = shelf.n_templates * width
        if not shelf.originals or own > max(2 * size, _SMALL_SHELF) or own + size > enrolment.BLOCK_VALUES:
            break
        count, size = count + 1, size + own
    if count == 1:
        return stock
    shelves, labels = zip(*stock[-count:], strict=True)
    joined = Shelf.gathered(gallery.matcher, [(shelf, np.arange(shelf.n_users)) for shelf in shelves], home)
    return [*stock[:-count], (joined, np.concatenate(labels))]
