"""The answers that members gave, without the gaps between them."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple, Self, TypeVar, cast

import numpy as np

from polyfuse.core.codes import MISSING, Array
from polyfuse.core.interfaces.dataset import Dataset
from polyfuse.core.interfaces.runner import Runner
from polyfuse.core.names import recode
from polyfuse.core.reduction import power_of_two_within, slices

Total = TypeVar("Total")

_BLOCK_VALUES = 2**21
_FEWEST_OF_A_CROWD = 5


def is_crowd(n_answers: Array, n_rows: int) -> bool:
    """In a sparse crowd most members answer few of the samples, so tomorrow's will be others."""
    return bool(len(n_answers) >= _FEWEST_OF_A_CROWD and np.median(n_answers) < n_rows / 2)


class Answers(NamedTuple):
    """Sample after sample, as the rows of a sparse matrix."""

    starts: Array  # Of each sample's answers, and the end of the last one's.
    members: Array
    labels: Array

    @classmethod
    def of(cls, labels: Array) -> Self:
        """Return the answers in labels[sample, member].

        >>> [part.tolist() for part in Answers.of(np.array([[1, MISSING], [0, 1]]))]
        [[0, 1, 3], [0, 0, 1], [1, 0, 1]]
        """
        given = labels != MISSING
        members = np.broadcast_to(np.arange(labels.shape[1], dtype=np.int32), labels.shape)
        return cls(np.append(0, given.sum(1).cumsum()), members[given], labels[given].astype(np.int32))

    @classmethod
    def read(cls, data: Dataset, rows: slice) -> Self:
        if not data.is_sparse:
            return cls.of(data.read("labels", rows))
        starts, members, labels = data.answers(rows)
        return cls(starts, members, labels.astype(np.int32))

    @property
    def n_rows(self) -> int:
        return len(self.starts) - 1

    @property
    def sizes(self) -> Array:
        return np.diff(self.starts)

    @property
    def samples(self) -> Array:
        return np.repeat(np.arange(self.n_rows), self.sizes)

    def part(self, rows: slice) -> "Answers":
        own = slice(self.starts[rows.start], self.starts[rows.stop])
        return Answers(
            self.starts[rows.start : rows.stop + 1] - own.start, self.members[own], self.labels[own]
        )

    def rows(self, wanted: Array) -> "Answers":
        """Return the samples of a mask."""
        own = np.repeat(wanted, self.sizes)
        return Answers(np.append(0, self.sizes[wanted].cumsum()), self.members[own], self.labels[own])

    def recoded(self, codes: Array) -> "Answers":
        """Return the answers with each label's new code. Those that become MISSING are left out."""
        if np.array_equal(codes, np.arange(len(codes))):  # As they mostly are.
            return self
        labels = recode(self.labels, codes.astype(np.int32))
        given = labels != MISSING
        return Answers(np.append(0, given.cumsum())[self.starts], self.members[given], labels[given])


@dataclass
class AnswerSource:
    """Picklable and small. Its blocks depend on the data's shape alone, never on chunks or workers."""

    data: Dataset
    codes: Array  # For each of the data's labels.
    _only_block: Answers | None = field(default=None, repr=False)

    def __getstate__(self) -> dict[str, object]:
        return {**vars(self), "_only_block": None}

    @property
    def blocks(self) -> list[slice]:
        data = self.data
        width = data.shape("answer_label")[0] / data.n_rows if data.is_sparse else data.shape("member")[0]
        return slices(data.n_rows, power_of_two_within(_BLOCK_VALUES / max(width, len(self.codes), 1)))

    def parts(self, threads: int) -> list[list[slice]]:
        blocks = self.blocks
        return [blocks[some] for some in slices(len(blocks), power_of_two_within(len(blocks) / threads))]

    def total(
        self,
        runner: Runner,
        count: Callable[..., Total],
        merge: Callable[[Total, Total], Total],
        *context: Any,
    ) -> Total:
        """Merge count(this source, *context, rows) over all blocks."""
        return cast(
            Total,
            runner.result(runner.reduce(partial(count, self, *context), merge, self.parts(runner.threads))),
        )

    def read(self, rows: slice) -> Answers:
        if rows != slice(0, self.data.n_rows):
            return Answers.read(self.data, rows).recoded(self.codes)
        self._only_block = self._only_block or Answers.read(self.data, rows).recoded(self.codes)
        return self._only_block
