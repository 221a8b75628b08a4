"""One pass over a panel: every comparison's fused score, and every search's outcome."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import cast

import numpy as np

from polyfuse.core.codes import Array
from polyfuse.core.matchers.ranks import search
from polyfuse.core.matchers.verification import Owners, Verification
from polyfuse.flows.matchers.panel import Batch, Panel

MOST_NON_MATED = 2**24  # Beyond this many, verification uses an even sample. Ranks always use every score.


@dataclass(frozen=True)
class Scorer:
    """Gives a batch one score a comparison. Where it has none, that is a non-match, unless all of `members`
    are absent: then it is a failure to acquire. So all rules have the same failures, and can be compared."""

    fuse: Callable[[Array], Array]
    members: slice
    verifies: bool = True


@dataclass(frozen=True)
class Searches:
    units: Array
    enrolled: Array
    ranks: Array
    mate_scores: Array
    rival_scores: Array


@dataclass(frozen=True)
class Scored:
    verification: Verification | None
    searches: Searches | None

    @property
    def compared(self) -> Verification:
        """The comparisons of a scorer that verifies."""
        return cast(Verification, self.verification)


def score(panel: Panel, scorers: list[Scorer], *, with_searches: bool = True) -> list[Scored]:
    stride = -(-panel.n_non_mated // MOST_NON_MATED)
    with_searches &= panel.has_gallery
    owners: list[tuple[Array, ...]] = []
    probes: list[tuple[Array, ...]] = []
    compared: list[list[tuple[Array, ...]]] = [[] for _ in scorers]
    searched: list[list[tuple[Array, ...]]] = [[] for _ in scorers]
    for batch in panel.batches():
        mated, non_mated = batch.places(1, mated=True), batch.places(stride)
        left, right = (
            units.ravel() for units in np.broadcast_arrays(batch.probe_units, batch.reference_units)
        )
        owners.append((left[mated], left[non_mated], right[non_mated]))
        if with_searches:
            enrolled = batch.mated.any(1)
            truth = np.where(enrolled, np.searchsorted(panel.starts, batch.mated.argmax(1), "right") - 1, -1)
            probes.append((batch.probe_units[:, 0], enrolled))
        for scorer, comparisons, searches in zip(scorers, compared, searched, strict=True):
            fused = _fuse(scorer, batch)
            if scorer.verifies:
                comparisons.append((fused.ravel()[mated], fused.ravel()[non_mated]))
            if with_searches:
                shared = len(panel.starts) < fused.shape[1]  # A subject counts once, by its best reference.
                searches.append(search(np.fmax.reduceat(fused, panel.starts, 1) if shared else fused, truth))
    mated, left, right = _join(owners)
    whose, who = Owners(mated, left, right, panel.subjects.n_units), _join(probes)
    return [
        Scored(
            Verification(*_join(comparisons), owners=whose) if comparisons else None,
            Searches(*who, *_join(searches)) if searches else None,
        )
        for comparisons, searches in zip(compared, searched, strict=True)
    ]


def _fuse(scorer: Scorer, batch: Batch) -> Array:
    fused = np.ascontiguousarray(scorer.fuse(batch.scores))
    if (unanswered := np.isnan(fused)).any():
        return np.where(unanswered & ~batch.absent[:, scorer.members].all(1), -np.inf, fused)
    return fused


def _join(parts: list[tuple[Array, ...]]) -> list[Array]:
    joined = [np.concatenate(column) for column in zip(*parts, strict=True)]
    parts.clear()
    return joined
