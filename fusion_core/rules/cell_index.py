"""Lays a counter table out for the search of nearby cells.

Cells lie in tiles[tile, column, lane], so that one key meets many cells at once. A large table is also
cut into equal lists of similar cells; a key then visits only the lists whose centres are nearest.
"""

import numpy as np

from polyfuse.core.codes import Array
from polyfuse.core.compiled import kernel
from polyfuse.core.reduction import State
from polyfuse.core.rules.counter_table import COUNTER_FIELDS, key_hashes, take_cells

LANES = 256
EXACT_CELLS = 16_384
_VISITED_TILES = 32
_MOST_LISTS = 512
_BINS = 128  # The index folds labels onto this many. That blurs only the choice of lists.
_SPLIT_SAMPLE, _SPLIT_ROUNDS = 192, 4


def index_cells(table: State) -> State:
    n_cells = len(table["keys"])
    n_tiles = -(-n_cells // LANES)
    list_cells = -(-n_tiles // _MOST_LISTS) * LANES
    listed = n_cells > EXACT_CELLS
    index = take_cells(table, _similar_together(table["keys"], list_cells) if listed else np.arange(n_cells))
    keys = index.pop("keys")
    if listed:
        index |= _describe_lists(keys, index, list_cells)
        n_tiles = len(index["list_truth"]) * list_cells // LANES
    # Spare lanes repeat the last cell and own no counters.
    index["starts"] = index["starts"][np.minimum(np.arange(n_tiles + 1) * LANES, n_cells)]
    index["lane"] = (index.pop("cell") % LANES).astype(np.uint8)
    index["tiles"] = _tiled(keys, n_tiles)
    return index


def in_runs_of_classes(index: State) -> State:
    """Order each tile's counters by class. Sums by class are then faster, and histograms slower."""
    tiles = np.repeat(np.arange(len(index["tiles"])), np.diff(index["starts"]))
    order = np.argsort(tiles << 32 | index["truth"], kind="stable")
    return index | {name: index[name][order] for name in (*COUNTER_FIELDS, "lane")}


def tiles_to_visit(index: State, keys: Array) -> tuple[Array, Array]:
    """Return tiles[key, visit], and mean distances[key, list] to the other lists (-1 for a visited one)."""
    n_tiles = len(index["tiles"])
    if "shares" not in index:
        return np.tile(np.arange(n_tiles, dtype=np.int32), (len(keys), 1)), np.empty((len(keys), 0), np.int32)
    n_lists = len(index["list_truth"])
    list_tiles = n_tiles // n_lists
    n_visits = max(_VISITED_TILES // list_tiles, 1)
    nearest, distances = _nearest_lists(index["shares"], index["norms"], keys, n_visits)
    tiles = nearest[:, :, None] * list_tiles + np.arange(list_tiles)
    return tiles.reshape(len(keys), -1).astype(np.int32), distances


def _similar_together(keys: Array, list_cells: int) -> Array:
    """Order the cells by halving them again and again, each time along their main axis."""
    order = np.argsort(key_hashes(keys), kind="stable")
    edges = np.array([0, -(-len(keys) // list_cells)])
    while np.diff(edges).max() > 1:
        bounds = np.minimum(edges * list_cells, len(keys))
        order = order[np.sort(_along_main_axes(keys, order, bounds)) & (2**24 - 1)]
        edges = np.union1d(edges, (edges[:-1] + edges[1:]) // 2)
    return order


def _describe_lists(keys: Array, table: State, list_cells: int) -> State:
    shares = _list_shares(keys, list_cells)
    n_classes, n_lists = table["truth"].max() + 1, shares.shape[2]
    slot = table["cell"].astype(np.int64) // list_cells * n_classes + table["truth"]
    totals = np.bincount(slot, table["count"], n_lists * n_classes).reshape(n_lists, n_classes)
    norms = np.einsum("cbl,cbl->l", shares, shares, dtype=np.int64) // 255
    return {
        "shares": shares,
        "norms": norms.astype(np.int32),
        "list_truth": totals.argmax(1).astype(np.int32),
        "list_count": totals.max(1),
    }


@kernel
def _tiled(keys: Array, n_tiles: int) -> Array:
    tiles = np.empty((n_tiles, keys.shape[1], LANES), keys.dtype)
    for tile in range(n_tiles):
        for lane in range(LANES):
            cell = np.uintp(min(tile * LANES + lane, len(keys) - 1))
            for column in range(keys.shape[1]):
                tiles[tile, column, lane] = keys[cell, column]
    return tiles


@kernel
def _project(key: Array, axis: Array) -> int:
    total = 0
    for column in range(len(key)):
        total += axis[column, np.uintp(key[column] & (_BINS - 1))]
    return total


@kernel
def _along_main_axes(keys: Array, order: Array, bounds: Array) -> Array:
    """Return sort keys (part, place along the part's main axis, position), by two-means on a sample."""
    ranked = np.empty(len(order), np.int64)
    axis, places = np.empty((keys.shape[1], _BINS), np.int32), np.empty(_SPLIT_SAMPLE, np.int64)
    for part in range(len(bounds) - 1):
        first, size = bounds[part], bounds[part + 1] - bounds[part]
        for draw in range(_SPLIT_SAMPLE):
            places[draw] = draw * 7919 % 13
        for _ in range(_SPLIT_ROUNDS):
            middle, n_above = places.mean(), 0
            for place in places:
                n_above += place > middle
            axis.fill(0)
            for draw in range(_SPLIT_SAMPLE):
                key = keys[order[first + draw * size // _SPLIT_SAMPLE]]
                pull = _SPLIT_SAMPLE - n_above if places[draw] > middle else -n_above
                for column in range(len(key)):
                    axis[column, np.uintp(key[column] & (_BINS - 1))] += pull
            for draw in range(_SPLIT_SAMPLE):
                places[draw] = _project(keys[order[first + draw * size // _SPLIT_SAMPLE]], axis)
        for position in range(first, first + size):
            along = min(max(_project(keys[order[position]], axis) + 2**28, 0), 2**29 - 1)
            ranked[position] = (part << 53) + (along << 24) + position
    return ranked


@kernel
def _list_shares(keys: Array, list_cells: int) -> Array:
    """Return shares[column, bin, list] of each list's cells, out of 255."""
    shares = np.zeros((keys.shape[1], _BINS, -(-len(keys) // list_cells)), np.uint8)
    counts = np.empty((keys.shape[1], _BINS), np.int32)
    for number in range(shares.shape[2]):
        cells = keys[number * list_cells : (number + 1) * list_cells]
        counts.fill(0)
        for key in cells:
            for column in range(len(key)):
                counts[column, np.uintp(key[column] & (_BINS - 1))] += 1
        for column in range(keys.shape[1]):
            for bin_ in range(_BINS):
                if counts[column, bin_]:
                    shares[column, bin_, number] = int(255 * counts[column, bin_] / len(cells) + 0.5)
    return shares


@kernel
def _nearest_lists(shares: Array, norms: Array, keys: Array, n_visits: int) -> tuple[Array, Array]:
    """Return each key's lists, nearest centre first, and its mean distance to each of the others."""
    nearest = np.empty((len(keys), n_visits), np.int32)
    distances = np.zeros((len(keys), len(norms)), np.int32)
    gaps = np.empty(n_visits, np.int64)
    for row in range(len(keys)):
        total, lists = distances[row], nearest[row]
        for column in range(0, keys.shape[1], 4):
            a = shares[column, keys[row, column] & (_BINS - 1)]
            b = shares[column + 1, keys[row, column + 1] & (_BINS - 1)]
            c = shares[column + 2, keys[row, column + 2] & (_BINS - 1)]
            d = shares[column + 3, keys[row, column + 3] & (_BINS - 1)]
            for number in range(len(total)):
                total[number] += np.int32(a[number] + b[number] + c[number] + d[number])
        gaps.fill(2**62)
        for number in range(len(total)):
            gap, place = norms[number] - 2 * total[number], n_visits  # Squared distance, less a constant.
            while place and gap < gaps[place - 1]:
                place -= 1
                if place + 1 < n_visits:
                    gaps[place + 1], lists[place + 1] = gaps[place], lists[place]
            if place < n_visits:
                gaps[place], lists[place] = gap, number
            total[number] = keys.shape[1] - (total[number] + 127) // 255
        for number in lists:
            total[number] = -1
    return nearest, distances
