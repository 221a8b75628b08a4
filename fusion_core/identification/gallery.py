"""A gallery in memory: `identify` for arrays, with no files and no cluster."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from polyfuse.core.codes import Array
from polyfuse.core.encoding import factorize
from polyfuse.core.errors import InputError, listing
from polyfuse.core.identification.candidates import NOBODY
from polyfuse.core.identification.enrolled import EnrolledGallery
from polyfuse.core.identification.enrolment import Roster
from polyfuse.core.identification.fitting import fit_gallery
from polyfuse.core.identification.matcher import GalleryOptions
from polyfuse.core.identification.search_rules import DEFAULT, SEARCH_RULES
from polyfuse.core.identification.strangers import DEPTH
from polyfuse.core.identification.template_source import TemplateSource
from polyfuse.core.interfaces.workspace import Workspace
from polyfuse.core.members.family import View
from polyfuse.core.reduction import slices

_CHECKED_ROWS = 1024


@dataclass(frozen=True)
class Matches:
    labels: Array  # [probe, rank], best first; masked where a rule lists fewer users.
    scores: Array  # [probe, rank]; higher is better.
    enrolled: Array  # [probe]: False where the answer is "not enrolled".
    confidence: Array


class Gallery:
    """Enrols templates[sample, feature], or a dict of such views by name, under their users' labels.

    >>> gallery = Gallery([[0, 0], [0, 1], [9, 9], [9, 8], [0, 9], [1, 9]], list("aabbcc"))
    >>> gallery.search([[8.5, 9]], candidates=1).labels.tolist()
    [['b']]
    """

    def __init__(
        self,
        templates: Any,
        labels: Any,
        *,
        rule: str = DEFAULT,
        windows: int = 12,
        threshold: float = 0.5,
        loss: float = 0.01,
        fpir: float | None = None,
    ) -> None:
        if rule not in SEARCH_RULES:
            raise InputError(f"There is no rule {rule!r}. Choose from: {', '.join(SEARCH_RULES)}.")
        if windows < 1 or fpir == 0 or not all(0 <= share <= 1 for share in (threshold, loss, fpir or 0)):
            raise InputError(
                "windows must be 1 or more, threshold and loss from 0 to 1, and fpir too but not 0."
            )
        named, labels = _as_views(templates), np.asarray(labels)
        labels = np.array(labels.tolist()) if labels.dtype.kind == "O" and _one_type(labels) else labels
        values = list(named.values())
        has_gaps = labels.dtype.kind in "fO" and (factorize(labels)[0] < 0).any()
        if labels.shape != (len(values[0]),) or not len(labels) or has_gaps:
            raise InputError(f"A gallery needs templates, and a label for each; it has {len(values[0]):,}.")
        columns = [
            list(map(str, getattr(given, "columns", range(view.shape[1]))))
            for given, view in zip(_by_name(templates).values(), values, strict=True)
        ]
        source = TemplateSource.holding([View(name, view.shape[1]) for name, view in named.items()], values)
        options = GalleryOptions(windows, threshold, loss, fpir=fpir)
        self.model = fit_gallery(Workspace(), source, Roster.of(labels), rule, options, columns)[0]

    @property
    def labels(self) -> Array:
        """The users."""
        return self.model.labels

    def search(self, probes: Any, candidates: int = 10) -> Matches:
        """Return each probe's best users, and whether the first of them can be named."""
        model = self.model
        values = _lined_up(model, probes)
        if candidates < 1 or not len(values[0]):
            raise InputError("A search needs at least one probe and one candidate.")
        count = min(candidates, len(model.labels))
        lists = model.search(values, max(count, DEPTH) + 1)
        users = lists.users[:, :count]
        labels = np.ma.masked_array(model.labels[users], users == NOBODY)
        return Matches(
            labels, lists.scores[:, :count], model.gate.accepts(lists), model.gate.confidence(lists)
        )


def _lined_up(model: EnrolledGallery, templates: Any) -> list[Array]:
    """Return the gallery's views, in its order. Where both sides name their columns, names are matched."""
    given, views = dict(_by_name(templates)), model.matcher.views
    if len(views) == 1 and not isinstance(templates, dict):
        given = {views[0].name: templates}
    for view, known in zip(views, model.columns, strict=True):
        if hasattr(frame := given.get(view.name), "columns") and known != list(map(str, range(view.width))):
            names = {str(name): name for name in frame.columns}  # type: ignore[union-attr]
            if differing := sorted(set(names) ^ set(known)):
                raise InputError(
                    f"Only the gallery or only the probes have the columns {listing(differing)}."
                )
            given[view.name] = frame[[names[name] for name in known]]  # type: ignore[index]
    named = _as_views(given)
    found, wanted = {name: view.shape[1] for name, view in named.items()}, {v.name: v.width for v in views}
    if found != wanted:
        raise InputError(f"The probes' views and widths are {found}, but the gallery's are {wanted}.")
    return [named[view.name] for view in views]


def _one_type(labels: Array) -> bool:
    return len(set(map(type, labels.ravel().tolist()))) == 1


def _by_name(templates: Any) -> dict[str, Any]:
    return templates if isinstance(templates, dict) else {"features": templates}


def _as_views(templates: Any) -> dict[str, Array]:
    named = {}
    for name, values in _by_name(templates).items():
        view = named[name] = np.asarray(values)
        if view.ndim != 2 or not view.shape[1] or view.dtype.kind not in "biuf":
            raise InputError(
                f"'{name}' must be numbers[sample, feature], not {view.dtype} of shape {view.shape}."
            )
        if not all(np.isfinite(view[rows]).all() for rows in slices(len(view), _CHECKED_ROWS)):  # In cache.
            raise InputError(
                f"'{name}' has a missing or infinite value in row {np.isfinite(view).all(1).argmin()}."
            )
    if len({len(view) for view in named.values()}) != 1:
        raise InputError("There must be one view or more, all with the same number of rows.")
    return named
