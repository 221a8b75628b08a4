"""What every family of identification rules offers."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from polyfuse.core.codes import Array
from polyfuse.core.identification.candidates import Candidates
from polyfuse.core.identification.enrolment import Templates
from polyfuse.core.members.family import View
from polyfuse.core.reduction import State


@dataclass(frozen=True)
class GalleryOptions:
    windows: int = 12
    threshold: float = 0.5  # The paper's gamma.
    loss: float = 0.01  # The chance of dropping the true user that a calibrated survivor list aims at.
    chosen_windows: int | None = None  # By eq. 6. The paper's rules take it in place of `windows`.
    fpir: float | None = None  # The share of strangers that may be named.
    metric: str | None = None  # The default rule's plain distance, in place of what it would choose.


@dataclass(frozen=True)
class Matcher(ABC):
    """Fitted on a sample of the gallery. It then enrols and searches the gallery block by block.

    A probe may lack a view, which is then all NaN.
    """

    views: list[View]

    @classmethod
    @abstractmethod
    def fit(cls, views: list[View], sample: Templates, options: GalleryOptions, n_users: int) -> Self: ...

    def refit(self, sample: Templates) -> Self:
        """Keep every choice, and estimate again what depends on who is enrolled."""
        return self

    def obstacle(self, rule: str) -> str | None:
        """Say why this gallery cannot be searched by a rule, if it cannot."""
        return None

    def describe(self, rules: Sequence[str]) -> dict[str, Any]:
        """Return what was chosen on the gallery for these rules, as entries of a summary."""
        return {}

    @abstractmethod
    def enrol(self, templates: Templates) -> State:
        """Return a block, ready to be searched."""

    def restores(self, templates: Templates) -> bool:
        """Tell whether `restore` would give these templates back. If not, the gallery keeps a copy."""
        return len(templates.views[0]) == templates.n_users

    @abstractmethod
    def restore(self, block: State) -> Templates:
        """Return a block's templates, or else what is nearest to them: each user's mean."""

    @abstractmethod
    def gathered(self, parts: Sequence[tuple[State, Array]]) -> State:
        """Return one block of these blocks' chosen users, whose scores stay exactly what they were."""

    @abstractmethod
    def scores(self, block: State, probes: list[Array], users: Array, rule: str) -> Array:
        """Return each probe's score against users[probe, slot], by a rule that is not windowed."""

    def survey(self, block: State, probes: list[Array]) -> Array:
        """Return what windowed rules must know of all blocks. Surveys merge by np.maximum."""
        return np.empty(0)

    @abstractmethod
    def search(
        self, block: State, probes: list[Array], rules: Sequence[str], depth: int, survey: Array | None = None
    ) -> dict[str, Candidates]:
        """Return each rule's best users of a block. Without a survey, the block is the whole gallery."""


def is_coded(view: View) -> bool:
    """A coded view brings its own distance, and its templates cannot be averaged."""
    return view.distance != "euclidean"


def has_view(values: Array) -> Array:
    return ~np.isnan(values[:, 0])


def present_in(probes: list[Array]) -> Array:
    """Return [probe, view]: whether the probe has the view."""
    return np.stack([has_view(view) for view in probes], 1)


def filled(values: Array) -> Array:
    """Return probes with zeros where they lack the view."""
    return values if has_view(values).all() else np.nan_to_num(values)
