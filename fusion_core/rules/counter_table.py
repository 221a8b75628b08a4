"""The sparse counter table (Vigneron 2007, table 1).

Of the (K + 1)^M cells only the occupied ones exist: keys[cell, column]. Each counter names its cell, class
and fold, and cell c owns the counters starts[c]..starts[c + 1].
Keys are compared whole, because the paper's cell index (eq. 9) overflows any integer.
"""

import numpy as np

from polyfuse.core.codes import MISSING, Array
from polyfuse.core.compiled import kernel
from polyfuse.core.encoding import looked_up
from polyfuse.core.members.family import GROUP_FOLDS, Training
from polyfuse.core.reduction import State

KEY_STEP = 8  # Keys are padded to a multiple of this, so that they are whole machine words.
COUNTER_FIELDS = ("truth", "fold", "count")

_EMPTY = np.uint32(2**32 - 1)
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


def as_keys(columns: Array, dtype: np.dtype[np.generic]) -> Array:
    keys = np.zeros((len(columns), -(-columns.shape[1] // KEY_STEP) * KEY_STEP), dtype)
    # Copying each row as one opaque item is several times faster than copying its few columns.
    row = np.dtype((np.void, columns.shape[1] * dtype.itemsize))
    keys[:, : columns.shape[1]].view(row)[:] = np.ascontiguousarray(columns, dtype).view(row)
    return keys


def key_hashes(keys: Array) -> Array:
    return _hashes(keys.view(np.uint64))


def distinct_keys(keys: Array) -> tuple[Array, Array]:
    """Return the distinct keys in order of appearance, and each key's number among them."""
    numbers, distinct, _ = _number_rows(keys.view(np.uint64))
    return distinct.view(keys.dtype), numbers


def count_table(keys: Array, training: Training) -> State:
    folds = np.zeros(len(keys), np.int8) if training.folds is None else training.folds
    return _table(keys, None, training.truth, folds, training.weights)


def merge_tables(left: State, right: State) -> State:
    owners = np.concatenate([left["cell"], right["cell"] + len(left["keys"])])
    keys, *counters = (np.concatenate([left[name], right[name]]) for name in ("keys", *COUNTER_FIELDS))
    return _table(keys, owners, *counters)


def _table(keys: Array, owners: Array | None, truth: Array, folds: Array, weights: Array) -> State:
    """Join equal keys, and then equal counters. `owners` is each counter's key; by default, its own row."""
    numbers, distinct, slots = _number_rows(keys.view(np.uint64))
    cells = numbers if owners is None else numbers[owners]
    counters = truth.astype(np.int32), np.asarray(folds, np.int8), np.asarray(weights, np.float64)
    starts, *joined = _join_counters(*group_positions(cells, len(distinct)), *counters)
    fields = dict(zip(("cell", *COUNTER_FIELDS), joined, strict=True))
    return {"keys": distinct.view(keys.dtype), "slots": slots, "starts": starts, **fields}


def take_cells(table: State, chosen: Array) -> State:
    """Return the chosen cells in that order, without the index that `look_up` needs."""
    renumbered = np.full(len(table["keys"]), -1, np.int32)
    renumbered[chosen] = np.arange(len(chosen))
    cell = renumbered[table["cell"]]
    order, starts = group_positions(cell, len(chosen))
    counters = {name: table[name][order] for name in COUNTER_FIELDS}
    return {"keys": table["keys"].take(chosen, axis=0), "starts": starts, "cell": cell[order], **counters}


def leading_classes(table: State, keys: Array) -> Array:
    """Return the first of the most counted classes in each key's own cell, or MISSING if that is empty."""
    cells = _find(table["keys"].view(np.uint64), table["slots"], keys.view(np.uint64))
    return looked_up(_leaders(table["starts"], table["truth"], table["count"]), cells)


def look_up(table: State, keys: Array, n_classes: int) -> Array:
    """Return counts[key, class]. A key with missing columns gets all the cells that match it elsewhere."""
    counts = np.zeros((len(keys), n_classes))
    counters = table["starts"], table["truth"], table["count"]
    cells = _find(table["keys"].view(np.uint64), table["slots"], keys.view(np.uint64))
    if keys.min(initial=0) == MISSING:
        partial = np.flatnonzero((keys == MISSING).any(1))
        cells[partial] = -1
        if "sorted" not in table:  # Sorted at most once, and only for data that needs it.
            table["sorted"] = np.lexsort(table["keys"].T[::-1])
        distinct, numbers = distinct_keys(keys[partial])
        matched = np.zeros((len(distinct), n_classes))
        _add_matching(table["keys"], table["sorted"], distinct, *counters, matched)
        counts[partial] = matched[numbers]
    _add_cells(cells, *counters, counts)
    return counts


@kernel
def group_positions(groups: Array, n_groups: int) -> tuple[Array, Array]:
    """Return positions ordered by group, and where each group starts. Negative groups are left out."""
    starts = np.zeros(n_groups + 2, np.int64)
    for group in groups:
        if group >= 0:
            starts[group + 2] += 1
    for group in range(n_groups):
        starts[group + 2] += starts[group + 1]
    order = np.empty(starts[-1], np.int64)
    for position, group in enumerate(groups):
        if group >= 0:
            order[starts[group + 1]] = position
            starts[group + 1] += 1
    return order, starts[:-1]


@kernel
def _join_counters(
    order: Array, bounds: Array, truth: Array, folds: Array, weights: Array
) -> tuple[Array, Array, Array, Array, Array]:
    starts, cells = np.zeros(len(bounds), np.int64), np.empty(len(order), np.int32)
    classes, own_folds, counts = np.empty_like(truth), np.empty_like(folds), np.empty_like(weights)
    latest, found = np.full((truth.max() + 1 if len(truth) else 0, GROUP_FOLDS), -1), 0
    for cell in range(len(bounds) - 1):
        for place in range(bounds[cell], bounds[cell + 1]):
            row = np.uintp(order[np.uintp(place)])
            kind = np.uintp(truth[row]), np.uintp(folds[row])
            if latest[kind] < starts[cell]:
                latest[kind], new = found, np.uintp(found)
                cells[new], classes[new], own_folds[new], counts[new] = cell, truth[row], folds[row], 0
                found += 1
            counts[np.uintp(latest[kind])] += weights[row]
        starts[cell + 1] = found
    return starts, cells[:found], classes[:found], own_folds[:found], counts[:found]


@kernel
def _leaders(starts: Array, truth: Array, count: Array) -> Array:
    """Return each cell's leading class, and then MISSING, which is what cell -1 finds."""
    leaders, totals = np.empty(len(starts), np.int32), np.zeros(truth.max() + 1)
    for cell in range(len(starts) - 1):
        best, top = MISSING, 0.0
        for counter in range(np.uintp(starts[cell]), np.uintp(starts[cell + 1])):
            label = truth[counter]
            total = totals[np.uintp(label)] = totals[np.uintp(label)] + count[counter]
            best, top = (label, total) if total > top or (total == top and label < best) else (best, top)
        for counter in range(np.uintp(starts[cell]), np.uintp(starts[cell + 1])):
            totals[np.uintp(truth[counter])] = 0
        leaders[cell] = best
    leaders[-1] = MISSING
    return leaders


@kernel
def _hashes(words: Array) -> Array:
    hashes = np.full(len(words), _MULTIPLIER)
    for first in range(0, len(words), 256):
        mixed, rows = hashes[first : first + 256], words[first : first + 256]
        for column in range(words.shape[1] + 1):  # One more round than words, to spread the last one too.
            for row in range(len(mixed)):
                product = (mixed[row] ^ rows[row, min(column, words.shape[1] - 1)]) * _MULTIPLIER
                mixed[row] = product ^ (product >> np.uint64(32))
    return hashes.astype(np.uint32)


@kernel
def _number_rows(words: Array) -> tuple[Array, Array, Array]:
    """Return each row's number, the distinct rows, and the open-addressed index of the numbers.

    A slot holds a number in its low bits and the rest of the hash above, which saves most comparisons.
    """
    size = 16
    while size < 2 * len(words):
        size *= 2
    slots, low = np.full(size, _EMPTY), np.uint32(size - 1)
    numbers, distinct, found = np.empty(len(words), np.int32), np.empty_like(words), np.uint32(0)
    for row, mixed in enumerate(_hashes(words)):
        slot = mixed & low
        while slots[slot] != _EMPTY:
            if slots[slot] ^ mixed <= low:
                other, differences = slots[slot] & low, np.uint64(0)
                for column in range(words.shape[1]):
                    differences |= words[row, column] ^ distinct[other, column]
                if not differences:
                    break
            slot = (slot + np.uint32(1)) & low
        else:
            slots[slot] = (mixed & ~low) | found
            for column in range(words.shape[1]):
                distinct[found, column] = words[row, column]
            found += np.uint32(1)
        numbers[row] = slots[slot] & low
    return numbers, distinct[:found].copy() if 2 * found < len(words) else distinct[:found], slots


@kernel
def _find(cells: Array, slots: Array, words: Array) -> Array:
    found, low = np.full(len(words), -1, np.int32), np.uint32(len(slots) - 1)
    for row, mixed in enumerate(_hashes(words)):
        slot = mixed & low
        while slots[slot] != _EMPTY:
            if slots[slot] ^ mixed <= low:
                cell, differences = slots[slot] & low, np.uint64(0)
                for column in range(words.shape[1]):
                    differences |= words[row, column] ^ cells[cell, column]
                if not differences:
                    found[row] = cell
                    break
            slot = (slot + np.uint32(1)) & low
    return found


@kernel
def _add_cells(cells: Array, starts: Array, truth: Array, count: Array, counts: Array) -> None:
    for row, cell in enumerate(cells):
        if cell >= 0:
            for counter in range(starts[cell], starts[cell + 1]):
                counts[row, truth[counter]] += count[counter]


@kernel
def _add_matching(
    cells: Array, order: Array, keys: Array, starts: Array, truth: Array, count: Array, counts: Array
) -> None:
    """Walk the sorted cells like a trie: at the first mismatch, leap past all that share the prefix."""
    width = cells.shape[1]
    for row in range(len(keys)):
        key, position = keys[row], 0
        while position < len(order):
            cell, column = order[position], 0
            while column < width and (key[column] == MISSING or key[column] == cells[cell, column]):
                column += 1
            if column == width:
                for counter in range(starts[cell], starts[cell + 1]):
                    counts[row, truth[counter]] += count[counter]
                position += 1
                continue
            too_high, leap = cells[cell, column] > key[column], 1
            while leap:
                skipped = position + leap < len(order)
                if skipped:
                    other, shared = order[position + leap], 0
                    while shared < column and cells[other, shared] == cells[cell, shared]:
                        shared += 1
                    skipped = shared == column and (too_high or cells[other, column] < key[column])
                position, leap = (position + leap, leap * 2) if skipped else (position, leap // 2)
            position += 1
