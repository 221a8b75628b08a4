"""Partial classifiers: each sees a few features and picks the nearest class mean (Vigneron 2007, eq. 24)."""

from typing import Self

import numpy as np

from polyfuse.core.codes import REJECTED, Array, code_dtype
from polyfuse.core.compiled import fused_kernel, kernel
from polyfuse.core.members.family import GROUP_FOLDS, Family, Training, View
from polyfuse.core.reduction import State

_TILE = 256  # Samples that the inner loops run over.
_STEP = 4  # Classes, and features, that one pass over a tile handles.


class Prototypes(Family):
    @classmethod
    def draw(
        cls, view: View, n_classes: int, n_members: int, subspace: int | None, rng: np.random.Generator
    ) -> Self:
        usual = min(max(view.width // 4, 4), 32, max(view.width - 1, 1))  # On a whole view, all are the same.
        size = min(subspace or usual, view.width)
        positions = [np.sort(rng.choice(view.width, size, replace=False)) for _ in range(n_members)]
        return cls(view, n_classes, np.array(positions, np.int64).reshape(n_members, size))

    def state_bytes(self, n_rows: int) -> int:
        return 12 * self.n_classes * self.view.width

    def count(self, features: Array, training: Training) -> State:
        n_folds, folds = (1, 0) if training.folds is None else (GROUP_FOLDS, training.folds.astype(np.int64))
        truth = training.truth.clip(0).astype(np.int64)  # An unlabelled row has weight 0.
        slots, weights = folds * self.n_classes + truth, training.weights.astype(float)
        sums = np.zeros((n_folds * self.n_classes, self.view.width))
        low, high = _add_rows(features, slots, weights, sums)
        sizes = np.bincount(slots, weights, len(sums)).reshape(n_folds, -1)
        return {"sums": sums.reshape(*sizes.shape, -1), "sizes": sizes, "low": low, "high": high}

    def merge(self, left: State, right: State) -> State:
        ways = {"sums": np.add, "sizes": np.add, "low": np.minimum, "high": np.maximum}
        return {name: combine(left[name], right[name]) for name, combine in ways.items()}

    def finish(self, state: State) -> State:
        """Scale each feature by its range, so that no column decides alone."""
        sums, sizes = state["sums"].sum(0), state["sizes"].sum(0)
        centre, spread = sums.sum(0) / sizes.sum(), state["high"] - state["low"]
        scale = np.divide(
            1, spread, out=np.zeros_like(spread), where=spread > 1e-13 * np.abs(centre) + 1e-300
        )
        # Jitter around a constant must not be blown up. A narrow column stays only if it parts the classes.
        narrow = (spread < 1e-4 * np.abs(centre)) | (spread < 1e-4 * np.sort(spread)[len(spread) * 3 // 4])
        if narrow.any():
            offsets = (sums - sizes[:, None] * centre) * scale
            between = (offsets**2 / np.maximum(sizes, 1e-300)[:, None]).sum(0)
            scale[narrow & (between < 0.5 * np.count_nonzero(sizes))] = 0
        return {"sums": state["sums"], "sizes": state["sizes"], "centre": centre, "scale": scale}

    def answer(
        self,
        state: State,
        features: Array,
        rows: Array,
        depth: int,
        with_scores: bool,
        left_out: Training | None,
    ) -> tuple[Array, Array | None]:
        n_members, size = self.positions.shape
        ranking = np.empty((len(rows), n_members, depth), code_dtype(self.n_classes))
        scores = np.empty((len(rows) if with_scores else 0, n_members, self.n_classes), np.float32)
        seen = np.zeros(self.view.width, bool)
        seen[self.positions] = True
        columns = np.flatnonzero(seen)
        zero_column = len(columns)
        positions = np.full((n_members, -(-size // _STEP) * _STEP), zero_column)
        positions[:, :size] = (np.cumsum(seen) - 1)[self.positions]
        centre, scale = state["centre"][columns], state["scale"][columns]

        def classify(places: Array, folds: Array | slice, truth: Array, stretch: Array) -> None:
            sums, sizes = state["sums"][folds].sum(0)[:, columns], state["sizes"][folds].sum(0)
            means = np.zeros((-(-self.n_classes // _STEP) * _STEP, len(columns) + 1), np.float32)
            means[: self.n_classes, :-1] = (
                (sums - sizes[:, None] * centre) / np.maximum(sizes, 1e-300)[:, None] * scale
            )
            offsets = _offsets(means, positions, sizes)
            samples = features, rows[places].astype(np.uintp), columns.astype(np.uintp), centre, scale
            _classify(*samples, positions, means, offsets, truth, stretch, places, ranking, scores)

        nobody = np.empty(0, np.int64), np.empty(0, np.float32)
        if left_out is None:
            classify(np.arange(len(rows)), slice(None), *nobody)
        elif left_out.folds is None:
            # Without a row and its copies, its class mean recedes from it by size / (size - weight).
            own = state["sizes"].sum(0)[left_out.truth]
            with np.errstate(divide="ignore"):
                stretch = (own / np.maximum(own - left_out.weights, 0)) ** 2
            classify(
                np.arange(len(rows)), slice(None), left_out.truth.astype(np.int64), stretch.astype(np.float32)
            )
        else:
            for fold in np.unique(left_out.folds):
                classify(np.flatnonzero(left_out.folds == fold), np.arange(GROUP_FOLDS) != fold, *nobody)
        return ranking, scores if with_scores else None


@kernel
def _add_rows(features: Array, slots: Array, weights: Array, sums: Array) -> tuple[Array, Array]:
    low, high = np.full(features.shape[1], np.inf), np.full(features.shape[1], -np.inf)
    for row in range(len(features)):
        weight = weights[row]
        if weight > 0:
            values, total = features[row], sums[slots[row]]
            for column in range(len(values)):
                value = np.float64(values[column])
                total[column] += weight * value
                low[column] = value if value < low[column] else low[column]
                high[column] = value if value > high[column] else high[column]
    return low, high


@kernel
def _offsets(means: Array, positions: Array, sizes: Array) -> Array:
    """The nearest mean has the highest x . mean - |mean|^2 / 2. Return the second term [member, class]."""
    offsets = np.full((len(positions), len(means)), -np.inf, np.float32)
    for label in range(len(sizes)):
        if sizes[label] > 0:
            for member in range(len(positions)):
                total = 0.0
                for position in positions[member]:
                    total += means[label, np.uintp(position)] ** 2
                offsets[member, label] = -total / 2
    return offsets


@kernel
def _aligned(size: int) -> Array:
    """Return zeros that start on a cache line. numba's own may start mid-line, which splits wide loads."""
    room = np.zeros(size + 16, np.float32)
    first = -np.int64(room.ctypes.data) % 64 // 4
    return room[first : first + size]


@fused_kernel
def _classify(
    features: Array,
    rows: Array,
    columns: Array,
    centre: Array,
    scale: Array,
    positions: Array,
    means: Array,
    offsets: Array,
    truth: Array,
    stretch: Array,
    places: Array,
    ranking: Array,
    scores: Array,
) -> None:
    # The spare lanes keep the rows off one cache set.
    tile = _aligned((len(columns) + 1) * (_TILE + 16)).reshape(-1, _TILE + 16)
    closeness, lengths = _aligned(len(means) * _TILE), np.empty(_TILE, np.float32)
    top, best = np.empty(_TILE, np.float32), np.empty(_TILE, np.int32)
    for first in range(0, len(rows), _TILE):
        size = min(_TILE, len(rows) - first)
        _transpose(features, rows[first : first + size], columns, centre, scale, tile)
        for member in range(len(positions)):
            _measure(tile, positions[member], means, offsets[member], closeness)
            if len(truth):
                _square(tile, positions[member], lengths)
                for lane in range(size):
                    own = np.uintp(truth[first + lane] * _TILE + lane)
                    factor = stretch[np.uintp(first + lane)]
                    stretched = lengths[lane] + factor * (closeness[own] - lengths[lane])
                    closeness[own] = stretched if factor < np.inf else -np.inf
            if len(scores):
                _copy_scores(closeness, places[first : first + size], member, scores)
            for place in range(ranking.shape[2]):
                for lane in range(size if place else 0):
                    closeness[np.uintp(max(best[lane], 0) * _TILE + lane)] = -np.inf
                _find_best(closeness, top, best)
                for lane in range(size):
                    ranking[np.uintp(places[np.uintp(first + lane)]), member, place] = best[lane]


@fused_kernel
def _transpose(
    features: Array, rows: Array, columns: Array, centre: Array, scale: Array, tile: Array
) -> None:
    """Four rows at a time share each column's constants. The last row may repeat into spare lanes."""
    last = len(rows) - 1
    for lane in range(0, len(rows), 4):
        a, b = features[rows[lane]], features[rows[min(lane + 1, last)]]
        c, d = features[rows[min(lane + 2, last)]], features[rows[min(lane + 3, last)]]
        for position, column in enumerate(columns):
            middle, factor, out = centre[position], scale[position], tile[position, lane:]
            values = a[column], b[column], c[column], d[column]
            for row in range(4):
                out[row] = (values[row] - middle) * factor


@fused_kernel
def _measure(tile: Array, positions: Array, means: Array, offsets: Array, closeness: Array) -> None:
    """Four features meet four classes in each pass, which keeps the multipliers busy."""
    for label in range(0, len(means), _STEP):
        out = closeness[label * _TILE :]
        starts = offsets[label], offsets[label + 1], offsets[label + 2], offsets[label + 3]
        for step in range(0, len(positions), _STEP):
            p, q = np.uintp(positions[step]), np.uintp(positions[step + 1])
            r, s = np.uintp(positions[step + 2]), np.uintp(positions[step + 3])
            a = means[label, p], means[label, q], means[label, r], means[label, s]
            b = means[label + 1, p], means[label + 1, q], means[label + 1, r], means[label + 1, s]
            c = means[label + 2, p], means[label + 2, q], means[label + 2, r], means[label + 2, s]
            d = means[label + 3, p], means[label + 3, q], means[label + 3, r], means[label + 3, s]
            for lane in range(_TILE):
                w, x, y, z = tile[p, lane], tile[q, lane], tile[r, lane], tile[s, lane]
                e, f, g, h = starts
                if step:
                    e, f, g, h = out[lane], out[lane + _TILE], out[lane + 2 * _TILE], out[lane + 3 * _TILE]
                out[lane] = e + a[0] * w + a[1] * x + a[2] * y + a[3] * z
                out[lane + _TILE] = f + b[0] * w + b[1] * x + b[2] * y + b[3] * z
                out[lane + 2 * _TILE] = g + c[0] * w + c[1] * x + c[2] * y + c[3] * z
                out[lane + 3 * _TILE] = h + d[0] * w + d[1] * x + d[2] * y + d[3] * z


@kernel
def _copy_scores(closeness: Array, places: Array, member: int, scores: Array) -> None:
    for first in range(0, scores.shape[2], 8):  # More classes at once would evict each other from the cache.
        for lane, place in enumerate(places):
            row, values = scores[place, member, first : first + 8], closeness[first * _TILE + lane :]
            for label in range(len(row)):
                row[label] = values[label * _TILE]


@fused_kernel
def _square(tile: Array, positions: Array, lengths: Array) -> None:
    """Fill in |x|^2 / 2: the closeness of a mean that lies on the sample."""
    lengths.fill(0)
    for position in positions:
        values = tile[position]
        for lane in range(_TILE):
            lengths[lane] += np.float32(0.5) * values[lane] * values[lane]


@kernel
def _find_best(closeness: Array, top: Array, best: Array) -> None:
    top.fill(-np.inf)
    best.fill(REJECTED)
    for label in range(0, len(closeness) // _TILE, _STEP):
        values = closeness[label * _TILE :]
        for lane in range(_TILE):
            highest, winner = top[lane], best[lane]
            for row in range(_STEP):
                value = values[row * _TILE + lane]
                winner = np.int32(label + row) if value > highest else winner
                highest = value if value > highest else highest
            top[lane], best[lane] = highest, winner
