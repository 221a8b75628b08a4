"""Boils each row down to a hash and a short sketch. Rows that are close have sketches that are close."""

from dataclasses import dataclass

import numpy as np

from polyfuse.core.codes import Array
from polyfuse.core.interfaces.dataset import Dataset
from polyfuse.core.reduction import State

PARTS, PART_WIDTH = 4, 8  # Each quarter of the columns has a sketch of its own.

_SAMPLE_RUNS, _RUN_ROWS = 4, 256
_MOST_MEMBERS = 16  # Rows that so many members cannot tell apart are alike for the others too.
_SURE = 0.015  # A probability this near to 0 or 1 is a label.
_FLOOR = np.float32(1e-3)
_ALL_DIFFERENT, _CONTINUOUS = 0.995, 0.75  # A unit's distinct values, as a share of the distinct rows.


@dataclass(frozen=True)
class Sketcher:
    data: Dataset
    centre: Array
    projection: Array  # [column, part and place]. Two random rows come out about 1 apart.
    multipliers: Array  # Of the hash.
    smooth: bool  # Enough units vary continuously for rows to be near copies, not just alike in the others.

    @classmethod
    def of(cls, data: Dataset) -> "Sketcher | None":
        """Return None unless the data has at least two features, or two members' scores or confidences."""
        if not (data.views or "scores" in data or "confidences" in data):
            return None
        sample = np.concatenate([_values(data, rows)[0] for rows in _runs(data, _SAMPLE_RUNS)])
        _, n_units, unit_width = sample.shape  # A unit is a feature, or a member with all its scores.
        if n_units < 2 or not len(sample):
            return None
        flat, known = sample.reshape(len(sample), -1), np.isfinite(sample).reshape(len(sample), -1)
        centre = (np.where(known, flat, 0).sum(0, np.float64) / np.maximum(known.sum(0), 1)).astype(
            np.float32
        )
        flat, rng = np.where(known, flat - centre, 0), np.random.default_rng(0)
        multipliers = rng.integers(2**63, size=len(centre), dtype=np.uint64) | np.uint64(1)
        flat = flat[np.unique(_hashes(flat, multipliers), return_index=True)[1]]
        steps = np.diff(np.sort(flat, axis=0), axis=0).reshape(len(flat) - 1, n_units, unit_width)
        variety = np.count_nonzero(steps, axis=0).max(1) / max(len(steps), 1)
        if np.count_nonzero(variety) < 2:
            return None
        spread = flat.std(0, dtype=np.float64)
        # The floor keeps a column that holds nothing but jitter from being blown up.
        scale = 1 / np.maximum(spread, np.median(spread[spread > 0]) / 2)
        scale = np.ones_like(scale) if data.manifest.get("probabilities") else scale
        scale /= np.sqrt(2 * ((spread * scale) ** 2).sum())
        projection = np.zeros((len(centre), PARTS, PART_WIDTH), np.float32)
        for part, units in enumerate(_parts(variety)):
            columns = (units[:, None] * unit_width + np.arange(unit_width)).ravel()
            axes = np.linalg.qr(rng.normal(size=(len(columns), PART_WIDTH)))[0]
            stretch = scale[columns, None] * np.sqrt(max(len(columns) / PART_WIDTH, 1))
            projection[columns, part, : axes.shape[1]] = axes * stretch
        n_smooth, n_varying = np.count_nonzero(variety >= _CONTINUOUS), np.count_nonzero(variety)
        smooth = 2 * n_smooth > n_varying or (bool(data.views) and n_smooth >= 3)
        return cls(data, centre, projection.reshape(len(centre), -1), multipliers, bool(smooth))

    def slab_edges(self, n_slabs: int) -> Array:
        """Cut space into slabs that hold about equally many rows."""
        if n_slabs == 1:
            return np.empty(0)
        places = [
            self.sketch(np.empty(0), 0, rows)["points"].sum(1) for rows in _runs(self.data, 4 * n_slabs)
        ]
        return np.asarray(np.quantile(np.concatenate([*places, [0]]), np.arange(1, n_slabs) / n_slabs))

    def sketch(self, edges: Array, slab: int, rows: slice) -> State:
        """Return the rows of a block that lie in one slab."""
        values, telling = _values(self.data, rows)
        flat = values.reshape(len(values), len(self.centre)) - self.centre
        flat[~np.isfinite(flat)] = 0
        points = flat @ self.projection
        # The nudge keeps an edge from lying on a sampled row, whose copies rounding would then part.
        own = np.searchsorted(edges + 1e-4, points.sum(1)) == slab if len(edges) else slice(None)
        found = {"rows": rows.start + telling, "points": points, "hashes": _hashes(flat, self.multipliers)}
        found["truth"] = self.data.read("truth", rows)[telling]
        return {name: array[own] for name, array in found.items()}


def _runs(data: Dataset, count: int) -> list[slice]:
    """Return a few short runs of rows from all over the data: they take few reads."""
    step = max(-(-data.n_rows // count), _RUN_ROWS)
    return [slice(first, min(first + _RUN_ROWS, data.n_rows)) for first in range(0, data.n_rows, step)]


def _values(data: Dataset, rows: slice) -> tuple[Array, Array]:
    """Return values[row, unit, place] of the rows that can be told to be copies, and those rows' places."""
    if data.views:
        views = [data.read(f"features_{number}", rows) for number in range(len(data.views))]
        return np.concatenate(views, axis=1, dtype=np.float32)[:, :, None], np.arange(len(views[0]))
    if "scores" not in data:
        answers = np.stack([data.read(name, rows) for name in ("confidences", "labels")], 2, dtype=np.float32)
        return answers[:, :: -(-answers.shape[1] // _MOST_MEMBERS)], np.arange(len(answers))
    scores = data.read("scores", rows)[:, :: -(-data.shape("scores")[1] // _MOST_MEMBERS)].astype(np.float32)
    if not data.manifest.get("probabilities"):
        return scores, np.arange(len(scores))
    telling = np.flatnonzero(((scores > _SURE) & (scores < 1 - _SURE)).any((1, 2)))
    scores = scores if len(telling) == len(scores) else scores[telling]
    return np.log(np.add(scores, _FLOOR, out=scores), out=scores), telling


def _hashes(flat: Array, multipliers: Array) -> Array:
    return np.asarray(np.einsum("rc,c->r", (flat + np.float32(0)).view(np.uint32), multipliers))


def _parts(variety: Array) -> list[Array]:
    """Share the units among the parts, keeping neighbours together: they may spell one category."""
    parts = np.array_split(np.flatnonzero(variety), PARTS)
    parts[0] = np.append(parts[0], np.flatnonzero(variety == 0))
    if variety[finest := variety.argmax()] >= _ALL_DIFFERENT:
        # Chance repeats no value of this unit, so no comparison should leave it out.
        spare = int(finest in parts[0])
        parts[spare] = np.append(parts[spare], finest)
    return parts
