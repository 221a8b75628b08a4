"""Members that each see some tiles of an angle map, and answer with the class of the nearest template."""

import threading
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from polyfuse.core.codes import Array
from polyfuse.core.compiled import kernel
from polyfuse.core.members.distances import DISTANCES, FULL_AGREEMENT, AngleMap, Packed
from polyfuse.core.members.family import Family, Training, View
from polyfuse.core.reduction import State, slices

_NO_TEMPLATE = -(2**15)
_MEMO_BYTES = 2**27
_STEP = 256  # Templates compared at once.


@dataclass(frozen=True)
class TemplateMatchers(Family):
    """A pair is aligned on the whole map; a member then sums the agreement of its own tiles.

    Shifted codes cannot be averaged into a prototype, so the state is the templates themselves.
    """

    @classmethod
    def draw(
        cls, view: View, n_classes: int, n_members: int, subspace: int | None, rng: np.random.Generator
    ) -> Self:
        n_tiles = DISTANCES[view.distance].n_tiles
        size = min(subspace or n_tiles // 4, n_tiles)
        tiles = rng.permuted(np.tile(np.arange(n_tiles), (n_members, 1)), axis=1)
        return cls(view, n_classes, np.sort(tiles[:, :size], axis=1))

    def count(self, features: Array, training: Training) -> State:
        trains = training.weights > 0
        kept = training.take(trains)
        return {
            "templates": features[trains].astype(np.uint8),
            "truth": kept.truth.astype(np.int64),
            "units": _units(kept),
        }

    def merge(self, left: State, right: State) -> State:
        return {name: np.concatenate([left[name], right[name]]) for name in left}

    def finish(self, state: State) -> State:
        return state

    def state_bytes(self, n_rows: int) -> int:
        return n_rows * (self.view.width + 16)

    def answer(
        self,
        state: State,
        features: Array,
        rows: Array,
        depth: int,
        with_scores: bool,
        left_out: Training | None,
    ) -> tuple[Array, Array | None]:
        memo = _memo_of(DISTANCES[self.view.distance], features)
        units = np.full(len(rows), -1) if left_out is None else _units(left_out)
        best = np.full((self.n_classes, len(self.positions), len(rows)), _NO_TEMPLATE, np.int16)
        for part in slices(len(state["truth"]), _STEP):
            agreement = memo.agreement(state["templates"][part])
            _keep_nearest(
                agreement, rows, units, state["truth"][part], state["units"][part], self.positions, best
            )
        ranking = np.ascontiguousarray(_ranking(best, depth).T)
        if not with_scores:
            return ranking, None
        best = np.ascontiguousarray(best.T)
        scores = best / np.float32(FULL_AGREEMENT * self.positions.shape[1])
        scores[best == _NO_TEMPLATE] = -np.inf
        return ranking, scores


def _units(training: Training) -> Array:
    """Number the rows so that those which are left out together have one number."""
    return (training.rows if training.folds is None else training.folds).astype(np.int64)


@dataclass
class _Memo:
    """One block's agreement with the templates seen so far: every replicate compares the same pairs.

    It is keyed by content, and answers only for templates that it is given, so it cannot leak a row.
    """

    distance: AngleMap
    features: Array
    packed: Packed
    known: dict[bytes, Array] = field(default_factory=dict)

    def agreement(self, templates: Array) -> Array:
        """Return agreement[template, tile, row]."""
        keys = [template.tobytes() for template in templates]
        new = [index for index, key in enumerate(keys) if key not in self.known]
        found = {
            keys[index]: row
            for index, row in zip(new, self.distance.agreement(templates[new], self.packed), strict=True)
        }
        if len(self.known) * (self.distance.n_tiles * len(self.features) + self.distance.width) < _MEMO_BYTES:
            self.known.update(found)
        return np.stack([found[key] if key in found else self.known[key] for key in keys])


_recent = threading.local()


def _memo_of(distance: AngleMap, features: Array) -> _Memo:
    memo: _Memo | None = getattr(_recent, "memo", None)
    if memo is None or memo.distance != distance or not np.array_equal(memo.features, features):
        memo = _recent.memo = _Memo(distance, features.copy(), distance.pack(features))
    return memo


@kernel
def _keep_nearest(
    agreement: Array, rows: Array, row_units: Array, truth: Array, units: Array, positions: Array, best: Array
) -> None:
    """Raise best[class, member, row] to each template's summed agreement, unless the row leaves it out."""
    n_rows = len(rows)
    chosen = np.empty((agreement.shape[1], n_rows), np.int8)
    total, ceiling = np.empty(n_rows, np.int16), np.empty(n_rows, np.int16)
    for template in range(len(truth)):
        for tile in range(len(chosen)):
            for row in range(n_rows):
                chosen[tile, row] = agreement[template, tile, np.uint64(rows[row])]
        for row in range(n_rows):
            ceiling[row] = _NO_TEMPLATE if row_units[row] == units[template] else 2**15 - 1
        for member in range(len(positions)):
            total.fill(0)
            for tile in positions[member]:
                part = chosen[tile]
                for row in range(n_rows):
                    total[row] += part[row]
            nearest = best[truth[template], member]
            for row in range(n_rows):
                nearest[row] = max(nearest[row], min(total[row], ceiling[row]))


@kernel
def _ranking(best: Array, depth: int) -> Array:
    """Return ranking[place, member, row] of best[class, member, row]. Of equal classes, the first wins."""
    n_classes, n_members, n_rows = best.shape
    ranking = np.empty((depth, n_members, n_rows), np.int32)
    key = np.empty(n_rows, np.int64)  # The score, then the class: one comparison orders both.
    for member in range(n_members):
        top = np.full((depth, n_rows), -(2**62), np.int64)
        for label in range(n_classes):
            for row in range(n_rows):
                key[row] = (np.int64(best[label, member, row]) << 32) - label
            for place in range(depth):
                for row in range(n_rows):
                    held = top[place, row]
                    top[place, row], key[row] = max(held, key[row]), min(held, key[row])
        for place in range(depth):
            for row in range(n_rows):
                ranking[place, member, row] = -top[place, row] & 0xFFFFFFFF
    return ranking
