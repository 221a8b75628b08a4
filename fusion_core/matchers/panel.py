"""The comparisons among some of the subjects, a batch at a time.

Searches and trials take one shape, scores[row, member, column]: a batch of trials is a single row.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from polyfuse.core.codes import MISSING, Array
from polyfuse.core.errors import InputError
from polyfuse.core.interfaces.dataset import Dataset, chunk_shape
from polyfuse.core.matchers.intervals import MOST_UNITS
from polyfuse.core.matchers.method import Examples, surveyed
from polyfuse.core.reduction import slices
from polyfuse.core.splits import Resampling

TRIAL_LABELS = np.array(["non-mated", "mated"])
_FEWEST_TRIALS, _MOSTLY = 10, 0.95
_HELD_SCORES = 2**22  # A panel up to this size is read once, and then held.


def read_scores(data: Dataset, rows: slice, name: str = "scores") -> Array:
    scores = data.read(name, rows)
    return scores if data.kind == "scores" else scores.T[None]


def row_blocks(data: Dataset) -> list[slice]:
    return slices(data.n_rows, chunk_shape(data.shape("scores")[1:], data.dtype("scores"))[0])


@dataclass(frozen=True)
class Lineup:
    """Turns the data's scores into rows of similarities, with those of the qualities below them."""

    n_rows: int
    places: Array  # The row of each of the data's matchers,
    polarity: Array
    failure_codes: Array
    qualities: Array  # and which of the data's qualities fill the last rows.

    @classmethod
    def of(cls, data: Dataset) -> "Lineup":
        places, qualities = np.arange(data.shape("member")[0]), np.arange(len(quality_names(data)))
        return cls(
            len(places) + len(qualities), places, data.read("polarity"), data.read("failure_code"), qualities
        )

    def arrange(self, take: Callable[[str], Array]) -> tuple[Array, Array]:
        """Return the rows, with NaN for the failure codes, and where the files had no score at all."""
        scores = take("scores")
        oriented, absent = np.multiply(scores, self.polarity[:, None], order="C"), np.isnan(scores)
        for member in np.flatnonzero(~np.isnan(self.failure_codes)):
            oriented[:, member][scores[:, member] == self.failure_codes[member]] = np.nan
        if np.array_equal(self.places, np.arange(self.n_rows)):
            return oriented, absent
        rows = np.full((len(scores), self.n_rows, scores.shape[2]), np.nan)
        rows[:, self.places] = oriented
        if len(self.qualities):
            rows[:, -len(self.qualities) :] = take("quality")[:, self.qualities]
        return rows, absent


def quality_names(data: Dataset) -> list[str]:
    return list(data.read("quality_name").tolist()) if "quality" in data else []


@dataclass(frozen=True)
class ScoreBlock:
    scores: Array  # Similarities; NaN where missing, or a failure code.
    absent: Array  # By the data's matchers: where the file had no score at all.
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
    known: bool  # If not, a unit is a trial, or the few that a sparse list links.
    strangers_known: bool  # The files also show whose the samples without a mate are.

    @classmethod
    def of(cls, data: Dataset) -> "Population":
        truth = data.read("truth")
        mated = truth >= 0 if data.kind == "scores" else truth == 1
        known = strangers_known = "group" in data
        if known:
            probes, references = data.read("group"), data.read("reference_group")
        else:
            probes = references = np.where(mated, np.cumsum(mated), np.cumsum(~mated)) - 1
        if data.manifest.get("subjects_linked"):
            people = np.where(data.read("spoof"), MISSING, truth) if "spoof" in data else truth
            known, strangers_known = _links_show_subjects(probes, references, people)
        n_units = min(int(max(probes.max(), references.max())) + 1, MOST_UNITS)
        units = ((codes % n_units).astype(np.int16) for codes in (probes, references))
        n_mated = int(np.count_nonzero(np.bincount(probes[mated])))
        has_mated = np.bincount(probes[mated] % n_units, minlength=n_units) > 0
        return cls(truth, next(units), next(units), n_units, n_mated, has_mated, known, strangers_known)

    def split(self, n_folds: int, seed: int) -> list[Array]:
        """Return for each fold which units train. Units with mated scores are shared out evenly."""
        resampling = Resampling(n_folds, folds=True, seed=seed)
        return [resampling.weights(fold, self.has_mated.astype(np.int8)) > 0 for fold in range(n_folds)]


def _links_show_subjects(probes: Array, references: Array, truth: Array) -> tuple[bool, bool]:
    """Tell whether mated pairs link samples into whole subjects, and those of non-mated pairs too.

    In a sparse list one subject falls into many fragments, each of which takes part in only a few trials.
    """
    size, apart = max(probes.max(), references.max()) + 1, probes != references
    trials = np.bincount(probes, minlength=size) + np.bincount(references[apart], minlength=size)
    linked = np.bincount(probes[truth == 1], minlength=size) > 0
    whole = linked & (trials >= _FEWEST_TRIALS)
    known = bool(whole.sum() >= _MOSTLY * linked.sum())
    others = (whole[probes] & whole[references])[truth == 0]
    return known, known and bool(others.sum() >= _MOSTLY * len(others))


class Panel:
    """`chosen` says which units take part, as probes and in the gallery."""

    def __init__(
        self, data: Dataset, subjects: Population, chosen: Array | None = None, lineup: Lineup | None = None
    ) -> None:
        self.lineup = lineup or Lineup.of(data)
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
        survey, others = None, []
        for batch in self.batches():
            survey = surveyed(batch.scores, survey)
            for mated, count, parts in zip(
                (True, False), (self.n_mated, self.n_non_mated), found, strict=True
            ):
                rows, columns = np.divmod(batch.places(-(-count // most), mated=mated), batch.mated.shape[1])
                parts.append(batch.scores[rows, :, columns].T)
            others.append(np.broadcast_to(batch.samples, batch.mated.shape)[rows, columns])
        sampled = [np.ascontiguousarray(np.hstack(parts)) for parts in found]
        spoof = self.data.read("spoof")[np.concatenate(others)] if "spoof" in self.data else None
        return Examples(sampled[0], sampled[1], survey, len(self.lineup.qualities), spoof)

    @cached_property
    def _held(self) -> list[ScoreBlock]:
        return list(self._read())

    def _read(self) -> Iterator[ScoreBlock]:
        data, subjects = self.data, self.subjects
        for block in row_blocks(data):
            if not len(picked := np.flatnonzero(self.rows[block])):
                continue
            samples = picked + block.start
            if self.has_gallery:
                samples, references = samples[:, None], subjects.references[None, self.columns]
                mated = self._owners[0][samples] == self._owners[1][self.columns]
                non_mated = ~mated
                if "itself" in data:
                    mated &= data.read("itself", block)[picked, None] != self.columns
            else:
                samples = samples[None]
                mated, references = subjects.truth[samples] == 1, subjects.references[samples]
                non_mated = ~mated
            scores, absent = self.lineup.arrange(partial(self._take, block, picked))
            yield ScoreBlock(scores, absent, mated, non_mated, subjects.probes[samples], references, samples)

    def _take(self, block: slice, picked: Array, name: str) -> Array:
        scores = read_scores(self.data, block, name)
        if len(picked) < block.stop - block.start:
            scores = scores.take(picked, 0 if self.has_gallery else 2)
        return scores.take(self.columns, 2) if self.has_gallery else scores
