"""Members that each see some tiles of an angle map, and answer with the class of the nearest template."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from polyfuse.core.codes import Array, code_dtype
from polyfuse.core.compiled import kernel
from polyfuse.core.members.distances import DISTANCES, FULL_AGREEMENT, AngleMap, Packed
from polyfuse.core.members.family import Family, Training, View
from polyfuse.core.reduction import State, join_states, slices

_NO_TEMPLATE = -(2**15)
_MEMO_BYTES, _MEMO_BLOCKS = 3 * 2**27, 16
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
        return join_states(left, right)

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
        units = np.full(len(rows), -1) if left_out is None else _units(left_out)
        best = np.full((self.n_classes, len(self.positions), len(rows)), _NO_TEMPLATE, np.int16)
        distance = DISTANCES[self.view.distance]
        for some, agreement, columns in _agreements(distance, state["templates"], features, rows):
            _keep_nearest(
                agreement, columns, units, state["truth"][some], state["units"][some], self.positions, best
            )
        ranking = np.ascontiguousarray(_ranking(best, depth).T, code_dtype(self.n_classes))
        if not with_scores:
            return ranking, None
        best = np.ascontiguousarray(best.T)
        scores = best / np.float32(FULL_AGREEMENT * self.positions.shape[1])
        scores[best == _NO_TEMPLATE] = -np.inf
        return ranking, scores


def _units(training: Training) -> Array:
    """Number the rows so that those which are left out together have one number."""
    return (training.rows if training.folds is None else training.folds).astype(np.int64)


@dataclass(eq=False)
class _Memo:
    """One block's agreement with the templates seen so far: every replicate compares the same pairs.

    It is keyed by content, and answers only for templates that it is given, so it cannot leak a row.
    """

    distance: AngleMap
    content: bytes
    packed: Packed
    known: dict[bytes, Array] = field(default_factory=dict)

    @property
    def n_bytes(self) -> int:
        each = self.distance.n_tiles * self.packed.size + self.distance.width
        return len(self.content) + self.packed.words.nbytes + len(self.known) * each

    def keys(self, templates: Array) -> list[bytes]:
        """Return each template's key, having learnt the new ones if there is room."""
        keys = [template.tobytes() for template in templates]
        new = {key: index for index, key in enumerate(keys) if key not in self.known}
        if new and _has_room():
            agreement = self.distance.agreement(templates[list(new.values())], self.packed)
            self.known.update(zip(new, agreement, strict=True))
        return keys


_memos: list[_Memo] = []  # Shared by the threads of a process. A race can only repeat some work.


def _has_room() -> bool:
    return sum(memo.n_bytes for memo in _memos) < _MEMO_BYTES


def _memo_of(distance: AngleMap, features: Array) -> _Memo:
    content = features.tobytes()
    for memo in _memos:
        if memo.distance == distance and memo.content == content:
            return memo
    if not _has_room() or len(_memos) >= _MEMO_BLOCKS:
        _memos.clear()
    _memos.append(memo := _Memo(distance, content, distance.pack(features)))
    return memo


def _agreements(
    distance: AngleMap, templates: Array, features: Array, rows: Array
) -> Iterator[tuple[Array, Array, Array]]:
    """Yield some templates' numbers, their agreement[template, tile, column], and the column of each row."""
    memo, packed = _memo_of(distance, features), None
    span = slice(rows.min(), rows.max() + 1)
    for part in slices(len(templates), _STEP):
        found = [memo.known.get(key) for key in memo.keys(templates[part])]
        numbers, known = np.arange(part.start, part.stop), np.array([one is not None for one in found])
        if known.any():
            yield (
                numbers[known],
                np.stack([one[:, span] for one in found if one is not None]),
                rows - span.start,
            )
        if not known.all():
            packed = packed or distance.pack(features[rows])
            yield numbers[~known], distance.agreement(templates[part][~known], packed), np.arange(len(rows))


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
