"""A split is seeded weights, never a copy: a row trains with its weight, and is held out if that is 0."""

from dataclasses import dataclass

import numpy as np

from polyfuse.core.codes import Array
from polyfuse.core.reduction import slices

_BOOTSTRAP, _FOLDS = range(2)
_ONE = np.uint8(1)


def random_stream(seed: int, *purpose: int) -> np.random.Generator:
    """Return a generator that depends on the seed and the purpose alone, so a retry draws the same."""
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=purpose))


@dataclass(frozen=True)
class Resampling:
    """Bootstrap replicates or folds: of whole groups, and within each class if no group has two."""

    n_splits: int
    folds: bool = False
    stratify: bool = True
    seed: int = 0

    def weights(self, split: int, truth: Array, groups: Array | None = None) -> Array:
        """Return how many times each row trains in this split. Groups are codes 0..G-1.

        >>> truth = np.array([0, 0, 1, 1])
        >>> sum(Resampling(2, folds=True).weights(split, truth) for split in range(2)).tolist()
        [1, 1, 1, 1]
        """
        if groups is not None:
            classes = np.zeros(groups.max() + 1, truth.dtype)
            classes[groups] = truth
            return self._unit_weights(split, classes * (self.stratify and (classes[groups] == truth).all()))[
                groups
            ]
        return self._unit_weights(split, truth if self.stratify else np.zeros(len(truth), np.int8))

    def _unit_weights(self, split: int, strata: Array) -> Array:
        if self.folds:
            order = random_stream(self.seed, _FOLDS).permutation(len(strata))
            order = order[np.argsort(strata[order], kind="stable")]
            weights = np.ones(len(strata), np.uint8)
            weights[order[split :: self.n_splits]] = 0
            return weights
        # Each unit draws one unit of its own stratum. Draws follow row order, not the classes' names.
        sizes = np.bincount(strata)
        firsts, order = np.cumsum(sizes) - sizes, np.argsort(strata, kind="stable")
        rng, weights = random_stream(self.seed, _BOOTSTRAP, split), np.zeros(len(strata), np.uint8)
        for units in slices(len(strata), 2**18):
            own = strata[units]
            np.add.at(weights, order[firsts[own] + (rng.random(len(own)) * sizes[own]).astype(np.intp)], _ONE)
        return weights
