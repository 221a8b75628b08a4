"""One pass over a panel: every comparison's fused score, and every search's outcome."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import cast

import numpy as np

from polyfuse.core.codes import Array
from polyfuse.core.matchers.panel import Panel, ScoreBlock
from polyfuse.core.matchers.search_errors import search
from polyfuse.core.matchers.verification import Owners, Verification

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


class _Rows:
    """An array that grows in place."""

    def __init__(self, room: int, dtype: type) -> None:
        self._room: Array = np.empty(room, dtype)
        self.values = self._room[:0]

    def add(self, source: Array, places: Array) -> None:
        start = len(self.values)
        self.values = self._room[: start + len(places)]
        source.take(places, out=self.values[start:], mode="clip")


def score(panel: Panel, scorers: list[Scorer], *, with_searches: bool = True) -> list[Scored]:
    stride = -(-panel.n_non_mated // MOST_NON_MATED)
    with_searches &= panel.has_gallery
    # Room that is never written takes no memory.
    sizes = panel.n_mated, min(panel.n_non_mated, 2 * MOST_NON_MATED + len(panel.rows) * panel.has_gallery)
    owners = _Rows(sizes[0], np.int16), _Rows(sizes[1], np.int16), _Rows(sizes[1], np.int16)
    traits = {name: panel.data.read(name) for name in ("spoof", "by") if name in panel.data}
    marks = {name: [_Rows(size, trait.dtype.type) for size in sizes] for name, trait in traits.items()}
    probes: list[tuple[Array, ...]] = []
    compared = [[_Rows(size, np.float64) for size in sizes * scorer.verifies] for scorer in scorers]
    searched: list[list[tuple[Array, ...]]] = [[] for _ in scorers]
    for batch in panel.batches():
        places = batch.places(1, mated=True), batch.places(stride) if any(compared) else np.empty(0, int)
        left, right = (
            units.ravel() for units in np.broadcast_arrays(batch.probe_units, batch.reference_units)
        )
        for rows, units, chosen in zip(owners, (left, left, right), (*places, places[1]), strict=True):
            rows.add(units, chosen)
        for name, trait in traits.items():
            spread = np.broadcast_to(trait[batch.samples], batch.mated.shape).ravel()
            for rows, chosen in zip(marks[name], places, strict=True):
                rows.add(spread, chosen)
        if with_searches:
            enrolled = np.asarray(batch.mated.any(1))
            truth = np.where(enrolled, np.searchsorted(panel.starts, batch.mated.argmax(1), "right") - 1, -1)
            probes.append((batch.probe_units[:, 0], enrolled))
        for scorer, comparisons, searches in zip(scorers, compared, searched, strict=True):
            fused = _fuse(scorer, batch)
            for rows, chosen in zip(comparisons, places, strict=False):
                rows.add(fused, chosen)
            if with_searches:
                shared = len(panel.starts) < fused.shape[1]  # A subject counts once, by its best reference.
                searches.append(search(np.fmax.reduceat(fused, panel.starts, 1) if shared else fused, truth))
    mated, left, right = (rows.values for rows in owners)
    marked = {name: (own[0].values, own[1].values) for name, own in marks.items()}
    whose, who = Owners(mated, left, right, panel.subjects.n_units, marked), _join(probes)
    return [
        Scored(
            Verification(whose, *(rows.values for rows in comparisons)) if comparisons else None,
            Searches(*who, *_join(searches)) if searches else None,
        )
        for comparisons, searches in zip(compared, searched, strict=True)
    ]


def compare_all(panel: Panel, fuse: Callable[[Array], Array], members: slice = slice(None)) -> Verification:
    return score(panel, [Scorer(fuse, members)], with_searches=False)[0].compared


def _fuse(scorer: Scorer, batch: ScoreBlock) -> Array:
    fused = np.ascontiguousarray(scorer.fuse(batch.scores))
    if (unanswered := np.isnan(fused)).any():
        return np.where(unanswered & ~batch.absent[:, scorer.members].all(1), -np.inf, fused)
    return fused


def _join(parts: list[tuple[Array, ...]]) -> list[Array]:
    return [np.concatenate(column) for column in zip(*parts, strict=True)]
