"""What members say about a block of samples: labels, and perhaps rankings, scores and confidences."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from polyfuse.core.codes import MISSING, REJECTED, Array, code_dtype
from polyfuse.core.compiled import kernel


@dataclass(frozen=True)
class Outputs:
    labels: Array  # [sample, member]
    ranking: Array | None = None  # [sample, member, place]: the leading classes, best first.
    scores: Array | None = None  # [sample, member, class]: higher is better, NaN is missing.
    confidences: Array | None = None  # [sample, member]: in the label, on the member's scale. NaN is missing.

    @classmethod
    def from_scores(cls, scores: Array, depth: int, labels: Array | None = None) -> "Outputs":
        """Rank the scores. A member that gave only a label counts as sure of it."""
        scores = np.array(scores, np.float32)
        if labels is not None:
            _score_bare_labels(labels, scores)
        ranking = np.empty((*scores.shape[:2], depth), code_dtype(scores.shape[2]))
        _rank(scores, ranking)
        return cls(np.ascontiguousarray(ranking[:, :, 0]) if labels is None else labels, ranking, scores)

    @classmethod
    def stack(cls, parts: Sequence["Outputs"]) -> "Outputs":
        columns: Any = zip(*((part.labels, *part._optional) for part in parts), strict=True)
        labels, *optional = (None if arrays[0] is None else np.concatenate(arrays) for arrays in columns)
        return cls(np.asarray(labels), *optional)

    def __len__(self) -> int:
        return len(self.labels)

    def rows(self, chosen: Array) -> "Outputs":
        return self._take(chosen, axis=0)

    def members(self, chosen: Array) -> "Outputs":
        return self._take(chosen, axis=1)

    def without(self, gone: Array) -> "Outputs":
        """Return these outputs, but missing where gone[member], or gone[sample, member], is true."""
        if not gone.any():
            return self
        copy = self.members(np.arange(self.labels.shape[1]))
        gaps = MISSING, MISSING, np.nan, np.nan
        for array, missing in zip((copy.labels, *copy._optional), gaps, strict=True):
            if array is not None:
                array[np.broadcast_to(gone, self.labels.shape)] = missing
        return copy

    def confident(self, given: Array | None, scores: Array | None) -> "Outputs":
        """Return these outputs with confidences. That of a member which gave scores is its best score."""
        found = replace(self, confidences=given).known_confidences
        if scores is not None:
            found = np.where(np.isnan(found), np.fmax.reduce(scores, axis=2), found)
        return replace(self, confidences=found)

    @property
    def known_confidences(self) -> Array:
        return (
            np.full(self.labels.shape, np.nan, np.float32) if self.confidences is None else self.confidences
        )

    @property
    def known_ranking(self) -> Array:
        return self.labels[:, :, None] if self.ranking is None else self.ranking

    @property
    def known_scores(self) -> Array:
        if self.scores is None:
            raise ValueError("These outputs have no scores.")
        return self.scores

    @cached_property
    def complete(self) -> bool:
        """Whether every score is there."""
        return not np.isnan(self.known_scores.sum())

    @cached_property
    def silent(self) -> Array:
        """Which samples no member answered."""
        return _all_missing(self.labels)

    @property
    def _optional(self) -> tuple[Array | None, ...]:
        return self.ranking, self.scores, self.confidences

    def _take(self, chosen: Array, axis: int) -> "Outputs":
        optional = (None if array is None else array.take(chosen, axis) for array in self._optional)
        return Outputs(self.labels.take(chosen, axis), *optional)


Block = Outputs | Sequence[Array | None]  # What a fuser decides on: outputs, or each view's features.


@kernel
def _all_missing(labels: Array) -> Array:
    silent = np.ones(len(labels), np.bool_)
    for sample in range(len(labels)):
        for member in range(labels.shape[1]):  # A view of the row would cost more than the search.
            if labels[sample, member] != MISSING:
                silent[sample] = False
                break
    return silent


@kernel
def _score_bare_labels(labels: Array, scores: Array) -> None:
    for sample in range(labels.shape[0]):
        for member in range(labels.shape[1]):
            label, row = labels[sample, member], scores[sample, member]
            if 0 <= label < len(row) and np.isnan(row[label]):
                for other in range(len(row)):
                    row[other] = other == label


@kernel
def _rank(scores: Array, ranking: Array) -> None:
    """Ties go to the first class, as in a model's own `predict`. Classes tied for last get no place."""
    n_classes, depth = scores.shape[2], ranking.shape[2]
    for sample in range(scores.shape[0]):
        for member in range(scores.shape[1]):
            row, places = scores[sample, member], ranking[sample, member]
            lowest, n_lowest = np.inf, 0
            for score in row:
                n_lowest = 1 if score < lowest else n_lowest + (score == lowest)
                lowest = score if score < lowest else lowest
            previous, ceiling = -1, np.inf
            for place in range(depth):
                best, top = -1, -np.inf
                for label in range(n_classes):
                    score = row[label]
                    if score > top and (score < ceiling or (score == ceiling and label > previous)):
                        best, top = label, score
                if best < 0 or (top == lowest and n_lowest > 1):
                    places[place] = REJECTED if n_lowest else MISSING
                else:
                    places[place], previous, ceiling = best, best, top
