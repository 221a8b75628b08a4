"""The members of all views together."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from polyfuse.core.codes import MISSING, Array, code_dtype
from polyfuse.core.errors import InputError
from polyfuse.core.member_outputs import Outputs
from polyfuse.core.members.family import Family, Training, View
from polyfuse.core.members.prototypes import Prototypes
from polyfuse.core.reduction import State
from polyfuse.core.splits import random_stream


def family_of(view: View) -> type[Family]:
    if view.distance == "euclidean":
        return Prototypes
    from polyfuse.core.members.templates import TemplateMatchers

    return TemplateMatchers


@dataclass(frozen=True)
class Ensemble:
    """Features and states are lists with one entry per family."""

    families: tuple[Family, ...]

    @classmethod
    def draw(
        cls, views: Sequence[View], n_classes: int, n_members: int, subspace: int | None, seed: int
    ) -> "Ensemble":
        """Share the members equally among the views."""
        if n_members < len(views):
            raise InputError(f"There are {len(views)} views, so `members` must be at least {len(views)}.")
        if subspace and subspace > (widest := max(view.width for view in views)):
            raise InputError(f"`subspace` is {subspace}, but no view has more than {widest} features.")
        shares = [len(part) for part in np.array_split(np.arange(n_members), len(views))]
        return cls(
            tuple(
                family_of(view).draw(view, n_classes, share, subspace, random_stream(seed, 3, number))
                for number, (view, share) in enumerate(zip(views, shares, strict=True))
            )
        )

    def __bool__(self) -> bool:
        return bool(self.families)

    @property
    def owners(self) -> Array:
        """Each member's family."""
        return np.repeat(np.arange(len(self.families)), [len(family.positions) for family in self.families])

    @property
    def names(self) -> list[str]:
        prefixes = [f"{family.view.name}:" if len(self.families) > 1 else "" for family in self.families]
        return [f"{prefixes[owner]}m{number:03d}" for number, owner in enumerate(self.owners, 1)]

    def keep(self, members: Array) -> "Ensemble":
        """Return an ensemble of these members, in their old order. A family may end up empty."""
        kept = np.isin(np.arange(len(self.owners)), members)
        return Ensemble(
            tuple(
                replace(family, positions=family.positions[kept[self.owners == number]])
                for number, family in enumerate(self.families)
            )
        )

    def count(self, features: Sequence[Array], training: Training) -> list[State]:
        return [family.count(block, training) for family, block in zip(self.families, features, strict=True)]

    def merge(self, left: list[State], right: list[State]) -> list[State]:
        return [family.merge(*pair) for family, *pair in zip(self.families, left, right, strict=True)]

    def finish(self, states: list[State]) -> list[State]:
        return [family.finish(state) for family, state in zip(self.families, states, strict=True)]

    def answer(
        self,
        states: Sequence[State],
        features: Sequence[Array | None],
        rows: Array,
        depth: int = 1,
        with_scores: bool = False,
        left_out: Training | None = None,
    ) -> Outputs:
        """Return what the members say of these rows. The members of an absent view are missing."""
        rankings, scores = [], []
        for family, state, block in zip(self.families, states, features, strict=True):
            shape = len(rows), len(family.positions)
            if block is None or 0 in shape:
                ranking = np.full((*shape, depth), MISSING, code_dtype(family.n_classes))
                score = np.full((*shape, family.n_classes), np.nan, np.float32) if with_scores else None
            else:
                ranking, score = family.answer(state, block, rows, depth, with_scores, left_out)
            rankings.append(ranking)
            scores += [] if score is None else [score]
        ranking = _side_by_side(rankings)
        return Outputs(
            np.ascontiguousarray(ranking[:, :, 0]), ranking, _side_by_side(scores) if scores else None
        )


def _side_by_side(arrays: list[Array]) -> Array:
    return arrays[0] if len(arrays) == 1 else np.concatenate(arrays, axis=1)
