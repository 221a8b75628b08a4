"""Sums the counters of nearby cells with weight exp(-decay x the number of columns that differ)."""

import numpy as np

from polyfuse.core.codes import MISSING, Array
from polyfuse.core.compiled import fused_kernel, kernel
from polyfuse.core.reduction import State, slices
from polyfuse.core.rules.cell_index import LANES, tiles_to_visit
from polyfuse.core.rules.counter_table import KEY_STEP, group_positions

_MATCHES_NOTHING = MISSING - 1  # Adds 1 to every distance, so a missing member changes no weight.
_N_DECAYS, _STEEPEST = 12, 8.0
_SUMS = 4


def smooth(index: State, keys: Array, n_classes: int, decays: Array, left_out: State | None = None) -> Array:
    """Return sums[key, class, decay], scaled so that the nearest cell has weight 1.

    With `left_out`, the keys are training rows, and each is summed without its own counts or its fold's.
    """
    tiles, width = index["tiles"], keys.shape[1]
    sums = np.zeros((len(keys), n_classes, len(decays)))
    weights = np.exp(-np.minimum(np.arange(width + 1)[:, None] * decays, 600))
    counters = index["starts"], index["lane"], index["truth"], index["count"]
    far_counters = index.get("list_truth", np.empty(0, np.int32)), index.get("list_count", np.empty(0))
    room = np.empty(0, np.uint8 if width < 256 else np.uint16)  # Reused, since fresh pages are slow.
    # Keys that share a tile read it once: a few if all share all tiles, many if each has its own lists.
    for batch in slices(len(keys), 1024 if "shares" in index else 256):
        missing = keys[batch] == MISSING
        queries = np.where(missing, keys.dtype.type(_MATCHES_NOTHING), keys[batch])
        visits, far = tiles_to_visit(index, queries)
        room = room if room.size else np.empty(visits.size * LANES, room.dtype)
        distances = room[: visits.size * LANES].reshape(*visits.shape, LANES)
        _measure(tiles, queries, group_positions(visits.ravel(), len(tiles))[0], visits, distances)
        if left_out is None:
            nearest = distances.min((1, 2)).astype(np.int64)
            _add_near(distances, visits, nearest, *counters, weights[:, 0].copy(), sums[batch])
        else:
            own = (
                left_out[f"sample_{name}"][batch].astype(np.float64) for name in ("truth", "weights", "folds")
            )
            selves = np.column_stack([missing.sum(1), *own])
            nearest = _add_others(distances, visits, selves, *counters, index["fold"], weights, sums[batch])
        if far.size:
            _add_far(far, nearest, *far_counters, weights, sums[batch])
    return sums


def tune_decay(index: State, sample: State, n_classes: int, width: int) -> float:
    """Return the decay with the least leave-one-out Brier score on the sampled rows."""
    steps = np.linspace(np.log(min(2 / width, 0.25)), np.log(_STEEPEST), _N_DECAYS)
    sums = smooth(index, sample["sample_values"], n_classes, np.exp(steps), sample)
    totals = np.maximum(sums.sum(1), 1e-300)
    squares = np.einsum("scd,scd->sd", sums, sums) / totals / totals
    right = sums[np.arange(len(sums)), sample["sample_truth"]] / totals
    brier = np.einsum(
        "s,sd->d", sample["sample_weights"] / sample["sample_weights"].sum(), squares - 2 * right
    )
    best = int(np.argmin(brier.round(12)))
    if not 0 < best < _N_DECAYS - 1:
        return float(np.exp(steps[best]))
    before, at, after = brier[best - 1 : best + 2]
    vertex = np.clip((before - after) / (2 * (before - 2 * at + after) + 1e-300), -0.5, 0.5)
    return float(np.exp(steps[best] + vertex * (steps[1] - steps[0])))


@kernel
def _measure(tiles: Array, keys: Array, order: Array, visits: Array, distances: Array) -> None:
    """Count the differing columns, tile by tile so that each stays in the fastest cache."""
    for position in order:
        row, visit = divmod(position, visits.shape[1])
        tile, key, total = tiles[visits[row, visit]].ravel(), keys[row], distances[row, visit]
        total[:] = 0
        for column in range(0, len(key), KEY_STEP):
            cells = tile[column * LANES :]
            a, b, c, d = key[column], key[column + 1], key[column + 2], key[column + 3]
            e, f, g, h = key[column + 4], key[column + 5], key[column + 6], key[column + 7]
            for lane in range(LANES):
                total[lane] += (
                    np.uint8(cells[lane] != a)
                    + np.uint8(cells[lane + LANES] != b)
                    + np.uint8(cells[lane + 2 * LANES] != c)
                    + np.uint8(cells[lane + 3 * LANES] != d)
                    + np.uint8(cells[lane + 4 * LANES] != e)
                    + np.uint8(cells[lane + 5 * LANES] != f)
                    + np.uint8(cells[lane + 6 * LANES] != g)
                    + np.uint8(cells[lane + 7 * LANES] != h)
                )


@fused_kernel
def _add_near(
    distances: Array,
    visits: Array,
    nearest: Array,
    starts: Array,
    lanes: Array,
    truth: Array,
    count: Array,
    weights: Array,
    sums: Array,
) -> None:
    # Neighbouring cells often share a class. Separate sums keep their additions from waiting on each other.
    totals = np.zeros((sums.shape[1], _SUMS))
    for row in range(len(visits)):
        least = nearest[row]
        for visit, tile in enumerate(visits[row]):
            distance = distances[row, visit]
            for counter in range(np.uintp(starts[tile]), np.uintp(starts[tile + 1])):
                weight = weights[np.uintp(distance[lanes[counter]] - least)]
                totals[np.uintp(truth[counter]), counter % np.uintp(_SUMS)] += count[counter] * weight
        for label in range(len(totals)):
            for part in range(_SUMS):
                sums[row, label, 0] += totals[label, part]
                totals[label, part] = 0


@fused_kernel
def _add_others(
    distances: Array,
    visits: Array,
    selves: Array,
    starts: Array,
    lanes: Array,
    truth: Array,
    count: Array,
    folds: Array,
    weights: Array,
    sums: Array,
) -> Array:
    """Sum all counts but selves[row] = (distance, class, weight, fold). Return the least distances."""
    nearest, bits = np.empty(len(visits), np.int64), np.uintp(np.log2(sums.shape[1]) + 1)
    # Counts are first gathered by (distance, class), which are far fewer than the counters.
    gathered = np.zeros(len(weights) << int(bits))
    used, classes = np.empty(len(gathered) + 1, np.uintp), (np.uintp(1) << bits) - np.uintp(1)
    for row in range(len(visits)):
        own_distance, own_class, own_weight, own_fold = selves[row]
        n_used, fold = np.uintp(0), np.int8(own_fold)
        for visit, tile in enumerate(visits[row]):
            distance = distances[row, visit]
            for counter in range(np.uintp(starts[tile]), np.uintp(starts[tile + 1])):
                if folds[counter] != fold:
                    place = np.uintp(distance[lanes[counter]]) << bits | np.uintp(truth[counter])
                    used[n_used], before = place, gathered[place]
                    n_used += np.uintp(before == 0)
                    gathered[place] = before + count[counter]
        if fold < 0:
            own = np.uintp(own_distance) << bits | np.uintp(own_class)
            gathered[own] = gathered[own] - own_weight if gathered[own] > own_weight * (1 + 1e-9) else 0
        least = len(weights) - 1
        for place in used[:n_used]:
            least = min(least, int(np.int64(place >> bits))) if gathered[place] else least
        for place in used[:n_used]:
            beyond, amount = np.uintp(max(int(np.int64(place >> bits)) - least, 0)), gathered[place]
            for decay in range(_N_DECAYS):
                sums[row, place & classes, decay] += amount * weights[beyond, decay]
            gathered[place] = 0
        nearest[row] = least
    return nearest


@fused_kernel
def _add_far(far: Array, nearest: Array, truth: Array, count: Array, weights: Array, sums: Array) -> None:
    """Count each unvisited list's main class at the list's mean distance, or confidence would saturate."""
    for row in range(len(far)):
        for number in range(far.shape[1]):
            if far[row, number] >= 0:
                beyond, label = np.uintp(max(far[row, number] - nearest[row], 1)), np.uintp(truth[number])
                for decay in range(sums.shape[2]):
                    sums[row, label, decay] += count[number] * weights[beyond, decay]
