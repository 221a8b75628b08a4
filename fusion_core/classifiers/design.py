"""Which rows train and which are held out, in every split of an evaluation."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from itertools import pairwise
from math import ceil

import numpy as np

from polyfuse.core.classifiers.source import Source
from polyfuse.core.codes import Array
from polyfuse.core.interfaces.dataset import Dataset
from polyfuse.core.members.family import GROUP_FOLDS, Training
from polyfuse.core.reduction import power_of_two_within
from polyfuse.core.splits import Resampling, random_stream

HELD_OUT, UNUSED = 0, -1  # A row's role in a split. A positive role is its training weight.
BYTES_PER_ROW = 28  # While a split is drawn.
POOLS = 4096  # Beyond so many samples or groups, they are pooled at random. That changes no variance.
TRIAL_ROWS = 16_384  # Enough held-out rows to show which rules are clearly behind.
_COMMON_SPLITS = 10
_LADDER = (3, 6, 10, 15, 20, 30, 50, 100, 200)
_PRIME = 2_654_435_761


class Whole(IntEnum):
    """Splits that train on every row, apart from those set aside."""

    FINAL = -1  # Holds out the rows that calibrate a promise.
    APPARENT = -2  # Counts and scores the members' own training outputs, as the paper's table 4 does.


@dataclass(frozen=True)
class Design:
    resampling: Resampling
    set_aside: int = 0  # Samples, or groups, that nothing is fitted or chosen on.
    round_ends: tuple[int, ...] = ()  # In a race: after how many splits the rules are compared.
    brief: frozenset[str] = frozenset()  # Rules that run on the common splits only.
    n_periods: int = 0  # If there are any, the splits run forward, and the last ones are each held out once.

    @property
    def protocol(self) -> str:
        return "forward" if self.n_periods else "cv" if self.resampling.folds else "oob"

    @property
    def rounds(self) -> list[range]:
        return [range(*ends) for ends in pairwise((0, *(self.round_ends or [self.resampling.n_splits])))]

    @property
    def common_splits(self) -> range:
        """The splits that even a brief rule runs on. They are spread evenly, and so is their cost."""
        n_splits = self.resampling.n_splits
        return range(0, n_splits, max(n_splits // _COMMON_SPLITS, 1) if self.brief else 1)

    def tier(self, split: int) -> int:
        """Splits of one tier run the same rules, so their counts may be added up."""
        if self.round_ends:
            return int(np.searchsorted(self.round_ends, split, "right"))
        return int(split >= 0 and split not in self.common_splits)

    def tested_period(self, split: int) -> int:
        return split + self.n_periods - self.resampling.n_splits if split >= 0 else self.n_periods

    def n_pools(self, data: Dataset) -> int:
        n_units = self.n_periods or (data.shape("group_name")[0] if "group" in data else data.n_rows)
        return min(power_of_two_within(2 * n_units - 1), POOLS)

    def pools(self, data: Dataset, rows: slice) -> Array:
        """Return each row's pool. A group stays together, and each run of `POOLS` units is shuffled anew."""
        if self.n_periods:
            return data.read("period", rows).astype(np.intp)
        units = (
            data.read("group", rows).astype(np.int64) if "group" in data else np.arange(rows.start, rows.stop)
        )
        runs = units // POOLS
        return np.asarray((units * (2 * (runs * _PRIME >> 7) + 1) + (runs * _PRIME >> 19)) % POOLS)

    def roles(self, data: Dataset, splits: Sequence[int]) -> Array:
        """Return roles[split, row]."""
        truth = data.read("truth")
        groups = data.read("group") if "group" in data else None
        used, calibrating = self.divide(truth >= 0, groups)
        if groups is not None:
            groups = (np.cumsum(np.bincount(groups[used]) > 0, dtype=np.int32) - 1)[groups[used]]
        roles = np.full((len(splits), len(truth)), UNUSED, np.int8)
        for role, split in zip(roles, splits, strict=True):
            if split < 0:
                role[used], role[calibrating] = 1, HELD_OUT if split == Whole.FINAL else UNUSED
            elif self.n_periods:
                role[used] = self._forward(split, data.read("period")[used], groups)
            else:
                role[used] = self.resampling.weights(split, truth[used], groups)
            if split == 0 and self.round_ends[:1] == (1,):
                held_out = random_stream(self.resampling.seed, 6).permutation(
                    np.flatnonzero(role == HELD_OUT)
                )
                role[held_out[TRIAL_ROWS:]] = UNUSED
        return roles

    def divide(self, labelled: Array, groups: Array | None) -> tuple[Array, Array]:
        """Return masks of the rows to use, and of those that are set aside."""
        if not self.set_aside:
            return labelled, np.zeros_like(labelled)
        units = np.arange(len(labelled)) if groups is None else groups
        drawn = random_stream(self.resampling.seed, 4).permutation(
            np.flatnonzero(np.bincount(units[labelled]))
        )
        aside = np.isin(units, drawn[: self.set_aside])
        return labelled & ~aside, labelled & aside

    def _forward(self, split: int, periods: Array, groups: Array | None) -> Array:
        tested = self.tested_period(split)
        role = np.select([periods < tested, periods == tested], [1, HELD_OUT], UNUSED)
        if groups is not None:  # Half of the groups on both sides only train, and half are only tested.
            trains, is_tested = (np.bincount(groups, role == side) > 0 for side in (1, HELD_OUT))
            both = random_stream(self.resampling.seed, 7, split).permutation(
                np.flatnonzero(trains & is_tested)
            )
            role[np.isin(groups, both[::2]) & (role == HELD_OUT)] = UNUSED
            role[np.isin(groups, both[1::2]) & (role == 1)] = UNUSED
        return role


def round_ends(n_rows: int) -> tuple[int, ...]:
    """Return a race's rounds. Small data starts with several replicates, and has more before it may stop.

    >>> round_ends(100_000)[:3], round_ends(1000)[:3]
    ((1, 3, 6), (10, 20, 30))
    """
    first, least = min(ceil(10_000 / n_rows), _COMMON_SPLITS), min(60_000 / n_rows, 20)
    return first, *(end for end in _LADDER if end > first and end >= least)


def training_of(source: Source, rows: slice) -> Training:
    """Return a block's truth and folds, with every weight 1."""
    truth = source.column("truth", rows)
    folds = (source.column("group", rows) % GROUP_FOLDS).astype(np.int8) if "group" in source.data else None
    return Training(truth, np.ones(len(truth), np.int8), np.arange(rows.start, rows.stop), folds)
