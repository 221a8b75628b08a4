"""Cuts the work on all pairs of members into pieces that fit a task. The plan never changes a result."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from polyfuse.core.codes import Array, code_dtype
from polyfuse.core.diversity.pair_tables import table_bytes
from polyfuse.core.diversity.tiles import MOST_TABLE_BYTES, SIDE, Tile, tiles
from polyfuse.core.errors import InputError

_LEAST_WORK = 2**29  # Pairs times rows that are worth a task.
_CLASS_ROWS = 100  # What a class costs beyond its rows, in rows.
_TABLES_AT_ONCE = 12  # While tables merge.


@dataclass(frozen=True)
class Piece:
    """Whole classes, for each of `tiles`."""

    classes: range
    tiles: list[Tile]
    tabled: bool  # One large class, whose row blocks are counted apart and merged as tables.


@dataclass(frozen=True)
class TilePlanner:
    class_sizes: Array
    n_members: int
    codes: range
    threads: int
    task_bytes: int

    @property
    def task_rows(self) -> int:
        """Enough rows to be worth a task, few enough to give every thread some, and within memory."""
        side = min(self.n_members, SIDE)
        work = int(self.class_sizes.sum()) + _CLASS_ROWS * int(np.count_nonzero(self.class_sizes))
        share = work * len(tiles(self.n_members)) // (4 * self.threads)
        return max(
            min(max(2 * _LEAST_WORK // side**2, share), self.task_bytes // 3 // self._row_bytes(side)), 1
        )

    def pieces(self) -> Iterator[Piece]:
        present = np.flatnonzero(self.class_sizes)
        ends = np.append(0, np.cumsum(self.class_sizes[present] + _CLASS_ROWS))
        first, most = 0, self.task_rows
        while first < len(present):
            stop = max(int(np.searchsorted(ends, ends[first] + most, "right")) - 1, first + 1)
            yield self._piece(range(present[first], present[stop - 1] + 1))
            first = stop

    def _piece(self, classes: range) -> Piece:
        sizes = self.class_sizes[classes.start : classes.stop]
        n_rows, largest = int(sizes.sum()), int(sizes.max())
        for side in (SIDE >> halvings for halvings in range(SIDE.bit_length())):
            table = table_bytes(min(side, self.n_members), self._width(side), self.codes)
            needs = {False: self._whole_bytes(n_rows, largest, side), True: _TABLES_AT_ONCE * table}
            spread = n_rows > self.task_rows and table <= MOST_TABLE_BYTES
            for tabled in (spread, not spread) if len(classes) == 1 else (False,):
                if needs[tabled] <= self.task_bytes:
                    return Piece(classes, tiles(self.n_members, side), tabled)
        raise InputError(
            f"A class of {largest:,} samples with {len(self.codes):,} possible labels needs "
            f"{min(needs.values()) / 1e6:,.1f} MB for one pair of members, and a task may use "
            f"{self.task_bytes / 1e6:,.1f} MB. Give workers more memory, or fewer threads."
        )

    def _width(self, side: int) -> int:
        return min(2 * side, self.n_members)

    def _row_bytes(self, side: int) -> int:
        """A row as it is read, joined and gathered by class, with its class and position."""
        return 3 * self._width(side) * code_dtype(self.codes.stop).itemsize + 32

    def _whole_bytes(self, n_rows: int, largest: int, side: int) -> int:
        lists = 8 * largest + 56 * min(largest, len(self.codes)) + 4 * len(self.codes)
        return (
            n_rows * self._row_bytes(side) + self._width(side) * lists + 200 * min(side, self.n_members) ** 2
        )
