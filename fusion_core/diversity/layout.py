"""Lays out one class's labels so that pairs of them can be counted.

Each (member, label) is a *column*. Most of a member's answers in a class are one *usual* label. Only the
other, *rare* labels are counted in pairs; the usual label's cells follow from the margins.
"""

from typing import NamedTuple

import numpy as np

from polyfuse.core.codes import MISSING, Array
from polyfuse.core.compiled import kernel


class Columns(NamedTuple):
    """The rare columns come first, member by member; then each member's usual one; then one that is empty."""

    first: Array  # Member m's rare columns are first[m]..first[m + 1]. Its usual one is first[-1] + m.
    sizes: Array  # Samples in each column.
    missing: Array  # Each member's column for MISSING, or the empty column.


class Lists(NamedTuple):
    """Which rare columns each sample has, and the other way round."""

    entries: Array  # Sample r has the columns entries[begin[r]:end[r]] among the tile's right-hand members.
    begin: Array
    end: Array
    holders: Array  # Column c has the samples holders[start[c]:start[c + 1]].
    start: Array
    owner: Array  # Each rare column's member.


NO_LISTS = Lists(*(np.zeros(0, np.uint32) for _ in Lists._fields))


def list_labels(labels: Array, split: int, tally: Array) -> tuple[Columns, Lists]:
    """Give a column to each label that occurs. `tally[member, code - MISSING]` is zero before and after."""
    n_rows, n_members = labels.shape
    found = np.empty((n_members, min(n_rows, tally.shape[1]) + 1), np.uint32)
    n_found, first = np.zeros((2, n_members + 1), np.uint32)
    missing = np.empty(n_members, np.uint32)
    _find_labels(labels, tally, found, n_found, first)
    n_rare = int(first[-1])
    sizes, start, owner = np.zeros((3, n_rare + n_members + 1), np.uint32)
    columns = Columns(first, sizes, missing)
    _number_columns(tally, found, n_found, *columns, start, owner)
    entries, holders = np.empty((2, int(sizes[:n_rare].sum()) + 1), np.uint32)
    begin, end = np.empty((2, n_rows), np.uint32)
    lists = Lists(entries, begin, end, holders, start, owner)
    _fill_lists(labels, split, tally, found, n_found, first, *lists[:-1])
    return columns, lists


@kernel
def _find_labels(labels: Array, tally: Array, found: Array, n_found: Array, first: Array) -> None:
    n_rows, n_members = labels.shape
    for row in range(n_rows):
        for member in range(n_members):
            value = np.uint32(labels[row, member] - MISSING)
            if tally[member, value] == 0:
                found[member, n_found[member]] = value
                n_found[member] += 1
            tally[member, value] += 1
    for member in range(n_members):
        first[member + 1] = first[member] + n_found[member] - 1


@kernel
def _number_columns(
    tally: Array,
    found: Array,
    n_found: Array,
    first: Array,
    sizes: Array,
    missing: Array,
    start: Array,
    owner: Array,
) -> None:
    """Turn each tally into its column's number. `start` is one column late until the lists are filled."""
    n_members, n_rare = len(tally), np.int64(first[-1])
    column = listed = 0
    for member in range(n_members):
        usual = found[member, 0]
        for at in range(n_found[member]):
            if tally[member, found[member, at]] > tally[member, usual]:
                usual = found[member, at]
        missing[member] = n_rare + n_members
        for at in range(n_found[member]):
            value = found[member, at]
            number = n_rare + member if value == usual else column
            sizes[number] = tally[member, value]
            tally[member, value] = number
            if value == 0:
                missing[member] = number
            if value != usual:
                owner[column], start[column + 1] = member, listed
                listed += sizes[column]
                column += 1


@kernel
def _fill_lists(
    labels: Array, split: int, tally: Array, found: Array, n_found: Array, first: Array,
    entries: Array, begin: Array, end: Array, holders: Array, start: Array,
) -> None:  # fmt: skip
    n_rows, n_members = labels.shape
    n_rare, right = first[-1], first[split]
    stop = np.uint64(0)
    for row in range(n_rows):
        row_start = stop
        for member in range(n_members):
            column = tally[member, np.uint32(labels[row, member] - MISSING)]
            entries[stop] = column  # Overwritten if it is usual: a branch here would be mispredicted.
            stop += np.uint64(column < n_rare)
        begin[row], end[row] = row_start, stop
        for at in range(row_start, stop):
            following = entries[at] + np.uint32(1)
            holders[start[following]] = row
            start[following] += 1
            begin[row] += entries[at] < right
    for member in range(n_members):
        for at in range(n_found[member]):
            tally[member, found[member, at]] = 0
