"""Integer tables of how often two members' labels meet. Tables of separate row blocks add up.

Every function takes labels[sample, member] of one tile. If `split` is 0 the tile pairs each member with
itself and all later ones; otherwise it pairs the members before `split` with the rest.
"""

from collections.abc import Iterator

import numpy as np

from polyfuse.core.codes import MISSING, Array
from polyfuse.core.compiled import kernel, popcount
from polyfuse.core.diversity.layout import Columns
from polyfuse.core.reduction import State, slices

N_OUTCOMES = 4

_WORD = 64
_WORDS_AT_ONCE = 8
_ROWS_AT_ONCE = 1024
_PLANE_BYTES = 2**22


def count_outcomes(labels: Array, truth: Array, split: int) -> Array:
    """Return [left, right, 4]: shared samples that both, only left, only right or neither got right."""
    n_rows, n_members = labels.shape
    wanted = [truth, np.broadcast_to(MISSING, n_rows)] if labels.min() == MISSING else [truth]
    counts, width = _count_bits(labels, wanted, split), len(wanted)
    table = counts["table"].reshape(-1, width, n_members, width)[:, :, split:].astype(np.int64)
    sizes = counts["sizes"].reshape(n_members, width)
    left, right = sizes[: len(table), None], sizes[None, split:]
    both, answered = table[:, 0, :, 0], n_rows
    only_left, only_right = left[..., 0] - both, right[..., 0] - both
    if width == 2:
        only_left -= table[:, 0, :, 1]
        only_right -= table[:, 1, :, 0]
        answered = n_rows - left[..., 1] - right[..., 1] + table[:, 1, :, 1]
    return np.stack([both, only_left, only_right, answered - both - only_left - only_right], axis=-1)


def count_pairs(labels: Array, split: int, codes: range, usual: int, *, by_bits: bool) -> State:
    """Count one class's pairs of rare labels, with a column for every code but `usual`."""
    if by_bits:
        rare = [np.broadcast_to(code, len(labels)) for code in codes if code != usual]
        return _count_bits(labels, rare, split)
    counts = _no_counts(labels.shape[1], len(codes) - 1, split)
    entries = np.empty(labels.shape[1] + 1, np.uint32)
    _add_rare_pairs(labels, split, codes.start, usual, entries, counts["table"], counts["sizes"])
    return counts


def count_few_members(labels: Array, truth: Array, codes: range) -> Iterator[tuple[int, int, State]]:
    """Yield each class's code, size and `count_pairs`, counted all at once, without sorting the rows.

    With two members or more, but only a few, sorting would cost more than counting every pair.
    """
    n_members, width = labels.shape[1], len(codes)
    tables = np.zeros((codes.stop - MISSING, n_members, width, n_members, width), np.uint32)
    _add_every_pair(labels, truth.astype(labels.dtype, copy=False), codes.start, width, tables.ravel())
    for usual, table in enumerate(tables[-MISSING:]):
        sizes = table[0].sum(axis=0, dtype=np.int64)
        sizes[0] = table[0, :, 1].sum(axis=1)
        rare = np.tile(np.array(codes) != usual, n_members)
        square = table.reshape(sizes.size, sizes.size)
        np.fill_diagonal(square, sizes)
        yield usual, int(sizes[0].sum()), {"table": square[np.ix_(rare, rare)], "sizes": sizes.ravel()[rare]}


def table_columns(counts: State, n_rows: int, codes: range, usual: int) -> Columns:
    """Describe the columns of what `count_pairs` counted."""
    width, n_rare = len(codes) - 1, len(counts["sizes"])
    members = np.arange(n_rare // width)
    sizes = np.concatenate([counts["sizes"], n_rows - counts["sizes"].reshape(-1, width).sum(axis=1), [0]])
    missing = members * width if codes.start == MISSING else np.full(len(members), len(sizes) - 1)
    first = np.arange(0, n_rare + 1, width, dtype=np.uint32)
    return Columns(first, sizes.astype(np.uint32), missing.astype(np.uint32))


def table_bytes(n_left: int, n_members: int, codes: range) -> int:
    return 4 * n_left * n_members * (len(codes) - 1) ** 2


def _no_counts(n_members: int, width: int, split: int) -> State:
    return {
        "table": np.zeros(((split or n_members) * width, n_members * width), np.uint32),
        "sizes": np.zeros(n_members * width, np.int64),
    }


def _count_bits(labels: Array, wanted: list[Array], split: int) -> State:
    """Give each member a column per array in `wanted`, holding the samples whose label equals its entry."""
    n_rows, n_members = labels.shape
    counts = _no_counts(n_members, len(wanted), split)
    unit = _WORD * _WORDS_AT_ONCE
    for rows in slices(n_rows, unit * max(_PLANE_BYTES // (_WORD * len(counts["sizes"])), 1)):
        n_words = -(-(rows.stop - rows.start) // unit) * _WORDS_AT_ONCE
        planes = np.zeros((len(wanted), n_words, n_members), np.uint64)
        for plane, values in zip(planes, wanted, strict=True):
            _set_bits(labels[rows], values[rows].astype(labels.dtype), plane)
        planes = np.ascontiguousarray(planes.transpose(1, 2, 0)).reshape(n_words, -1)
        _add_shared_bits(planes, len(wanted), split, counts["table"], counts["sizes"])
    return counts


@kernel
def _set_bits(labels: Array, wanted: Array, plane: Array) -> None:
    last = len(labels) - 1
    for first in range(0, len(labels), 8):  # Eight rows are compared as bytes, in the widest vectors.
        word, shift = first // _WORD, np.uint64(first % _WORD)
        real = np.uint8((1 << min(len(labels) - first, 8)) - 1)
        for member in range(labels.shape[1]):
            byte = np.uint8(0)
            for bit in range(8):
                row = np.uint64(min(first + bit, last))
                byte |= np.uint8(labels[row, member] == wanted[row]) << np.uint8(bit)
            plane[word, member] |= np.uint64(byte & real) << shift


@kernel
def _add_shared_bits(planes: Array, width: int, split: int, table: Array, sizes: Array) -> None:
    n_columns = np.uint64(planes.shape[1])
    for group in range(len(planes) // _WORDS_AT_ONCE):
        words = planes[group * _WORDS_AT_ONCE :]
        for column in range(n_columns):
            for word in range(_WORDS_AT_ONCE):
                sizes[column] += popcount(words[word, column])
        for left in range(len(table)):
            # A few cells that nobody reads round the loop up to whole vectors.
            length = (planes.shape[1] - max(left // width, split) * width + 15) // 16 * 16
            for right in range(np.uint64(max(planes.shape[1] - length, 0)), n_columns):
                shared = 0
                for word in range(_WORDS_AT_ONCE):
                    shared += popcount(words[word, left] & words[word, right])
                table[left, right] += shared


@kernel
def _add_rare_pairs(
    labels: Array, split: int, low: int, usual: int, entries: Array, table: Array, sizes: Array
) -> None:
    n_rows, n_members = labels.shape
    width = len(sizes) // n_members
    for row in range(n_rows):
        n_entries = n_left = 0
        for member in range(n_members):
            code = labels[row, member]
            entries[n_entries] = member * width + code - low - (code > usual)
            n_entries += code != usual
            n_left += (code != usual) & (member < split)
        for at in range(n_entries):
            sizes[entries[at]] += 1
        for at in range(n_left if split else n_entries):
            for other in range(np.uint64(max(at, n_left)), np.uint64(n_entries)):
                table[entries[at], entries[other]] += 1


@kernel
def _add_every_pair(labels: Array, truth: Array, low: int, width: int, tables: Array) -> None:
    n_members = labels.shape[1]
    side = n_members * width
    starts = np.empty(_ROWS_AT_ONCE, np.uint32)
    for first in range(0, len(labels), _ROWS_AT_ONCE):
        block, classes = labels[first : first + _ROWS_AT_ONCE], truth[first:]
        for left in range(n_members - 1):
            for row in range(len(block)):
                starts[row] = ((classes[row] - MISSING) * side + left * width + block[row, left] - low) * side
            for right in range(left + 1, n_members):
                for row in range(len(block)):
                    tables[np.uint64(starts[row] + right * width - low + block[row, right])] += 1
