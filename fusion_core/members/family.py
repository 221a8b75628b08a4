"""What all members of one view have in common. The view's distance decides which family they come from."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from polyfuse.core.codes import Array
from polyfuse.core.reduction import State


@dataclass(frozen=True)
class View:
    """One set of features of every sample."""

    name: str
    width: int
    distance: str = "euclidean"


@dataclass(frozen=True)
class Training:
    """What is known of a block of training rows, beside their features or outputs."""

    truth: Array
    weights: Array
    rows: Array  # Each row's number in the whole data.
    folds: Array | None = None  # With groups: a small number that all rows of a group share.

    @classmethod
    def stack(cls, parts: Sequence["Training"]) -> "Training":
        truth, weights, rows = (
            np.concatenate([getattr(p, name) for p in parts]) for name in ("truth", "weights", "rows")
        )
        folds = [part.folds for part in parts if part.folds is not None]
        return cls(truth, weights, rows, np.concatenate(folds) if folds else None)

    def take(self, chosen: Array | slice) -> "Training":
        folds = None if self.folds is None else self.folds[chosen]
        return Training(self.truth[chosen], self.weights[chosen], self.rows[chosen], folds)


GROUP_FOLDS = 16  # Up to this many groups, each is left out alone; beyond it, with a share of the others.


@dataclass(frozen=True)
class Family(ABC):
    """Members that each see a part of one view. Fitting them is a reduction over row blocks."""

    view: View
    n_classes: int
    positions: Array  # [member, ...]: the part of the view that each member sees.

    @classmethod
    @abstractmethod
    def draw(
        cls, view: View, n_classes: int, n_members: int, subspace: int | None, rng: np.random.Generator
    ) -> Self:
        """Choose what each member sees, without looking at any data."""

    @abstractmethod
    def count(self, features: Array, training: Training) -> State:
        """Summarise features[row, feature]. Rows of weight 0 must leave no trace."""

    @abstractmethod
    def merge(self, left: State, right: State) -> State: ...

    @abstractmethod
    def finish(self, state: State) -> State: ...

    @abstractmethod
    def state_bytes(self, n_rows: int) -> int:
        """Return about how large the state is after training on so many rows."""

    @abstractmethod
    def answer(
        self,
        state: State,
        features: Array,
        rows: Array,
        depth: int,
        with_scores: bool,
        left_out: Training | None,
    ) -> tuple[Array, Array | None]:
        """Return ranking[row, member, depth] of features[rows], and scores[row, member, class] if asked.

        A ranking holds class codes, best first. Scores are float32, higher is better, and -inf for
        a class without training rows. With `left_out`, which describes features[rows], each row is
        answered as if it, its copies and its fold had not trained.
        """
