"""Sums over a tile of member pairs. Tiles, and the classes in one, are independent pieces of work."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from polyfuse.core.codes import MISSING, Array
from polyfuse.core.diversity.entropy import N_SUMS, Logarithms, add_cells, add_margins
from polyfuse.core.diversity.layout import NO_LISTS, Columns, Lists, list_labels
from polyfuse.core.diversity.pair_tables import count_few_members, count_pairs, table_bytes, table_columns
from polyfuse.core.reduction import State, slices

SIDE = 256  # Members along a tile. Its sums then stay in the processor's cache.
MOST_TABLE_BYTES = 2**24  # For a table that is only a faster way to count.
_CACHE_BYTES = 2**22
_FEW_MEMBERS = 12
_NO_TABLE = np.zeros((0, 0), np.uint32)


@dataclass(frozen=True)
class Tile:
    """The pairs of a member in `left` with one in `right`, which is the same range or a later one."""

    left: range
    right: range

    @property
    def split(self) -> int:
        return 0 if self.left == self.right else len(self.left)

    @property
    def spans(self) -> list[slice]:
        """The tile's members. Its labels are these columns, side by side."""
        return [slice(side.start, side.stop) for side in dict.fromkeys([self.left, self.right])]

    def take(self, labels: Array) -> Array:
        parts = [labels[:, span] for span in self.spans]
        return np.hstack(parts) if self.split else np.ascontiguousarray(parts[0])

    def add_to(self, matrix: Array, sums: Array) -> None:
        """Only the upper triangle of `matrix` means anything afterwards."""
        matrix[self.spans[0], self.spans[-1]] += sums


def tiles(n_members: int, side: int = SIDE) -> list[Tile]:
    spans = [range(span.start, span.stop) for span in slices(n_members, side)]
    return [Tile(left, right) for at, left in enumerate(spans) for right in spans[at:]]


def code_range(lowest: int, highest: int, n_classes: int) -> range:
    """Return the codes that tables need: every label's and every class's, and at least two."""
    return range(min(lowest, 0), max(highest + 1, n_classes, 2))


def class_sums(labels: Array, truth: Array, tile: Tile, codes: range, logs: Logarithms) -> Array:
    """Return sums[left, right, N_SUMS] from the tile's labels for all samples of some classes."""
    sums = _no_sums(tile)
    n_rows, n_members = labels.shape
    all_tables = (codes.stop - MISSING) * (n_members * len(codes)) ** 2
    if not tile.split and 1 < n_members <= _FEW_MEMBERS and all_tables < min(n_rows, MOST_TABLE_BYTES / 4):
        for usual, size, counts in count_few_members(labels, truth, codes):
            _add_table(counts, size, usual, tile, codes, logs, sums)
        return sums
    tally = np.zeros((n_members, codes.stop - MISSING), np.uint32)
    table = table_bytes(len(tile.left), n_members, codes)
    for usual, rows in _by_class(labels, truth):
        by_bits = table <= MOST_TABLE_BYTES and bits_are_faster(rows, codes, usual)
        if by_bits or table <= _CACHE_BYTES < 2 * rows.size:  # The table stays in the cache; lists would not.
            counts = count_pairs(rows, tile.split, codes, usual, by_bits=by_bits)
            _add_table(counts, len(rows), usual, tile, codes, logs, sums)
        else:
            _add_class(*list_labels(rows, tile.split, tally), _NO_TABLE, len(rows), tile, logs, sums)
    return sums


def table_sums(counts: State, n_rows: int, usual: int, tile: Tile, codes: range, logs: Logarithms) -> Array:
    """Return the same sums for one class, from the merged `count_pairs` of its row blocks."""
    sums = _no_sums(tile)
    _add_table(counts, n_rows, usual, tile, codes, logs, sums)
    return sums


def bits_are_faster(labels: Array, codes: range, usual: int) -> bool:
    """Compare rough costs, in nanoseconds a sample and member. Both ways give the same integers."""
    (n_rows, n_members), width = labels.shape, len(codes) - 1
    if n_rows < 2 * width**2:
        return False
    sample = labels[:: n_rows // 64 + 1]
    rare = np.count_nonzero(sample != usual) / sample.size
    by_bits = (0.06 + 2.5 / n_members) * width + n_members / 2 * width**2 * (0.0015 + 0.5 / n_rows)
    return bool(by_bits < 0.5 + 4 * rare + n_members / 2 * 0.35 * rare**2)


def _by_class(labels: Array, truth: Array) -> Iterator[tuple[int, Array]]:
    """Yield each class that has samples, with a copy of their labels."""
    order = np.argsort(truth, kind="stable")
    for rows in np.split(order, np.flatnonzero(np.diff(truth[order])) + 1):
        if (code := int(truth[rows[0]])) >= 0:
            yield code, labels.take(rows, axis=0)


def _no_sums(tile: Tile) -> Array:
    return np.zeros((len(tile.left), len(tile.right), N_SUMS), np.int64)


def _add_table(
    counts: State, n_rows: int, usual: int, tile: Tile, codes: range, logs: Logarithms, sums: Array
) -> None:
    table = np.require(counts["table"], requirements=["C", "W"])  # A received table is read-only.
    _add_class(table_columns(counts, n_rows, codes, usual), NO_LISTS, table, n_rows, tile, logs, sums)


def _add_class(
    columns: Columns, lists: Lists, table: Array, n_rows: int, tile: Tile, logs: Logarithms, sums: Array
) -> None:
    add_cells(*columns, *lists, table, tile.split, *logs, sums)
    add_margins(*columns, n_rows, tile.split, *logs, sums)
