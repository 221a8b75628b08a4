"""A gallery in memory: `identify` for arrays, with no files and no cluster."""

import threading
from dataclasses import dataclass
from typing import Any

import numpy as np

from polyfuse.core.codes import Array
from polyfuse.core.encoding import factorize
from polyfuse.core.errors import InputError, listing
from polyfuse.core.identification.candidates import NOBODY
from polyfuse.core.identification.changing import refitted, regated, with_templates, without
from polyfuse.core.identification.claims import verify_claims
from polyfuse.core.identification.enrolled import EnrolledGallery
from polyfuse.core.identification.enrolment import Roster
from polyfuse.core.identification.fitting import Shelving, fit_gallery
from polyfuse.core.identification.matcher import GalleryOptions, present_in
from polyfuse.core.identification.search_rules import DEFAULT, DISTANCE_METRICS, SEARCH_RULES
from polyfuse.core.identification.strangers import DEFAULT_FMR, DEPTH, leads
from polyfuse.core.identification.template_source import TemplateSource, probe_habits
from polyfuse.core.interfaces.runner import Runner
from polyfuse.core.members.family import View
from polyfuse.core.reduction import slices

_CHECKED_ROWS = 1024
_CHANGING = threading.Lock()  # A search needs none: a change puts a whole new model in the old one's place.


@dataclass(frozen=True)
class Matches:
    labels: Array  # [probe, rank], best first; masked where a rule lists fewer users.
    scores: Array  # [probe, rank]; higher is better.
    enrolled: Array  # [probe]: False where the answer is "not enrolled".
    confidence: Array


@dataclass(frozen=True)
class ClaimAnswers:
    accepted: Array  # [probe]
    scores: Array  # Against the claimed user; -inf if that one is not enrolled.
    thresholds: Array  # What each score had to pass. It differs only for a probe that lacks a view.
    confidence: Array


class Gallery:
    """Enrols templates[sample, feature], or a dict of such views by name, under their users' labels.

    >>> gallery = Gallery([[0, 0], [0, 1], [9, 9], [9, 8], [0, 9], [1, 9]], list("aabbcc"))
    >>> gallery.search([[8.5, 9]], candidates=1).labels.tolist()
    [['b']]
    >>> gallery.enrol([[9, 0]], ["d"])
    >>> gallery.remove("a")
    >>> gallery.labels.tolist()
    ['b', 'c', 'd']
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
        metric: str | None = None,
        ids: Any = None,
    ) -> None:
        if rule not in SEARCH_RULES:
            raise InputError(f"There is no rule {rule!r}. Choose from: {', '.join(SEARCH_RULES)}.")
        if metric not in (None, *DISTANCE_METRICS):
            raise InputError(f"There is no `metric` {metric!r}. Choose from: {', '.join(DISTANCE_METRICS)}.")
        if windows < 1 or not all(0 <= share <= 1 for share in (threshold, loss)):
            raise InputError("`windows` must be 1 or more, and `threshold` and `loss` from 0 to 1.")
        named = _as_views(templates)
        values = list(named.values())
        columns = [
            list(map(str, getattr(given, "columns", range(view.shape[1]))))
            for given, view in zip(_by_name(templates).values(), values, strict=True)
        ]
        source, roster = _held(
            [View(name, view.shape[1]) for name, view in named.items()], values, labels, ids
        )
        options = GalleryOptions(windows, threshold, loss, fpir=_checked(fpir), metric=metric)
        habits = probe_habits(source.data)
        self.model = fit_gallery(Runner(), source, roster, rule, options, Shelving(), columns, habits)[0]

    @property
    def labels(self) -> Array:
        """The users."""
        return self.model.labels

    def search(self, probes: Any, candidates: int = 10) -> Matches:
        """Return each probe's best users, and whether the first of them can be named.

        A probe that lacks a view has a row of NaN there, and a view that all lack may be left out.
        """
        model = self.model
        values = _lined_up(model, probes)
        if candidates < 1 or not len(values[0]):
            raise InputError("A search needs at least one probe and one candidate.")
        count = min(candidates, len(model.labels))
        lists = model.search(values, max(count, DEPTH) + 1)
        users = lists.users[:, :count]
        ahead, confidence = model.judge(leads(lists, model.rule_name), present_in(values), Runner())
        labels = np.ma.masked_array(model.labels[users], users == NOBODY)
        return Matches(labels, lists.scores[:, :count], ahead & lists.clear, confidence * lists.clear)

    def verify(self, probes: Any, claims: Any, *, fmr: float = DEFAULT_FMR) -> ClaimAnswers:
        """Say whether each probe is the user that it claims to be. The share `fmr` of false claims passes."""
        model = self.model
        values = _lined_up(model, probes)
        claims = _as_labels(
            np.repeat(claims, len(values[0])) if np.ndim(claims) == 0 else claims, len(values[0])
        )
        source = TemplateSource.holding(model.matcher.views, values, has_view=present_in(values))
        found = verify_claims(model, Runner(), model.matcher, source, claims, fmr)
        scores = np.ma.filled(found["score"], -np.inf)
        return ClaimAnswers(found["accepted"], scores, found["threshold"], found["confidence"])

    def enrol(self, templates: Any, labels: Any, *, ids: Any = None) -> None:
        """Add templates, of new users or of enrolled ones. Nobody else's scores move."""
        with _CHANGING:
            model = self.model
            values = _lined_up(model, templates)
            source, roster = _held(model.matcher.views, values, labels, ids, has_view=present_in(values))
            self.model = regated(with_templates(model, Runner(), source, roster, None), Runner())

    def remove(self, users: Any = (), *, ids: Any = ()) -> None:
        """Remove one user or several, and single templates by the `ids` that they were enrolled with."""
        users, ids = (np.atleast_1d(_as_array(given)) for given in (users, ids))
        with _CHANGING:
            self.model = regated(without(self.model, users, ids.astype("T"), None), Runner())

    def refit(self, *, fpir: float | None = None) -> None:
        """Fit the matcher and the threshold again on those who are enrolled now. Every score may move."""
        with _CHANGING:
            self.model = refitted(self.model, Runner(), _checked(fpir), None)


def _checked(fpir: float | None) -> float | None:
    if fpir is not None and not 0 < fpir <= 1:
        raise InputError("`fpir` must be above 0, and 1 at most.")
    return fpir


def _held(
    views: list[View], values: list[Array], labels: Any, ids: Any, **more: Array
) -> tuple[TemplateSource, Roster]:
    more |= {} if ids is None else {"id": _as_labels(ids, len(values[0]), "an id")}
    roster = Roster.of(_as_labels(labels, len(values[0])))
    return TemplateSource.holding(views, values, **more), roster


def _as_labels(given: Any, n_rows: int, what: str = "a label") -> Array:
    labels = _as_array(given)
    has_gaps = labels.dtype.kind in "fO" and (factorize(labels)[0] < 0).any()
    if labels.shape != (n_rows,) or not n_rows or has_gaps:
        raise InputError(f"A gallery needs templates, and {what} for each; it has {n_rows:,}.")
    return labels


def _as_array(given: Any) -> Array:
    """Objects of one type, such as pandas' strings, become an array of that type."""
    values = np.asarray(list(given) if isinstance(given, set) else given)
    is_uniform = values.dtype.kind == "O" and len(set(map(type, values.ravel().tolist()))) == 1
    return np.array(values.tolist()) if is_uniform else values


def _lined_up(model: EnrolledGallery, templates: Any) -> list[Array]:
    """Return the gallery's views, in its order. Where both sides name their columns, names are matched."""
    given, views = dict(_by_name(templates)), model.matcher.views
    if len(views) == 1 and not isinstance(templates, dict):
        given = {views[0].name: templates}
    for view, known in zip(views, model.columns, strict=True):
        frame: Any = given.get(view.name)
        if hasattr(frame, "columns") and known != list(map(str, range(view.width))):
            names = {str(name): name for name in frame.columns}
            if differing := sorted(set(names) ^ set(known)):
                raise InputError(
                    f"Only the gallery or only the probes have the columns {listing(differing)}."
                )
            given[view.name] = frame[[names[name] for name in known]]
    named = _as_views(given, may_lack=len(views) > 1)
    found, wanted = {name: view.shape[1] for name, view in named.items()}, {v.name: v.width for v in views}
    if not found.items() <= wanted.items():
        raise InputError(f"The probes' views and widths are {found}, but the gallery's are {wanted}.")
    n_rows = len(next(iter(named.values())))
    values = [
        named[v.name] if v.name in named else np.full((n_rows, v.width), np.nan, np.float32) for v in views
    ]
    if len(views) > 1 and not (seen := present_in(values).any(1)).all():
        raise InputError(f"Row {seen.argmin()} has none of the views.")
    return values


def _by_name(templates: Any) -> dict[str, Any]:
    return templates if isinstance(templates, dict) else {"features": templates}


def _as_views(templates: Any, may_lack: bool = False) -> dict[str, Array]:
    named = {}
    for name, values in _by_name(templates).items():
        view = named[name] = np.asarray(values)
        if view.ndim != 2 or not view.shape[1] or view.dtype.kind not in "biuf":
            raise InputError(
                f"'{name}' must be numbers[sample, feature], not {view.dtype} of shape {view.shape}."
            )
        if not all(np.isfinite(view[rows]).all() for rows in slices(len(view), _CHECKED_ROWS)):  # In cache.
            usable = np.isfinite(view).all(1) | (np.isnan(view).all(1) & may_lack)
            if not usable.all():
                raise InputError(f"'{name}' has a missing or infinite value in row {usable.argmin()}.")
    if len({len(view) for view in named.values()}) != 1:
        raise InputError("There must be one view or more, all with the same number of rows.")
    return named
