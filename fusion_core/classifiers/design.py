"""Which rows train and which are held out, in every split of an evaluation."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from polyfuse.core.classifiers.source import Source
from polyfuse.core.codes import Array
from polyfuse.core.errors import InputError
from polyfuse.core.interfaces.dataset import Dataset
from polyfuse.core.members.family import GROUP_FOLDS, Training
from polyfuse.core.splits import Resampling, random_stream
from polyfuse.core.verdict.tally import POOLS

HELD_OUT, UNUSED = 0, -1  # A row's role in a split. A positive role is its training weight.
BYTES_PER_ROW = 28  # While a split is drawn.
_COMMON_SPLITS = 10
_PRIME = 2_654_435_761


class Whole(IntEnum):
    """Splits that train on every row, apart from those set aside."""

    FINAL = -1  # Holds out the rows that calibrate a promise.
    APPARENT = -2  # Counts and scores the members' own training outputs, as the paper's table 4 does.


@dataclass(frozen=True)
class Design:
    resampling: Resampling
    set_aside: int = 0  # Samples, or groups, that nothing is fitted or chosen on.

    @property
    def common_splits(self) -> range:
        """The splits that every rule runs on, costly or not. They are spread evenly, and so is their cost."""
        n_splits = self.resampling.n_splits
        stride = 1 if self.resampling.folds else max(n_splits // _COMMON_SPLITS, 1)
        return range(0, n_splits, stride)

    def roles(self, data: Dataset, splits: Sequence[int]) -> Array:
        """Return roles[split, row]."""
        truth = data.read("truth")
        groups = data.read("group") if "group" in data else None
        used, calibrating = self._divide(truth >= 0, groups)
        if groups is not None:
            groups = (np.cumsum(np.bincount(groups[used]) > 0, dtype=np.int32) - 1)[groups[used]]
        roles = np.full((len(splits), len(truth)), UNUSED, np.int8)
        for role, split in zip(roles, splits, strict=True):
            role[used] = 1 if split < 0 else self.resampling.weights(split, truth[used], groups)
            if split == Whole.FINAL:
                role[calibrating] = HELD_OUT
        return roles

    def _divide(self, labelled: Array, groups: Array | None) -> tuple[Array, Array]:
        """Return a mask of the rows to use, and the rows that calibrate: one of each unit set aside."""
        if not self.set_aside:
            return labelled, np.empty(0, np.intp)
        rng = random_stream(self.resampling.seed, 4)
        rows = rng.permutation(np.flatnonzero(labelled))
        if groups is not None:  # A binomial bound needs independent samples.
            rows = rng.permutation(rows[np.unique(groups[rows], return_index=True)[1]])
        calibrating = rows[: self.set_aside]
        units = np.arange(len(labelled)) if groups is None else groups
        return labelled & ~np.isin(units, units[calibrating]), calibrating


def training_of(source: Source, rows: slice) -> Training:
    """Return a block's truth and folds, with every weight 1."""
    truth = source.column("truth", rows)
    folds = (source.column("group", rows) % GROUP_FOLDS).astype(np.int8) if "group" in source.data else None
    return Training(truth, np.ones(len(truth), np.int8), np.arange(rows.start, rows.stop), folds)


def pools_of(data: Dataset, rows: slice) -> Array:
    """Return each row's pool. A group stays together, and each run of `POOLS` units is shuffled anew."""
    units = data.read("group", rows).astype(np.int64) if "group" in data else np.arange(rows.start, rows.stop)
    runs = units // POOLS
    return np.asarray((units * (2 * (runs * _PRIME >> 7) + 1) + (runs * _PRIME >> 19)) % POOLS)


@dataclass(frozen=True)
class Census:
    """What the labelled rows are like."""

    class_sizes: Array
    n_units: int  # Groups if there are any, else samples.
    grouped: bool

    @classmethod
    def of(cls, data: Dataset) -> "Census":
        truth = data.read("truth")
        sizes = np.bincount(truth[truth >= 0], minlength=data.shape("class")[0])
        if np.count_nonzero(sizes) < 2:
            raise InputError("The labelled samples have only one class: at least two are needed.")
        if sizes.max() < 2:
            raise InputError(
                "Every class has one sample, so none can be held out. Is `label` the right column?"
            )
        if "group" not in data:
            return cls(sizes, int(sizes.sum()), False)
        groups, truth = data.read("group")[truth >= 0], truth[truth >= 0]
        one_group = np.zeros(len(sizes), groups.dtype)
        one_group[truth] = groups
        if (one_group[truth] == groups).all():
            raise InputError(
                "Each class lies within one group, so a held-out group's class would never be trained on. "
                "Group by something else, such as the sitting, or leave the groups out."
            )
        return cls(sizes, int(np.count_nonzero(np.bincount(groups))), True)

    @property
    def unit(self) -> str:
        return "groups" if self.grouped else "samples"
