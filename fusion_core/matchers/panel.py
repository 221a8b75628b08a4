"""The comparisons among some of the subjects, a batch at a time.

Searches and trials take one shape, scores[row, member, column]: a batch of trials is a single row.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from polyfuse.core.codes import MISSING, Array
from polyfuse.core.errors import InputError
from polyfuse.core.interfaces.dataset import Dataset, chunk_shape
from polyfuse.core.matchers.intervals import MOST_UNITS
from polyfuse.core.matchers.method import Examples
from polyfuse.core.reduction import slices
from polyfuse.core.splits import Resampling

TRIAL_LABELS = np.array(["non-mated", "mated"])
_HELD_SCORES = 2**22  # A panel up to this size is read once, and then held.


def read_scores(data: Dataset, rows: slice) -> Array:
    scores = data.read("scores", rows)
    return scores if data.kind == "scores" else scores.T[None]


def row_blocks(data: Dataset) -> list[slice]:
    return slices(data.n_rows, chunk_shape(data.shape("scores")[1:], data.dtype("scores"))[0])


def orient(scores: Array, polarity: Array, failure_codes: Array) -> Array:
    """Return similarities, with NaN for the failure codes."""
    oriented = np.multiply(scores, polarity[:, None], order="C")
    for member in np.flatnonzero(~np.isnan(failure_codes)):
        oriented[:, member][scores[:, member] == failure_codes[member]] = np.nan
    return oriented


@dataclass(frozen=True)
class ScoreBlock:
    scores: Array  # Similarities; NaN where missing, or a failure code.
    absent: Array  # Like `scores`: where the file had no score at all.
    mated: Array  # [row, column]
    non_mated: Array
    probe_units: Array  # These three broadcast to [row, column].
    reference_units: Array
    samples: Array

    def places(self, stride: int, *, mated: bool = False) -> Array:
        """Return the flat places of one comparison in `stride`, spread evenly over rows and columns."""
        chosen = self.mated if mated else self.non_mated
        if stride > 1:
            columns = np.arange(chosen.shape[1]) % stride if self.samples.shape[1] == 1 else 0
            chosen = chosen & (columns == (self.samples * 2654435761 >> 16) % stride)
        return np.flatnonzero(chosen)


@dataclass(frozen=True)
class Population:
    """Subjects are split and resampled in units: one by one, or in bundles when there are very many."""

    truth: Array
    probes: Array  # The unit of each sample.
    references: Array  # The unit of each column, or of each trial's other side.
    n_units: int
    n_mated: int  # The subjects who have a mated comparison.
    has_mated: Array  # For each unit.
    known: bool  # If not, every trial passes for a subject.

    @classmethod
    def of(cls, data: Dataset) -> "Population":
        truth = data.read("truth")
        mated = truth >= 0 if data.kind == "scores" else truth == 1
        if "group" in data:
            probes, references = data.read("group"), data.read("reference_group")
        else:
            probes = references = np.where(mated, np.cumsum(mated), np.cumsum(~mated)) - 1
        n_units = min(int(max(probes.max(), references.max())) + 1, MOST_UNITS)
        units = ((codes % n_units).astype(np.int16) for codes in (probes, references))
        n_mated = int(np.count_nonzero(np.bincount(probes[mated])))
        has_mated = np.bincount(probes[mated] % n_units, minlength=n_units) > 0
        return cls(truth, next(units), next(units), n_units, n_mated, has_mated, "group" in data)

    def split(self, n_folds: int, seed: int) -> list[Array]:
        """Return for each fold which units train. Units with mated scores are shared out evenly."""
        resampling = Resampling(n_folds, folds=True, seed=seed)
        return [resampling.weights(fold, self.has_mated.astype(np.int8)) > 0 for fold in range(n_folds)]


class Panel:
    """`chosen` says which units take part, as probes and in the gallery."""

    def __init__(self, data: Dataset, subjects: Population, chosen: Array | None = None) -> None:
        self.data, self.subjects, self.has_gallery = data, subjects, data.kind == "scores"
        chosen = np.ones(subjects.n_units, bool) if chosen is None else chosen
        self.rows = chosen[subjects.probes] & (subjects.truth != MISSING)
        if not self.has_gallery:
            self.rows &= chosen[subjects.references]
            self.n_mated, self.n_non_mated = (
                int(np.sum(subjects.truth[self.rows] == kind)) for kind in (1, 0)
            )
            return
        self._owners = data.read("group"), data.read("reference_group")
        columns = np.flatnonzero(chosen[subjects.references])
        self.columns = columns[np.argsort(self._owners[1][columns], kind="stable")]
        # The gallery's subjects, and where the references of each begin.
        self.gallery, self.starts = np.unique(self._owners[1][self.columns], return_index=True)
        sizes = np.bincount(self._owners[1][self.columns], minlength=self._owners[0].max() + 1)
        same = int(sizes[self._owners[0][self.rows]].sum())
        self.n_mated = same if (subjects.truth[self.rows] >= 0).any() else 0
        self.n_non_mated = int(self.rows.sum()) * len(self.columns) - same

    @classmethod
    def of_everyone(cls, data: Dataset) -> "Panel":
        """Refuse data that does not have both kinds of comparison."""
        if "truth" not in data:
            raise InputError(
                "Nothing says which scores are mated: no probe has the id of a reference. "
                "Give each probe's mate in a `truth` file, or in a 'label' column."
            )
        everyone = cls(data, Population.of(data))
        if not (everyone.n_mated and everyone.n_non_mated):
            raise InputError(
                f"There are {everyone.n_mated:,} mated and {everyone.n_non_mated:,} non-mated comparisons, "
                "and both kinds are needed. Does the truth name the references as the score files do?"
            )
        return everyone

    @property
    def size(self) -> int:
        return self.n_mated + self.n_non_mated

    def batches(self) -> Iterator[ScoreBlock]:
        small = self.size * self.data.shape("member")[0] <= _HELD_SCORES
        return iter(self._held) if small else self._read()

    def examples(self, most: int) -> Examples:
        """Return up to about `most` comparisons of each kind."""
        found: tuple[list[Array], list[Array]] = [], []
        for batch in self.batches():
            for mated, count, parts in zip(
                (True, False), (self.n_mated, self.n_non_mated), found, strict=True
            ):
                rows, columns = np.divmod(batch.places(-(-count // most), mated=mated), batch.mated.shape[1])
                parts.append(batch.scores[rows, :, columns].T)
        return Examples(*(np.ascontiguousarray(np.hstack(parts)) for parts in found))

    @cached_property
    def _held(self) -> list[ScoreBlock]:
        return list(self._read())

    def _read(self) -> Iterator[ScoreBlock]:
        data, subjects = self.data, self.subjects
        polarity, codes = data.read("polarity"), data.read("failure_code")
        for block in row_blocks(data):
            if not len(picked := np.flatnonzero(self.rows[block])):
                continue
            scores, samples = read_scores(data, block), picked + block.start
            if self.has_gallery:
                scores, references = (
                    scores[picked].take(self.columns, 2),
                    subjects.references[None, self.columns],
                )
                samples = samples[:, None]
                mated = self._owners[0][samples] == self._owners[1][self.columns]
                non_mated = ~mated
                if "itself" in data:
                    mated &= data.read("itself", block)[picked, None] != self.columns
            else:
                scores, samples = scores.take(picked, 2), samples[None]
                mated, references = subjects.truth[samples] == 1, subjects.references[samples]
                non_mated = ~mated
            oriented = orient(scores, polarity, codes)
            yield ScoreBlock(
                oriented, np.isnan(scores), mated, non_mated, subjects.probes[samples], references, samples
            )
