"""Sums the counters of nearby cells with weight exp(-decay x the number of columns that differ)."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import void
from numba.core import cgutils
from numba.extending import intrinsic

from polyfuse.core.codes import MISSING, Array
from polyfuse.core.compiled import fused_kernel, kernel, repeated
from polyfuse.core.reduction import State, slices
from polyfuse.core.rules.cell_index import LANES, tiles_to_visit
from polyfuse.core.rules.counter_table import group_positions

_MATCHES_NOTHING = MISSING - 1  # Adds 1 to every distance, so a missing member changes no weight.
N_DECAYS, _STEEPEST = 12, 8.0
_COLUMNS = 128
_TUNING_SUMS = 2**17  # At a time, so that they stay in the cache.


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
        distances.fill(0)
        by_tile = *group_positions(visits.ravel(), len(tiles)), distances.reshape(-1, LANES)
        _measure(tiles, queries, *by_tile)
        if left_out is None:
            nearest = distances.min((1, 2)).astype(np.int64)
            _add_near(*by_tile, nearest, *counters, weights[:, 0].copy(), sums[batch])
        else:
            own = (
                left_out[f"sample_{name}"][batch].astype(np.float64) for name in ("truth", "weights", "folds")
            )
            selves = np.column_stack([missing.sum(1), *own])
            nearest = _add_others(distances, visits, selves, *counters, index["fold"], weights, sums[batch])
        if far.size:
            _add_far(far, nearest, *far_counters, weights, sums[batch])
    return sums


def tune_decay(index: State, sample: State, n_classes: int, width: int) -> tuple[float, float]:
    """Return the decay with the least leave-one-out Brier score on the sampled rows, and its usual margin."""
    steps = np.linspace(np.log(min(2 / width, 0.25)), np.log(_STEEPEST), N_DECAYS)
    weights = sample["sample_weights"]
    losses, ratios = np.empty((2, len(weights), N_DECAYS))
    for rows in slices(len(weights), max(_TUNING_SUMS // (n_classes * N_DECAYS), 16)):
        some = {name: values[rows] for name, values in sample.items() if name.startswith("sample_")}
        sums = smooth(index, some["sample_values"], n_classes, np.exp(steps), some)
        _judge(sums, some["sample_truth"].astype(np.intp), losses[rows], ratios[rows])
    brier = np.einsum("s,sd->d", weights / weights.sum(), losses)
    best = int(np.argmin(brier.round(12)))
    step = steps[best]
    if 0 < best < N_DECAYS - 1:
        before, at, after = brier[best - 1 : best + 2]
        vertex = np.clip((before - after) / (2 * (before - 2 * at + after) + 1e-300), -0.5, 0.5)
        step += vertex * (steps[1] - steps[0])
    margins = -np.log(np.median(ratios, axis=0) + 1e-300)
    return float(np.exp(step)), float(np.interp(step, steps, margins))


@intrinsic  # type: ignore[untyped-decorator]
def _add_differences(_typing: Any, cells: Any, key: Any, total: Any) -> Any:
    """In a kernel, total[lane] += (cells[:, lane] != key).sum(), for under 256 columns.

    The sums stay in registers. As a loop over lanes, this stores them after every few columns.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        cells, key, total = (
            context.make_array(kind)(context, builder, value)
            for kind, value in zip(signature.args, arguments, strict=True)
        )
        codes, _, totals = (ir.VectorType(context.get_data_type(a.dtype), LANES) for a in signature.args)
        small = ir.VectorType(ir.IntType(8), LANES)
        sums = cgutils.alloca_once_value(builder, small(None))
        with cgutils.for_range(builder, key.nitems) as loop:
            column = builder.gep(builder.bitcast(cells.data, codes.as_pointer()), [loop.index])
            own = repeated(builder, builder.load(builder.gep(key.data, [loop.index])), LANES)
            differs = builder.icmp_signed("!=", builder.load(column, align=1), own)
            builder.store(builder.add(builder.load(sums), builder.zext(differs, small)), sums)
        target = builder.bitcast(total.data, totals.as_pointer())
        found = builder.zext(builder.load(sums), totals)
        builder.store(builder.add(builder.load(target, align=1), found), target, align=1)

    return void(cells, key, total), generate


@kernel
def _measure(tiles: Array, keys: Array, order: Array, bounds: Array, distances: Array) -> None:
    """Count the differing columns, a part of a tile at a time so that it stays in the fastest cache."""
    n_visits = len(distances) // len(keys)
    for tile in range(len(tiles)):
        for first in range(0, keys.shape[1], _COLUMNS):
            cells = tiles[tile, first:]
            for visit in order[bounds[tile] : bounds[tile + 1]]:
                _add_differences(cells, keys[visit // n_visits, first : first + _COLUMNS], distances[visit])


@fused_kernel
def _add_near(
    order: Array, bounds: Array, distances: Array, nearest: Array,
    starts: Array, lanes: Array, truth: Array, count: Array, weights: Array, sums: Array,
) -> None:  # fmt: skip
    """Four keys at a time share the reading of a tile's counters. The last may repeat to make up four."""
    n_visits = len(distances) // len(nearest)
    for tile in range(len(bounds) - 1):
        for first in range(bounds[tile], bounds[tile + 1], 4):
            last = min(first + 3, bounds[tile + 1] - 1)
            visits = order[first], order[min(first + 1, last)], order[min(first + 2, last)], order[last]
            rows = visits[0] // n_visits, visits[1] // n_visits, visits[2] // n_visits, visits[3] // n_visits
            least = nearest[rows[0]], nearest[rows[1]], nearest[rows[2]], nearest[rows[3]]
            counter, stop = np.uintp(starts[tile]), np.uintp(starts[tile + 1])
            while counter < stop:
                label, a, b, c, d = truth[counter], 0.0, 0.0, 0.0, 0.0
                while counter < stop and truth[counter] == label:
                    lane, amount = lanes[counter], count[counter]
                    a += amount * weights[np.uintp(distances[visits[0], lane] - least[0])]
                    b += amount * weights[np.uintp(distances[visits[1], lane] - least[1])]
                    c += amount * weights[np.uintp(distances[visits[2], lane] - least[2])]
                    d += amount * weights[np.uintp(distances[visits[3], lane] - least[3])]
                    counter += np.uintp(1)
                for at, total in enumerate((a, b, c, d)):
                    sums[np.uintp(rows[at]), np.uintp(label), 0] += total * (first + at <= last)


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
            for decay in range(N_DECAYS):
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


@fused_kernel
def _judge(sums: Array, truth: Array, losses: Array, ratios: Array) -> None:
    """Fill in, by row and decay, the Brier score less 1, and the second highest sum over the highest."""
    running = np.empty((4, N_DECAYS))
    totals, squares, top, second = running[0], running[1], running[2], running[3]
    for row in range(len(sums)):
        running.fill(1e-300)
        squares.fill(0)
        for label in range(sums.shape[1]):
            for decay in range(N_DECAYS):
                value = sums[row, label, decay]
                totals[decay] += value
                squares[decay] += value * value
                second[decay], top[decay] = max(second[decay], min(value, top[decay])), max(top[decay], value)
        for decay in range(N_DECAYS):
            right = sums[row, truth[row], decay]
            losses[row, decay] = (squares[decay] / totals[decay] - 2 * right) / totals[decay]
            ratios[row, decay] = second[decay] / top[decay]
