"""The sparse counter table (Vigneron 2007, table 1).

Of the (K + 1)^M cells only the occupied ones exist: keys[cell, column]. Each counter names its cell, class
and fold. Keys are compared whole, because the paper's cell index (eq. 9) overflows any integer.
"""

import numpy as np

from polyfuse.core.codes import MISSING, Array
from polyfuse.core.compiled import kernel
from polyfuse.core.members.family import GROUP_FOLDS, Training
from polyfuse.core.reduction import State

KEY_STEP = 8  # Keys are padded to a multiple of this, so that they are whole machine words.
COUNTER_FIELDS = ("cell", "truth", "fold", "count")

_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


def as_keys(columns: Array, dtype: np.dtype[np.generic]) -> Array:
    keys = np.zeros((len(columns), -(-columns.shape[1] // KEY_STEP) * KEY_STEP), dtype)
    keys[:, : columns.shape[1]] = columns
    return keys


def key_hashes(keys: Array) -> Array:
    return _hashes(keys.view(np.uint64))


def distinct_keys(keys: Array) -> tuple[Array, Array]:
    """Return the distinct keys in order of appearance, and each key's number among them."""
    numbers, firsts, _ = _number_rows(keys.view(np.uint64))
    return keys.take(firsts, axis=0), numbers


def count_table(keys: Array, training: Training) -> State:
    cells, numbers = distinct_keys(keys)
    folds = np.zeros(len(keys), np.int8) if training.folds is None else training.folds
    return _with_counters(cells, numbers, training.truth, folds, training.weights)


def merge_tables(left: State, right: State) -> State:
    cells, numbers = distinct_keys(np.concatenate([left["keys"], right["keys"]]))
    cell = np.concatenate([left["cell"], numbers[len(left["keys"]) :][right["cell"]]])
    return _with_counters(
        cells, cell, *(np.concatenate([left[name], right[name]]) for name in COUNTER_FIELDS[1:])
    )


def _with_counters(keys: Array, cell: Array, truth: Array, fold: Array, weights: Array) -> State:
    address = (cell.astype(np.int64) << 32) + truth.astype(np.int64) * GROUP_FOLDS + fold
    numbers, firsts, _ = _number_rows(address.view(np.uint64)[:, None])
    counters = (
        cell[firsts],
        truth[firsts].astype(np.int32),
        fold[firsts],
        np.bincount(numbers, weights, len(firsts)),
    )
    return {"keys": keys, **dict(zip(COUNTER_FIELDS, counters, strict=True))}


def take_cells(table: State, chosen: Array | None = None) -> State:
    """Return the chosen cells (default: all) in that order. Cell c owns counters starts[c]..starts[c + 1]."""
    keys, cell = table["keys"], table["cell"]
    if chosen is not None:
        renumbered = np.full(len(keys), -1, np.int32)
        renumbered[chosen] = np.arange(len(chosen))
        keys, cell = keys.take(chosen, axis=0), renumbered[cell]
    order, starts = group_positions(cell, len(keys))
    counters = {name: table[name][order] for name in COUNTER_FIELDS[1:]}
    return {"keys": keys, "starts": starts, "cell": cell[order], **counters}


def index_table(table: State) -> State:
    """Make a table ready for `look_up`."""
    return {**take_cells(table), "slots": _number_rows(table["keys"].view(np.uint64))[2]}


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
def _hashes(words: Array) -> Array:
    hashes = np.empty(len(words), np.uint64)
    for row in range(len(words)):
        mixed = _MULTIPLIER
        for column in range(words.shape[1]):
            mixed = (mixed ^ words[row, column]) * _MULTIPLIER
            mixed ^= mixed >> np.uint64(32)
        mixed *= _MULTIPLIER
        hashes[row] = mixed >> np.uint64(32)
    return hashes


@kernel
def _number_rows(words: Array) -> tuple[Array, Array, Array]:
    """Return each row's number, each number's first row, and the open-addressed index of the numbers."""
    size = 16
    while size < 2 * len(words):
        size *= 2
    slots, last = np.full(size, -1, np.int32), np.uint64(size - 1)
    numbers, firsts, found = np.empty(len(words), np.int32), np.empty(len(words), np.uint32), 0
    for row, mixed in enumerate(_hashes(words)):
        slot = mixed & last
        while slots[slot] >= 0:
            other, differences = firsts[np.uintp(slots[slot])], np.uint64(0)
            for column in range(words.shape[1]):
                differences |= words[row, column] ^ words[other, column]
            if not differences:
                break
            slot = (slot + np.uint64(1)) & last
        else:
            slots[slot], firsts[found] = found, row
            found += 1
        numbers[row] = slots[slot]
    return numbers, firsts[:found], slots


@kernel
def _find(cells: Array, slots: Array, words: Array) -> Array:
    found, last = np.empty(len(words), np.int32), np.uint64(len(slots) - 1)
    for row, mixed in enumerate(_hashes(words)):
        slot = mixed & last
        while slots[slot] >= 0:
            cell, differences = np.uintp(slots[slot]), np.uint64(0)
            for column in range(words.shape[1]):
                differences |= words[row, column] ^ cells[cell, column]
            if not differences:
                break
            slot = (slot + np.uint64(1)) & last
        found[row] = slots[slot]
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
