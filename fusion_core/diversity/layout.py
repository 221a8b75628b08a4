"""Lays out one class's labels so that pairs of them can be counted.

Each (member, label) is a *column*. Most of a member's answers in a class are one *usual* label. Only the
other, *rare* labels are counted in pairs; the usual label's cells follow from the margins.
"""

from typing import NamedTuple

import numpy as np

from polyfuse.core.codes import MISSING, Array
from polyfuse.core.compiled import kernel
from polyfuse.core.diversity.entropy import RUN

_SAMPLE = 64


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
    usual = np.empty(n_members, labels.dtype)
    entries, found = np.empty(labels.size + RUN, np.uint32), np.empty(min(labels.size, tally.size), np.uint32)
    begin, end = np.empty((2, n_rows), np.uint32)
    keys = np.sort(found[: _find_rare(labels, tally, usual, entries, end, found)])
    sizes, start, owner = np.zeros((3, len(keys) + n_members + 1), np.uint32)
    first, missing = np.empty((2, n_members + 1), np.uint32)
    columns = Columns(first, sizes, missing[:-1])
    lists = Lists(entries, begin, end, np.empty(end[-1], np.uint32), start, owner)
    _number_columns(keys, usual == MISSING, split, tally.ravel(), *columns, *lists)
    return columns, lists


@kernel
def _find_rare(labels: Array, tally: Array, usual: Array, entries: Array, end: Array, found: Array) -> int:
    """List each sample's rare labels by their place in `tally`, and count them. Return how many differ."""
    n_rows, n_members = labels.shape
    n_values = tally.shape[1]
    sample = range(0, n_rows, n_rows // _SAMPLE + 1)  # A poor choice of usual label only costs time.
    for member in range(n_members):
        most = 0
        for row in sample:
            code = labels[row, member]
            tally[member, code - MISSING] += 1
            if tally[member, code - MISSING] > most:
                most, usual[member] = most + 1, code
        for row in sample:
            tally[member, labels[row, member] - MISSING] = 0
    stop, keys, steps = np.uint64(0), np.empty(n_members, np.uint32), np.empty(n_members, np.uint64)
    for row in range(n_rows):
        for member in range(n_members):
            code = labels[row, member]
            keys[member], steps[member] = member * n_values + code - MISSING, code != usual[member]
        for member in range(n_members):
            entries[stop] = keys[member]  # Overwritten if it is usual: a branch would be mispredicted.
            stop += steps[member]
        end[row] = stop
    counts, n_found = tally.reshape(-1), 0
    for at in range(stop):
        if counts[entries[at]] == 0:
            found[n_found] = entries[at]
            n_found += 1
        counts[entries[at]] += 1
    return n_found


@kernel
def _number_columns(
    keys: Array, usually_missing: Array, split: int, tally: Array, first: Array, sizes: Array, missing: Array,
    entries: Array, begin: Array, end: Array, holders: Array, start: Array, owner: Array,
) -> None:  # fmt: skip
    n_members, n_rare = len(missing), len(keys)
    n_values = len(tally) // n_members
    column = listed = first[0] = 0
    for member in range(n_members):
        missing[member] = n_rare + (member if usually_missing[member] else n_members)
        sizes[n_rare + member] = len(end)
        while column < n_rare and keys[column] < (member + 1) * n_values:
            if keys[column] == member * n_values:
                missing[member] = column
            sizes[column], tally[keys[column]] = tally[keys[column]], column
            sizes[n_rare + member] -= sizes[column]
            owner[column], start[column + 1] = member, listed  # One late, until its holders advance it.
            listed += sizes[column]
            column += 1
        first[member + 1] = column
    following, right, row_start = start[1:], first[split], np.uint32(0)
    for row in range(len(end)):
        n_left = 0
        for at in range(row_start, end[row]):
            number = entries[at] = tally[entries[at]]
            holders[following[number]] = row
            following[number] += 1
            n_left += number < right
        begin[row], row_start = row_start + n_left, end[row]
    for column in range(n_rare):
        tally[keys[column]] = 0
