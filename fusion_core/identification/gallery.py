"""A gallery in memory: `identify` for arrays, with no files and no cluster."""

from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

from polyfuse.core.codes import Array
from polyfuse.core.encoding import factorize
from polyfuse.core.errors import InputError, listing
from polyfuse.core.identification.candidates import NOBODY, Candidates
from polyfuse.core.identification.enrolment import Roster, Templates
from polyfuse.core.identification.matcher import Options
from polyfuse.core.identification.rules import DEFAULT, RULES, any_windowed, family_of
from polyfuse.core.identification.strangers import DEPTH, Gate, leads, outsiders, rehearse
from polyfuse.core.members.family import View
from polyfuse.core.reduction import slices

PROBE_BLOCK = 1024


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
        if rule not in RULES:
            raise InputError(f"There is no rule {rule!r}. Choose from: {', '.join(RULES)}.")
        if windows < 1 or fpir == 0 or not all(0 <= share <= 1 for share in (threshold, loss, fpir or 0)):
            raise InputError(
                "windows must be 1 or more, threshold and loss from 0 to 1, and fpir too but not 0."
            )
        named, labels = _as_views(templates), np.asarray(labels)
        values = list(named.values())
        has_gaps = labels.dtype.kind in "fO" and (factorize(labels)[0] < 0).any()
        if labels.shape != (len(values[0]),) or not len(labels) or has_gaps:
            raise InputError(f"A gallery needs templates, and a label for each; it has {len(values[0]):,}.")
        views = [View(name, view.shape[1]) for name, view in named.items()]
        roster, width = Roster.of(labels), sum(view.width for view in views)
        sampled, part = roster.sample(width)
        sample = _gather(values, part)
        self.rule, self.labels = rule, roster.labels
        self._columns = {
            name: list(view.columns) for name, view in _by_name(templates).items() if hasattr(view, "columns")
        }
        self.matcher = family_of(rule).fit(views, sample, Options(windows, threshold, loss))
        if obstacle := self.matcher.obstacle(rule):
            raise InputError(f"{rule} cannot search this gallery: {obstacle}.")
        self._blocks = [self.matcher.enrol(_gather(values, block)) for block in roster.blocks(width)]
        absent = outsiders(roster, sampled)
        strangers, mates = rehearse(self.matcher, rule, sample, not len(absent))
        if len(absent):
            probes = [view[roster.rows[roster.starts[absent]]] for view in values]
            strangers = leads(self._search(probes, DEPTH + 1).without(absent), rule)
        self.gate = Gate.of(rule, strangers, mates, fpir)

    def search(self, probes: Any, candidates: int = 10) -> Matches:
        """Return each probe's best users, and whether the first of them can be named."""
        named, views = _as_views(self._in_known_order(probes)), self.matcher.views
        found, wanted = (
            {name: view.shape[1] for name, view in named.items()},
            {v.name: v.width for v in views},
        )
        if found != wanted:
            raise InputError(f"The probes' views and widths are {found}, but the gallery's are {wanted}.")
        values = [named[view.name] for view in views]
        if candidates < 1 or not len(values[0]):
            raise InputError("A search needs at least one probe and one candidate.")
        count = min(candidates, len(self.labels))
        lists = Candidates.stack(
            [
                self._search([view[rows] for view in values], max(count + 1, DEPTH + 1))
                for rows in slices(len(values[0]), PROBE_BLOCK)
            ]
        )
        users = lists.users[:, :count]
        labels = np.ma.masked_array(self.labels[users], users == NOBODY)
        return Matches(labels, lists.scores[:, :count], self.gate.accepts(lists), self.gate.confidence(lists))

    def _in_known_order(self, probes: Any) -> dict[str, Any]:
        """Where both sides are DataFrames, columns are matched by name."""
        named = dict(_by_name(probes))
        for name, known in self._columns.items():
            if (given := list(getattr(named.get(name), "columns", known))) != known:
                if differing := sorted(map(str, set(given) ^ set(known))):
                    raise InputError(
                        f"Only the gallery or only the probes have the columns {listing(differing)}."
                    )
                named[name] = named[name][known]
        return named

    def _search(self, probes: list[Array], depth: int) -> Candidates:
        matcher, rules, survey = self.matcher, [self.rule], None
        if len(self._blocks) > 1 and any_windowed(rules):
            survey = reduce(np.maximum, (matcher.survey(block, probes) for block in self._blocks))
        lists, first = [], 0
        for block in self._blocks:
            lists.append(matcher.search(block, probes, rules, depth, survey)[self.rule].counted_from(first))
            first += len(block["starts"]) - 1
        return reduce(Candidates.merge, lists)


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
        if not all(np.isfinite(view[rows]).all() for rows in slices(len(view), PROBE_BLOCK)):  # In cache.
            raise InputError(
                f"'{name}' has a missing or infinite value in row {np.isfinite(view).all(1).argmin()}."
            )
    if len({len(view) for view in named.values()}) != 1:
        raise InputError("There must be one view or more, all with the same number of rows.")
    return named


def _gather(views: list[Array], roster: Roster) -> Templates:
    rows = roster.rows
    in_order = (np.diff(rows) == 1).all()  # Then nothing need be copied.
    return Templates(
        [view[rows[0] : rows[-1] + 1] if in_order else view[rows] for view in views], roster.starts
    )
