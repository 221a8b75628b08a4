"""Rank fusion over template windows, and its baselines (Bhatnagar, Kumar and Saggar 2007)."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from polyfuse.core.codes import Array
from polyfuse.core.compiled import fused_kernel, reordering_kernel
from polyfuse.core.identification.candidates import Candidates
from polyfuse.core.identification.enrolment import (
    HeldOutTemplates,
    Templates,
    gathered_rows,
    spread,
    starts_of,
    window_edges,
)
from polyfuse.core.identification.matcher import GalleryOptions, Matcher, filled, has_view, is_coded
from polyfuse.core.members.distances import DISTANCES
from polyfuse.core.members.family import View
from polyfuse.core.reduction import State, slices

_TILE = 1024  # Users whose references are stored side by side, feature by feature.
_CHUNK_VALUES, _FEWEST_PROBES = 2**22, 12  # Fewer probes a pass would wait on memory.
_MOST_VALUES = 2**24
_MOST_PAIRED = 512  # A user's median comes from all pairs of at most this many templates.
_UNRELATED_CODES = 0.5


@dataclass(frozen=True)
class WindowDistances:
    """A few probes against every user of a block."""

    windows: Array  # [probe, window, user]: the distance.
    whole: Array  # [probe, user]
    medians: Array  # [window, user], and in the last row those of whole templates.
    known_excess: Array | None

    @cached_property
    def largest_excess(self) -> Array:
        return _largest_excess(self.windows, self.medians) if self.known_excess is None else self.known_excess

    def rank_sum(self, threshold: float, importance: Array | None = None) -> Array:
        """Algorithm A (eq. 5). A user on no window's list scores -inf."""
        importance = np.ones(self.windows.shape[1], np.float32) if importance is None else importance
        return _rank_sum(self.windows, self.medians, self.largest_excess, threshold, importance)

    def survivors(self, threshold: float) -> Array:
        """Algorithm B (eq. 7). A dropped user scores -inf."""
        return _survivors(self.windows, self.medians, self.largest_excess, threshold)


@dataclass(frozen=True)
class PaperMatcher(Matcher):
    """Distances are in units of the usual distance between two users, so that views can be pooled."""

    n_windows: int
    threshold: float
    centres: list[Array]
    units: list[float]
    usual_medians: Array  # For users with one template, who have no median of their own.
    importance: Array

    @classmethod
    def fit(cls, views: list[View], sample: Templates, options: GalleryOptions, n_users: int) -> Self:
        matcher = cls.unweighted(views, sample, options)
        rehearsal = HeldOutTemplates.of(sample)
        if not len(rehearsal.mates):
            return matcher
        return replace(matcher, importance=matcher._importance(rehearsal))

    @classmethod
    def unweighted(cls, views: list[View], sample: Templates, options: GalleryOptions) -> Self:
        centres = [values.mean(0, dtype=np.float64) for values in sample.views]
        units = [
            _UNRELATED_CODES if is_coded(view) else float(np.sqrt(2 * values.var(0, np.float64).sum())) or 1.0
            for view, values in zip(views, sample.views, strict=True)
        ]
        n_windows = options.chosen_windows or options.windows
        total = sum(min(n_windows, view.width) for view in views)
        unknown, equal = np.full(total + 1, np.nan, np.float32), np.ones(total, np.float32)
        matcher = cls(views, n_windows, options.threshold, centres, units, unknown, equal)
        medians = matcher._medians(matcher._scaled(sample.views), sample.starts)
        medians = medians[:, np.diff(sample.starts) > 1]
        return replace(
            matcher, usual_medians=np.median(medians, 1) if medians.size else np.zeros_like(unknown)
        )

    def enrol(self, templates: Templates) -> State:
        scaled = self._scaled(templates.views)
        block = {"starts": templates.starts, "medians": self._medians(scaled, templates.starts)}
        for index, (view, values) in enumerate(zip(self.views, scaled, strict=True)):
            block[f"view_{index}"] = values if is_coded(view) else _tiles(templates.means(values))
        return block

    def restore(self, block: State) -> Templates:
        counts = (
            np.diff(block["starts"])
            if any(map(is_coded, self.views))
            else np.ones(len(block["starts"]) - 1, int)
        )
        views = []
        for index, view in enumerate(self.views):
            values = block[f"view_{index}"]
            if not is_coded(view):
                values = (
                    _untiled(values)[: len(counts)].repeat(counts, 0) * self.units[index]
                    + self.centres[index]
                )
            views.append(values)
        return Templates(views, starts_of(counts))

    def gathered(self, parts: Sequence[tuple[State, Array]]) -> State:
        names = {f"view_{index}": is_coded(view) for index, view in enumerate(self.views)}
        joined = gathered_rows(parts, [name for name, coded in names.items() if coded])
        for name in names.keys() - joined.keys():
            joined[name] = _tiles(np.concatenate([_untiled(block[name])[users] for block, users in parts]))
        medians = np.hstack([block["medians"][:, users] for block, users in parts])
        return joined | {"medians": np.ascontiguousarray(medians)}

    def scores(self, block: State, probes: list[Array], users: Array, rule: str) -> Array:
        found = self.compare(block, probes)
        return np.concatenate(
            [np.take_along_axis(self._score(one, rule), users[rows], 1) for rows, one in found]
        )

    def describe(self, rules: Sequence[str]) -> dict[str, Any]:
        return {"window_weights": self.importance} if "weighted-rank-sum" in rules else {}

    def survey(self, block: State, probes: list[Array]) -> Array:
        return np.concatenate([comparison.largest_excess for _, comparison in self.compare(block, probes)])

    def search(
        self, block: State, probes: list[Array], rules: Sequence[str], depth: int, survey: Array | None = None
    ) -> dict[str, Candidates]:
        parts: dict[str, list[Candidates]] = {rule: [] for rule in rules}
        for _, comparison in self.compare(block, probes, survey):
            for rule in rules:
                parts[rule].append(Candidates.best(self._score(comparison, rule), depth))
        return {rule: Candidates.stack(lists) for rule, lists in parts.items()}

    def _score(self, distances: WindowDistances, rule: str) -> Array:
        scorers: dict[str, Callable[[WindowDistances], Array]] = {
            "whole-template": lambda found: -found.whole,
            "whole-template-thresholded": lambda found: found.medians[-1] - found.whole,
            "rank-sum": lambda found: found.rank_sum(self.threshold),
            "survivors": lambda found: found.survivors(self.threshold),
            "weighted-rank-sum": lambda found: found.rank_sum(self.threshold, self.importance),
        }
        return scorers[rule](distances)

    def compare(
        self, block: State, probes: list[Array], survey: Array | None = None
    ) -> Iterator[tuple[slice, WindowDistances]]:
        """Compare a few probes at a time. Each comparison is overwritten by the next."""
        starts, scaled, total = block["starts"], self._scaled(probes), len(self.importance)
        per_probe = total * (int(starts[-1]) if any(map(is_coded, self.views)) else len(starts))
        step = max(_CHUNK_VALUES // per_probe, min(_FEWEST_PROBES, _MOST_VALUES // per_probe), 1)
        space = np.empty((min(step, len(probes[0])), total, len(starts) - 1), np.float32)
        for rows in slices(len(probes[0]), step):
            windows = space[: rows.stop - rows.start]
            squares = np.zeros((len(windows), windows.shape[2]), np.float32)
            for index, (view, own) in enumerate(zip(self.views, self._window_slices(), strict=True)):
                enrolled, values = block[f"view_{index}"], filled(scaled[index][rows])
                lacking = ~has_view(scaled[index][rows])
                before = squares[lacking]
                if is_coded(view):
                    nearest = _nearest(self._coded(index, values, enrolled), starts)
                    windows[:, own] = nearest.transpose(0, 2, 1)
                    squares += nearest.mean(2) ** 2
                else:
                    edges = window_edges(view.width, self.n_windows)
                    _distances(values, enrolled, edges, own.start, windows, squares)
                windows[lacking, own], squares[lacking] = 0, before  # A view that is lacking favours nobody.
            known = None if survey is None else survey[rows]
            yield rows, WindowDistances(windows, np.sqrt(squares, out=squares), block["medians"], known)

    def _scaled(self, views: list[Array]) -> list[Array]:
        return [
            values if is_coded(view) else ((values - centre) / unit).astype(np.float32, order="C")
            for view, values, centre, unit in zip(self.views, views, self.centres, self.units, strict=True)
        ]

    def _window_slices(self) -> list[slice]:
        counts = [min(self.n_windows, view.width) for view in self.views]
        return [slice(sum(counts[:index]), sum(counts[: index + 1])) for index in range(len(counts))]

    def _coded(self, index: int, probes: Array, templates: Array) -> Array:
        view = self.views[index]
        return (
            DISTANCES[view.distance].windows(probes, templates, min(self.n_windows, view.width))
            / self.units[index]
        )

    def _medians(self, scaled: list[Array], starts: Array) -> Array:
        """Return the median distance between a user's templates, per window and then whole."""
        counts = np.diff(starts)
        medians = np.repeat(self.usual_medians[:, None], len(counts), 1)
        for count in np.unique(counts[counts > 1]):
            own, everyone = spread(count, _MOST_PAIRED), np.flatnonzero(counts == count)
            for part in slices(len(everyone), max(_CHUNK_VALUES // (len(own) ** 2 * len(medians)), 1)):
                ordered = np.sort(self._pairs(scaled, starts[everyone[part], None] + own))
                middle = [(ordered.shape[2] - 1) // 2, ordered.shape[2] // 2]
                medians[:, everyone[part]] = ordered[:, :, middle].mean(2)
        return medians

    def _pairs(self, scaled: list[Array], rows: Array) -> Array:
        """Return distances[window, user, pair] among rows[user, template], with whole templates last."""
        left, right = np.triu_indices(rows.shape[1], 1)
        distances = np.zeros((len(self.usual_medians), len(rows), len(left)), np.float32)
        for index, (view, own) in enumerate(zip(self.views, self._window_slices(), strict=True)):
            values = scaled[index]
            if is_coded(view):
                pairs = [self._coded(index, values[user], values[user])[left, right] for user in rows]
                distances[own] = np.transpose(pairs, (2, 0, 1))
                distances[-1] += distances[own].mean(0) ** 2
            else:
                _pair_distances(values, rows, window_edges(view.width, self.n_windows), distances[own])
                distances[-1] += np.square(distances[own]).sum(0)
        np.sqrt(distances[-1], out=distances[-1])
        return distances

    def _importance(self, rehearsal: HeldOutTemplates) -> Array:
        """Weigh each window as a linear discriminant would: the mate's lead over the variance of the rest."""
        lead, variance = np.zeros((2, len(self.importance)))
        for rows, comparison in self.compare(self.enrol(rehearsal.gallery), rehearsal.probes):
            largest = np.where(comparison.largest_excess > 0, comparison.largest_excess, np.inf)[:, :, None]
            weights = np.clip(1 - (comparison.windows - comparison.medians[:-1]) / largest, 0, 1)
            lead += (weights[np.arange(len(weights)), :, rehearsal.mates[rows]] - weights.mean(2)).sum(0)
            variance += weights.var(2).sum(0)
        importance = np.maximum(lead, 0) / np.where(variance > 0, variance, np.inf)
        return (importance / importance.mean()).astype(np.float32) if importance.any() else self.importance


MATCHER = PaperMatcher


def _tiles(references: Array) -> Array:
    """Return references[tile, feature, user]."""
    size = min(_TILE, len(references))
    padded = np.pad(references.astype(np.float32, copy=False), ((0, -len(references) % size), (0, 0)))
    return np.ascontiguousarray(padded.reshape(-1, size, padded.shape[1]).transpose(0, 2, 1))


def _untiled(tiles: Array) -> Array:
    return tiles.transpose(0, 2, 1).reshape(-1, tiles.shape[1])


def _nearest(distances: Array, starts: Array) -> Array:
    """Reduce distances[probe, template, window] to those of each user's nearest template."""
    whole = distances.sum(2)
    least = np.repeat(np.minimum.reduceat(whole, starts[:-1], 1), np.diff(starts), 1)
    nearest = np.maximum.reduceat(np.where(whole == least, np.arange(starts[-1]), 0), starts[:-1], 1)
    return np.take_along_axis(distances, nearest[:, :, None], 1)


@fused_kernel
def _distances(probes: Array, tiles: Array, edges: Array, first: int, windows: Array, squares: Array) -> None:
    size = tiles.shape[2]
    total = np.empty(size, np.float32)
    for tile in range(len(tiles)):
        for probe in range(len(probes)):
            whole = squares[probe, tile * size : (tile + 1) * size]
            for window in range(len(edges) - 1):
                total.fill(0)
                feature, stop = edges[window], edges[window + 1]
                while feature + 4 <= stop:  # Four features a pass: the loop is bound by its stores.
                    p, t = probes[probe, feature:], tiles[tile, feature:]
                    p0, p1, p2, p3 = p[0], p[1], p[2], p[3]
                    for user in range(size):
                        a, b, c, d = p0 - t[0, user], p1 - t[1, user], p2 - t[2, user], p3 - t[3, user]
                        total[user] += a * a + b * b + c * c + d * d
                    feature += 4
                for rest in range(feature, stop):
                    value, column = probes[probe, rest], tiles[tile, rest]
                    for user in range(size):
                        total[user] += (value - column[user]) * (value - column[user])
                found = windows[probe, first + window, tile * size :]
                for user in range(len(whole)):
                    whole[user] += total[user]
                    found[user] = np.sqrt(total[user])


@reordering_kernel
def _pair_distances(values: Array, rows: Array, edges: Array, distances: Array) -> None:
    for user in range(len(rows)):
        pair = 0
        for left in range(rows.shape[1]):
            for right in range(left + 1, rows.shape[1]):
                for window in range(len(edges) - 1):
                    one = values[rows[user, left], edges[window] : edges[window + 1]]
                    other = values[rows[user, right], edges[window] :]
                    total = np.float32(0)
                    for feature in range(len(one)):
                        total += (one[feature] - other[feature]) * (one[feature] - other[feature])
                    distances[window, user, pair] = np.sqrt(total)
                pair += 1


@fused_kernel
def _largest_excess(windows: Array, medians: Array) -> Array:
    largest = np.empty(windows.shape[:2], np.float32)
    for probe in range(windows.shape[0]):
        for window in range(windows.shape[1]):
            # Positive floats order as their bits do, and a maximum of integers vectorises.
            bits = np.int32(0)
            for user in range(windows.shape[2]):
                excess = np.float32(windows[probe, window, user] - medians[window, user])
                bits = max(bits, excess.view(np.int32))
            largest[probe, window] = np.int32(bits).view(np.float32)
    return largest


@fused_kernel
def _weight(distance: float, median: float, largest: float) -> float:
    """Eq. 4. If no excess is positive, every weight is 1."""
    excess = distance - median
    return np.float32(1) - excess / largest if excess > 0 else np.float32(1)  # type: ignore[return-value]


@fused_kernel
def _rank_sum(windows: Array, medians: Array, largest: Array, threshold: float, importance: Array) -> Array:
    sums = np.full((windows.shape[0], windows.shape[2]), -np.inf, np.float32)
    for probe in range(windows.shape[0]):
        for window in range(windows.shape[1]):
            scale, share = largest[probe, window], importance[window]
            for user in range(windows.shape[2]):
                weight = _weight(windows[probe, window, user], medians[window, user], scale)
                listed = max(sums[probe, user], np.float32(0)) + share * weight
                sums[probe, user] = listed if weight >= np.float32(threshold) else sums[probe, user]
    return sums


@fused_kernel
def _survivors(windows: Array, medians: Array, largest: Array, threshold: float) -> Array:
    sums = np.zeros((windows.shape[0], windows.shape[2]), np.float32)
    for probe in range(windows.shape[0]):
        for window in range(windows.shape[1]):
            scale, least = largest[probe, window], np.float32((window + 1) * threshold)
            for user in range(windows.shape[2]):
                total = sums[probe, user] + _weight(
                    windows[probe, window, user], medians[window, user], scale
                )
                sums[probe, user] = total if total >= least else np.float32(-np.inf)
    return sums
