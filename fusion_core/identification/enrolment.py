"""Templates grouped by user. Users are numbered as they first appear, so their names decide nothing."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Self

import numpy as np

from polyfuse.core.codes import Array
from polyfuse.core.compiled import kernel
from polyfuse.core.reduction import State
from polyfuse.core.splits import random_stream

BLOCK_VALUES = 2**24  # A block of the gallery holds about this many feature values.
_SAMPLE_ROWS, _SAMPLE_VALUES, _FEWEST_SAMPLE_ROWS = 4096, 2**22, 512
_FEWEST_PER_USER = 10
_HELD_OUT_SHARE, _MOST_HELD_OUT = 0.3, 600


def window_edges(width: int, n_windows: int) -> Array:
    """Cut a template into contiguous windows, as equal as possible. The first ones take the remainder.

    >>> window_edges(8, 3).tolist(), window_edges(2, 12).tolist()
    ([0, 3, 6, 8], [0, 1, 2])
    """
    steps = np.arange(min(n_windows, width) + 1)
    size, remainder = divmod(width, len(steps) - 1)
    edges: Array = steps * size + np.minimum(steps, remainder)
    return edges


def spread(length: int, most: int) -> Array:
    """Return at most `most` positions, evenly spread over `length`.

    >>> spread(10, 4).tolist()
    [0, 2, 5, 7]
    """
    count = min(length, most)
    return np.arange(count) * length // max(count, 1)


def starts_of(counts: Array) -> Array:
    return np.concatenate([[0], np.cumsum(counts)]).astype(np.int64)


def owners_of(starts: Array) -> Array:
    return np.repeat(np.arange(len(starts) - 1), np.diff(starts))


def rows_of(starts: Array, users: Array) -> Array:
    """Return these users' rows, user by user.

    >>> rows_of(np.array([0, 2, 3, 5]), np.array([2, 0])).tolist()
    [3, 4, 0, 1]
    """
    counts = starts[users + 1] - starts[users]
    return np.asarray(np.repeat(starts[users + 1] - np.cumsum(counts), counts) + np.arange(counts.sum()))


def gathered_rows(parts: Sequence[tuple[State, Array]], names: Iterable[str]) -> State:
    """Join the chosen users of blocks that have `starts`, and these arrays with a row a template."""
    rows = [rows_of(block["starts"], users) for block, users in parts]
    counts = [np.diff(block["starts"])[users] for block, users in parts]
    return {"starts": starts_of(np.concatenate(counts))} | {
        name: np.concatenate([block[name][own] for (block, _), own in zip(parts, rows, strict=True)])
        for name in names
    }


@dataclass(frozen=True)
class Templates:
    """views[view][template, feature]. User u owns templates starts[u]..starts[u + 1], and at least one."""

    views: list[Array]
    starts: Array

    @property
    def n_users(self) -> int:
        return len(self.starts) - 1

    @property
    def owners(self) -> Array:
        return owners_of(self.starts)

    def rows(self, chosen: Array) -> list[Array]:
        return [view[chosen] for view in self.views]

    def keep(self, kept: Array) -> "Templates":
        """Keep the templates of a mask. Users left without any drop out."""
        counts = np.bincount(self.owners[kept])
        return Templates(self.rows(kept), starts_of(counts[counts > 0]))

    def means(self, values: Array) -> Array:
        """Average values[template, feature] over each user's templates."""
        if len(values) == self.n_users:
            return values
        means = np.zeros((self.n_users, values.shape[1]))
        _average(values, self.starts, means)
        return means


@kernel
def _average(values: Array, starts: Array, means: Array) -> None:
    for user in range(len(means)):
        share = 1 / (starts[user + 1] - starts[user])
        for row in range(starts[user], starts[user + 1]):
            for feature in range(means.shape[1]):
                means[user, feature] += values[row, feature]
        for feature in range(means.shape[1]):
            means[user, feature] *= share


@dataclass(frozen=True)
class HeldOutTemplates:
    """Each user's last templates, held out as probes of the rest. All choices are made on this."""

    gallery: Templates
    probes: list[Array]
    mates: Array

    @classmethod
    def of(cls, templates: Templates) -> Self:
        counts, owners = np.diff(templates.starts), templates.owners
        held = np.where(counts > 1, np.maximum((counts * _HELD_OUT_SHARE).astype(int), 1), 0)
        held[np.flatnonzero(counts == 2)[1::2]] = 0  # Some pairs must stay to show how templates vary.
        if templates.n_users < 2:
            held[:] = 0
        rows = np.flatnonzero(np.arange(len(owners)) >= (templates.starts[1:] - held)[owners])
        rows = rows[spread(len(rows), _MOST_HELD_OUT)]
        kept = np.ones(len(owners), bool)
        kept[rows] = False
        return cls(templates.keep(kept), templates.rows(rows), owners[rows])


@dataclass(frozen=True)
class Roster:
    """Where each user's templates are: user u has rows[starts[u]:starts[u + 1]], and the label labels[u]."""

    rows: Array
    starts: Array
    labels: Array

    @classmethod
    def of(cls, labels: Array) -> Self:
        """Group rows by label.

        >>> roster = Roster.of(np.array(["b", "a", "b"]))
        >>> roster.labels.tolist(), roster.rows.tolist()
        (['b', 'a'], [0, 2, 1])
        """
        _, first, codes, counts = np.unique(
            labels, return_index=True, return_inverse=True, return_counts=True
        )
        order = np.argsort(first)
        return cls(np.argsort(first[codes], kind="stable"), starts_of(counts[order]), labels[first[order]])

    def __len__(self) -> int:
        return len(self.labels)

    def take(self, users: Array) -> "Roster":
        counts = np.diff(self.starts)[users]
        return Roster(self.rows[rows_of(self.starts, users)], starts_of(counts), self.labels[users])

    def blocks(self, width: int) -> list["Roster"]:
        """Cut into runs of whole users. The cuts depend on the data alone, never on the cluster."""
        n_blocks = -(-len(self.rows) * max(width, 64) // BLOCK_VALUES)
        cuts = np.unique(np.searchsorted(self.starts, np.arange(n_blocks + 1) * len(self.rows) // n_blocks))
        return [
            Roster(
                self.rows[self.starts[first] : self.starts[last]],
                self.starts[first : last + 1] - self.starts[first],
                self.labels[first:last],
            )
            for first, last in pairwise(cuts)
        ]

    def sample(self, width: int, wanted: Array | None = None) -> tuple[Array, "Roster"]:
        """Return some users, those `wanted` first, and a roster of them that is small enough to fit on."""
        room = int(np.clip(_SAMPLE_VALUES // width, _FEWEST_SAMPLE_ROWS, _SAMPLE_ROWS))
        counts = np.diff(self.starts)
        taken = (
            counts if len(self.rows) <= room else np.minimum(counts, max(room // len(self), _FEWEST_PER_USER))
        )
        users = random_stream(0).choice(len(self), min(room, len(self)), replace=False)
        if wanted is not None:
            users = np.concatenate([np.unique(wanted), users[~np.isin(users, wanted)]])
        users = np.sort(users[np.cumsum(taken[users]) <= room])
        starts = starts_of(taken[users])
        owners = owners_of(starts)
        steps = (np.arange(starts[-1]) - starts[owners]) * counts[users][owners] // taken[users][owners]
        return users, Roster(self.rows[self.starts[users][owners] + steps], starts, self.labels[users])
