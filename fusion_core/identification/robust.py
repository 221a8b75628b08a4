"""The default rule, and the calibrated survivor list that shares its distance."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from polyfuse.core.codes import Array
from polyfuse.core.identification.candidates import NOBODY, Candidates
from polyfuse.core.identification.enrolment import (
    HeldOutTemplates,
    Templates,
    gathered_rows,
    owners_of,
    rows_of,
    spread,
    starts_of,
)
from polyfuse.core.identification.matcher import (
    GalleryOptions,
    Matcher,
    has_view,
    is_coded,
    present_in,
)
from polyfuse.core.identification.scan import pack, shortlist
from polyfuse.core.identification.scoring import Probes, WindowLayout, mated_partials, survive, user_distances
from polyfuse.core.identification.space import Space
from polyfuse.core.members.distances import DISTANCES, Packed
from polyfuse.core.members.family import View
from polyfuse.core.reduction import State, slices

CALIBRATED = "calibrated-survivors"
_SHORTLIST = 32
_CODED_TEMPLATES = 256  # A coded shortlist has at least about so many, as codes are compared 128 at a time.
_SKETCHED_PAIRS = 2**18
_CHUNK_PAIRS = 2**21
_WEIGHING_PROBES = 200

Narrowed = Iterator[tuple[Array, Array, float]]


@dataclass(frozen=True)
class CutOffs:
    """A template is dropped if its squared distance up to feature `stops[i]` passes `limits[i]`."""

    stops: Array
    limits: Array
    bound: float  # On the chance of dropping the true user, if probes vary as enrolled templates do.
    n_mated: int


@dataclass(frozen=True)
class RobustMatcher(Matcher):
    """A score is minus the weighted sum of the views' distances to the user's nearest template."""

    spaces: list[Space | None]  # None for a coded view.
    weights: list[float]
    cut_offs: CutOffs | None = None

    @classmethod
    def fit(cls, views: list[View], sample: Templates, options: GalleryOptions, n_users: int) -> Self:
        spaces = [
            None if is_coded(view) else Space.choose(_one_view(sample, index), options, n_users)
            for index, view in enumerate(views)
        ]
        matcher, rehearsal = cls(views, spaces, [1.0] * len(views)), HeldOutTemplates.of(sample)
        trial = matcher.refit(rehearsal.gallery) if len(rehearsal.mates) else matcher
        weights = trial._weigh(rehearsal) if len(views) > 1 else matcher.weights
        cut_offs = replace(trial, weights=weights)._cut_offs(rehearsal, options.loss)
        return replace(matcher, weights=weights, cut_offs=cut_offs)

    def refit(self, sample: Templates) -> Self:
        spaces = [space and space.refit(_one_view(sample, index)) for index, space in enumerate(self.spaces)]
        return replace(self, spaces=spaces)

    def obstacle(self, rule: str) -> str | None:
        if rule == CALIBRATED and not self.cut_offs:
            return "it needs users with several templates, and Euclidean features for two windows or more"
        return None

    def describe(self, rules: Sequence[str]) -> dict[str, Any]:
        transforms = {self.views[index].name: vars(space.settings) for index, space in self._euclidean()}
        weights = {view.name: weight for view, weight in zip(self.views, self.weights, strict=True)}
        entries: dict[str, Any] = {"transforms": transforms, "view_weights": weights}
        if CALIBRATED in rules and self.cut_offs:
            entries["survivor_list"] = {"loss_bound": self.cut_offs.bound, "held_out": self.cut_offs.n_mated}
        return entries

    def enrol(self, templates: Templates) -> State:
        merge = all(space and space.settings.pull == 1 for space in self.spaces)
        starts = np.arange(templates.n_users + 1) if merge else templates.starts
        block, placed = {"starts": starts}, []
        for index, space in self._euclidean():
            placed.append(np.empty((starts[-1], self.views[index].width), np.float32))
            block[f"lengths_{index}"] = space.enrol(_one_view(templates, index), placed[-1], merge)
        block |= {f"view_{index}": templates.views[index].astype(np.uint8) for index in self._coded()}
        return block | ({"templates": _joined(placed)} if placed else {})

    def restores(self, templates: Templates) -> bool:
        return super().restores(templates) or all(space.settings.pull < 1 for _, space in self._euclidean())

    def restore(self, block: State) -> Templates:
        views, first = [], 0
        for index, (view, space) in enumerate(zip(self.views, self.spaces, strict=True)):
            if space:
                placed = Templates(
                    [block["templates"][:, first : (first := first + view.width)]], block["starts"]
                )
                views.append(space.restore(placed, block.get(f"lengths_{index}")))
            else:
                views.append(block[f"view_{index}"])
        return Templates(views, block["starts"])

    def gathered(self, parts: Sequence[tuple[State, Array]]) -> State:
        by_template = ("templates", "lengths_", "view_")
        return gathered_rows(parts, [name for name in parts[0][0] if name.startswith(by_template)])

    def scores(self, block: State, probes: list[Array], users: Array, rule: str) -> Array:
        return -self._distances(block, self._place(probes), probes, users)

    def search(
        self, block: State, probes: list[Array], rules: Sequence[str], depth: int, survey: Array | None = None
    ) -> dict[str, Candidates]:
        placed, found = self._place(probes), {}
        coded_share = 1 - placed.values.shape[1] / sum(view.width for view in self.views)
        for rule in rules:
            parts = []
            # The survivors' Euclidean features have been counted already.
            uncounted = coded_share if rule == CALIBRATED else 1
            narrow = self._survivors if rule == CALIBRATED else self._short
            for rows, users, work in narrow(block, placed, probes, max(_SHORTLIST, 2 * depth)):
                distances = self._distances(block, placed.take(rows), [view[rows] for view in probes], users)
                compared = (block["starts"][users + 1] - block["starts"][users]).sum(where=users != NOBODY)
                work += compared * uncounted
                parts.append((rows, Candidates.best(-distances, depth, users.astype(np.int64), float(work))))
            order = np.argsort(np.concatenate([rows for rows, _ in parts]))
            stacked = Candidates.stack([part for _, part in parts])
            share = stacked.work / block["starts"][-1] * (len(block["starts"]) - 1)
            found[rule] = Candidates(stacked.users[order], stacked.scores[order], share)
        return found

    def _euclidean(self) -> list[tuple[int, Space]]:
        return [(index, space) for index, space in enumerate(self.spaces) if space]

    def _coded(self) -> list[int]:
        return [index for index, space in enumerate(self.spaces) if not space]

    def _layout(self) -> WindowLayout:
        spaces = [space for _, space in self._euclidean()]
        return WindowLayout(
            starts_of(np.concatenate([[], *(np.diff(space.edges) for space in spaces)])),
            starts_of(np.array([len(space.edges) - 1 for space in spaces])),
            np.array([self.weights[index] for index, _ in self._euclidean()], np.float64),
            np.array([space.knee or np.inf for space in spaces], np.float64),
        )

    def _place(self, probes: list[Array]) -> Probes:
        parts = [space.probe(probes[index]) for index, space in self._euclidean()]
        nothing = np.empty((len(probes[0]), 0), np.float32)
        values, intact = zip(*parts, strict=True) if parts else ([nothing], [nothing.astype(bool)])
        return Probes(_joined(values), _joined(intact))

    def _distances(self, block: State, placed: Probes, probes: list[Array], users: Array) -> Array:
        """Return the distance of each probe to users[probe, slot]."""
        starts, coded = block["starts"], self._coded()
        extra = np.zeros((len(users), starts[-1] if coded else 0), np.float32)
        everyone = users.shape[1] == len(starts) - 1 and (users != NOBODY).all()
        for index in coded:
            distance, present = DISTANCES[self.views[index].distance], np.flatnonzero(has_view(probes[index]))
            if (name := f"packed_{index}") not in block:  # Kept with a block in memory, for its next search.
                block[name] = distance.pack(block[f"view_{index}"]).words
            packed, weight = Packed(block[name], starts[-1]), self.weights[index]
            if everyone:
                extra[present] += weight * distance.windows(probes[index][present], packed, 1)[:, :, 0]
                continue
            for probe in present:
                if len(rows := rows_of(starts, users[probe][users[probe] != NOBODY])):
                    found = distance.windows(probes[index][probe, None], packed.take(rows), 1)
                    extra[probe, rows] += weight * found[0, :, 0]
        templates = block.get("templates", np.empty((starts[-1], 0), np.float32))
        distances = user_distances(*placed, templates, starts, *self._layout(), users, extra)
        if len(probes) > 1 and not (present := present_in(probes)).all():  # The views it has stand for all.
            distances /= np.maximum(present @ self.weights / sum(self.weights), 1e-9)[:, None]
        return distances

    def _short(self, block: State, placed: Probes, probes: list[Array], length: int) -> Narrowed:
        """Yield probes, the users to compare them with in full, and the work that finding those took."""
        starts, n_users = block["starts"], len(block["starts"]) - 1
        listed = np.asarray(present_in(probes).all(1))
        coded_length = max(length, _CODED_TEMPLATES * n_users // starts[-1])
        if self._coded() and n_users > 4 * coded_length:
            for part in slices(listed.sum(), max(_SKETCHED_PAIRS // starts[-1], 1)):
                rows = np.flatnonzero(listed)[part]
                yield rows, self._sketched(block, placed.values[rows], probes, rows, coded_length), 0
        elif not self._coded() and n_users > 2 * length:
            users, trusted = self._scanned(block, placed.values, length)
            listed &= trusted
            yield np.flatnonzero(listed), users[listed], 0
        else:
            listed[:] = False
        rest = np.flatnonzero(~listed)
        for part in _chunks(len(rest), starts):
            yield rest[part], _everyone(len(rest[part]), starts), 0

    def _scanned(self, block: State, values: Array, length: int) -> tuple[Array, Array]:
        if "tiles" not in block:
            block |= pack(self._weighted(block["templates"]), block["starts"])
        return shortlist(self._weighted(values), block, length)

    def _sketched(self, block: State, values: Array, probes: list[Array], rows: Array, length: int) -> Array:
        """Return the users whose codes' sketches are most like the probes', and a few by the other views."""
        parts = []
        for index in self._coded():
            distance = DISTANCES[self.views[index].distance]
            if (name := f"sketches_{index}") not in block:
                block[name] = distance.sketch(block[f"view_{index}"])
            parts.append(distance.likeness(probes[index][rows], block[name]))
        likeness = np.maximum.reduceat(np.sum(parts, 0), block["starts"][:-1], 1)
        if values.shape[1]:
            np.put_along_axis(likeness, self._scanned(block, values, length // 8)[0], np.inf, 1)
        return np.sort(Candidates.best(likeness, length).users).astype(np.int32)

    def _weighted(self, values: Array) -> Array:
        edges, first_windows, weights, _ = self._layout()
        if len(weights) == 1:
            return values
        return np.asarray(
            values * np.repeat(np.sqrt(weights), np.diff(edges[first_windows])).astype(np.float32)
        )

    def _survivors(self, block: State, placed: Probes, probes: list[Array], length: int) -> Narrowed:
        assert self.cut_offs
        stops, limits, owners = self.cut_offs.stops, self.cut_offs.limits, owners_of(block["starts"])
        templates, values = self._weighted(block["templates"]), self._weighted(placed.values)
        masks, heads = placed.masks(self._layout().edges), np.ascontiguousarray(templates[:, : stops[0]].T)
        for rows in _chunks(len(values), block["starts"]):
            closeness, features = survive(values[rows], masks[rows], templates, heads, owners, stops, limits)
            if self._coded():  # A coded view may put any survivor first.
                users = np.where(closeness > -np.inf, np.arange(closeness.shape[1]), NOBODY)
            else:
                users = np.sort(Candidates.best(closeness, length).users)
            work = features / sum(view.width for view in self.views)
            yield np.arange(rows.start, rows.stop), users.astype(np.int32), work

    def _weigh(self, rehearsal: HeldOutTemplates) -> list[float]:
        """Weigh each view by the square of how many deviations a mate stands out from other users.

        Independent views would want the first power. Those of one capture fail together, so the best leads.
        """
        gallery, mated = rehearsal.gallery, bool(len(rehearsal.mates))
        probes, mates = (rehearsal.probes, rehearsal.mates) if mated else (gallery.views, gallery.owners)
        rows = spread(len(mates), _WEIGHING_PROBES)
        is_mate = mates[rows, None] == np.arange(gallery.n_users)
        weights = []
        for index, view in enumerate(self.views if gallery.n_users > 1 else []):
            alone = RobustMatcher([view], [self.spaces[index]], [1.0])
            block, own = alone.enrol(_one_view(gallery, index)), [probes[index][rows]]
            distances = alone._distances(block, alone._place(own), own, _everyone(len(rows), block["starts"]))
            mate, others = distances[is_mate], distances[~is_mate].reshape(len(rows), -1)
            lead = others.mean(1) - mate
            # With one template a user, a mate is the probe itself, and its distance of 0 does not vary.
            deviation = np.sqrt((others.var(1).mean() + (lead.var() if mated else 0)) / 2) + 1e-6
            weights.append((max(lead.mean(), 0) / deviation) ** 2 / deviation)
        return [float(weight / sum(weights)) for weight in weights] if sum(weights) else self.weights

    def _cut_offs(self, rehearsal: HeldOutTemplates, loss: float) -> CutOffs | None:
        """A new mate passes the j-th largest of n with chance j / (n + 1); the checks add up (eq. 3)."""
        n_mated, edges = len(rehearsal.mates), self._layout().edges
        affordable = max(int(loss * (n_mated + 1)), 1)  # Few mated templates can pay for few checks.
        checks = [count for count in (2, 4, 1, 8) if count < len(edges) - 1][:affordable]
        if not n_mated or not checks:
            return None
        block, probes = self.enrol(rehearsal.gallery), self._place(rehearsal.probes)
        values, templates = self._weighted(probes.values), self._weighted(block["templates"])
        partials = mated_partials(values, probes.masks(edges), templates, block["starts"], rehearsal.mates)
        place = min(affordable // len(checks), n_mated)
        stops = edges[sorted({1, *checks, len(edges) - 1})]
        limits = np.sort(partials[:, stops - 1], 0)[-place] * 1.0001 + 1e-9  # Rounding must not drop a tie.
        limits = np.where(np.isin(stops, edges[checks]), limits, np.inf).astype(np.float32)
        return CutOffs(stops, limits, len(checks) * place / (n_mated + 1), n_mated)


MATCHER = RobustMatcher


def _one_view(templates: Templates, index: int) -> Templates:
    return Templates([templates.views[index]], templates.starts)


def _joined(parts: Sequence[Array]) -> Array:
    return parts[0] if len(parts) == 1 else np.hstack(parts)


def _chunks(n_probes: int, starts: Array) -> list[slice]:
    return slices(n_probes, max(_CHUNK_PAIRS // int(starts[-1]), 1))


def _everyone(n_probes: int, starts: Array) -> Array:
    return np.tile(np.arange(len(starts) - 1, dtype=np.int32), (n_probes, 1))
