"""Finds rows that are copies or near copies of each other, so that they can be held out together.

At a given radius, a row's *twins* lie within it. A *near miss* is no twin, but lies within twice the
radius once a quarter of the columns is ignored. Chance makes more near misses than twins, whatever the
data's dimension, rounding or clumping. Copying makes twins alone.
"""

import math
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from polyfuse.core.blockwise import over_blocks
from polyfuse.core.checks.sketches import PART_WIDTH, PARTS, Sketcher
from polyfuse.core.codes import Array
from polyfuse.core.compiled import reordering_kernel
from polyfuse.core.interfaces.dataset import Dataset
from polyfuse.core.interfaces.runner import Runner
from polyfuse.core.reduction import State, join_states

_SLAB_ROWS = 2**20  # More rows than this are searched one slab of space at a time.
_LEVELS, _UNIT_LEVEL = 62, 48  # Level n stands for the squared radius 2 ** (n - _UNIT_LEVEL).
_ROUNDING_LEVELS = 15  # Those below differ by no more than the rounding of floats.
_MISS_LEVELS = 2
_WINDOW, _FAN_OUT, _RUN_ROWS = 12, 4, 2**14
_LINKING_ORDERS = 4 * PARTS
_FEWEST_CLUSTERS = 24
_LEAST_SHARE = 0.01
_WIDEST_STEP = 0.03
_ATOM_RANK, _ATOM_FACTOR = 20, 10


def find_copies(data: Dataset, runner: Runner, blocks: Sequence[slice]) -> Array | None:
    """Return each row's cluster 0..G-1, which copies share; or None if chance explains what is alike.

    `data` has `truth`, and features or `scores`. Labels alone have no copies.
    """
    if (sketcher := runner.run(Sketcher.of, data)) is None:
        return None
    edges = runner.run(sketcher.slab_edges, -(-data.n_rows // _SLAB_ROWS))
    firsts = np.arange(data.n_rows, dtype=np.min_scalar_type(-data.n_rows))
    for slab in range(len(edges) + 1):
        sketches = over_blocks(runner, sketcher.sketch, join_states, blocks, edges, slab)
        rows, originals = runner.run(
            _copies_among, sketches, _LEVELS if sketcher.smooth else _ROUNDING_LEVELS
        )
        firsts[rows] = originals
    clusters = _numbered(firsts)
    return clusters if clusters.max() + 1 < len(clusters) else None


def join_groups(first: Array | None, second: Array | None) -> Array | None:
    """Return the finest grouping 0..G-1 that keeps together the rows of each group of either.

    >>> join_groups(np.array([0, 0, 1, 2, 3]), np.array([0, 1, 1, 2, 3])).tolist()
    [0, 0, 0, 1, 2]
    """
    if first is None or second is None:
        return second if first is None else first
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    offset = int(first.max()) + 1
    size = offset + int(second.max()) + 1
    links = coo_array((np.ones(len(first), bool), (first, second.astype(np.int64) + offset)), (size, size))
    return _numbered(connected_components(links, directed=False)[1][first])


def _numbered(keys: Array) -> Array:
    """Number small whole keys without gaps."""
    used = np.zeros(int(keys.max()) + 1, bool)
    used[keys] = True
    return np.asarray((np.cumsum(used, dtype=np.int32) - 1)[keys])


class _Surroundings(NamedTuple):
    """What is known of each distinct row's neighbours. A mask has a bit for each level."""

    twins: Array  # Mask: it has a twin.
    misses: Array  # Mask: it has a near miss.
    others: Array  # Mask: it has a neighbour that is no twin.
    parents: Array  # At the level being linked: a forest whose trees are the clusters,
    gaps: Array  # the squared distance to the nearest row that is no twin,
    odd: Array  # and whether that row has another class.

    @property
    def lonely(self) -> Array:
        """Mask: it has twins, and everything else is far."""
        return np.asarray(self.twins & self.others & ~self.misses)


def _copies_among(sketches: State, n_levels: int) -> tuple[Array, Array]:
    """Return the rows that have copies, and for each the first row of its cluster."""
    rows, truth = sketches["rows"], np.maximum(sketches["truth"].astype(np.intp) + 1, 0)  # 0 is unlabelled.
    _, firsts, exact, repeats = np.unique(
        sketches["hashes"], return_index=True, return_inverse=True, return_counts=True
    )
    if len(firsts) >= _FEWEST_CLUSTERS:
        classes = truth[firsts]
        survey = partial(_survey, sketches["points"], firsts, classes, repeats)
        seen = survey(PARTS, 0)
        for level, copied in _telling_levels(seen, classes, repeats, n_levels):
            linked = survey(_LINKING_ORDERS, level) if level else seen
            clusters, near = _roots(linked.parents)[exact], level > _ROUNDING_LEVELS
            twinned = copied[classes[clusters]] & (np.bincount(clusters)[clusters] > 1)
            kept = twinned & _are_copies(clusters, classes, 4 if near else 2)
            clear = kept & _bit(seen.lonely | seen.lonely << 1, level)[exact]  # Or at the level below.
            # A radius at which most twins are crowded is the data's own grain.
            stand_out = np.count_nonzero(clear) > near * np.count_nonzero(twinned) / 3
            if stand_out and _share_classes(clusters[clear], truth[clear], linked.odd):
                originals = np.full(len(firsts), rows.max())
                np.minimum.at(originals, clusters, rows)
                return rows[kept], originals[clusters[kept]]
    return rows[:0], rows[:0]


def _survey(
    points: Array, distinct: Array, classes: Array, repeats: Array, n_orders: int, level: int
) -> _Surroundings:
    """Compare each distinct row with its neighbours in several orders, each of which ignores one part.

    The points are most of a task's memory, so only a run of them is copied at a time.
    """
    n_rows, rng = len(distinct), np.random.default_rng(0)
    twins, (misses, others) = np.where(repeats > 1, -1, 0), np.zeros((2, n_rows), np.int64)
    parents, gaps, odd = np.arange(n_rows), np.full(n_rows, np.inf), np.zeros(n_rows, bool)
    by_row = twins, misses, others, gaps, odd
    depth = max(math.ceil(math.log(n_rows / _WINDOW, _FAN_OUT)), 1)
    for number in range(n_orders):
        axes = rng.normal(size=(depth, PARTS, PART_WIDTH)).astype(np.float32)
        axes[:, number % PARTS] = 0
        order = _near_together((axes.reshape(depth, -1) @ points.T).take(distinct, 1))
        moved = [array[order] for array in by_row]  # Neighbours then lie together in memory.
        for start in range(0, n_rows, _RUN_ROWS):
            run = slice(start, start + _RUN_ROWS + _WINDOW)  # Comparing a pair twice does no harm.
            rows, known = order[run], (array[run] for array in moved)
            _compare(points[distinct[rows]], classes[rows], rows, number % PARTS, level, parents, *known)
        for array, values in zip(by_row, moved, strict=True):
            array[order] = values
    return _Surroundings(twins, misses, others, parents, gaps, odd)


def _near_together(places: Array) -> Array:
    """Order the rows by their first place, each quarter of them by the second place, and so on."""
    order = positions = np.arange(places.shape[1])
    for depth, along in enumerate(places):
        # One sort of whole numbers is several times faster than a sort by two keys.
        cells = positions * _FAN_OUT**depth // len(order)
        steps = ((along / (1 + np.abs(along)) + 1) * (2**21 - 1)).astype(np.int64)
        order = np.sort(cells << 45 | steps[order] << 23 | order) & (2**23 - 1)
    return order


@reordering_kernel
def _compare(
    points: Array,
    classes: Array,
    rows: Array,
    ignored: int,
    level: int,
    parents: Array,
    twins: Array,
    misses: Array,
    others: Array,
    gaps: Array,
    odd: Array,
) -> None:
    """Note in `_Surroundings`' arrays how each point stands to the next few."""
    counted = np.ones(PARTS * PART_WIDTH, np.float32)
    counted[ignored * PART_WIDTH : (ignored + 1) * PART_WIDTH] = 0
    squares = np.empty(2, np.float32)
    bits = squares.view(np.int32)  # A float's exponent is its level.
    for first in range(len(points)):
        for second in range(first + 1, min(first + _WINDOW + 1, len(points))):
            whole = part = np.float32(0)
            for place in range(PARTS * PART_WIDTH):
                square = (points[first, place] - points[second, place]) ** 2
                whole, part = whole + square, part + square * counted[place]
            squares[0], squares[1] = whole, part
            twin_from = min(max((bits[0] >> 23) - 126 + _UNIT_LEVEL, 1), _LEVELS)
            miss_from = min(max((bits[1] >> 23) - 126 + _UNIT_LEVEL - _MISS_LEVELS, 0), twin_from)
            for row in (first, second):
                twins[row] |= -1 << twin_from
                others[row] |= ~(-1 << twin_from)
                misses[row] |= (-1 << miss_from) & ~(-1 << twin_from)
                if twin_from > level and whole < gaps[row]:
                    gaps[row], odd[row] = whole, classes[first] != classes[second]
            if twin_from <= level:
                a, b = rows[first], rows[second]
                while parents[a] != parents[b]:  # Rem's union.
                    if parents[a] < parents[b]:
                        a, b = b, a
                    above, parents[a] = parents[a], parents[b]
                    a = above


def _bit(masks: Array, level: int) -> Array:
    return np.asarray(masks >> level & 1, bool)


def _telling_levels(
    seen: _Surroundings, classes: Array, repeats: Array, n_levels: int
) -> list[tuple[int, Array]]:
    """Return each scale at which twins far outnumber near misses, and the classes in which they do."""
    # Where values were rounded, a row one step from another has missed it narrowly at any radius.
    a_step_away = (seen.gaps < 1.5 * seen.gaps.min()) & (seen.gaps < _WIDEST_STEP**2)
    by_chance = np.where(a_step_away, -1, seen.misses) & ~seen.twins
    sizes, lonely = np.bincount(classes), seen.lonely
    sizes, weights = np.append(sizes, len(classes)), np.minimum(repeats, 4)
    found, copied = np.zeros(_LEVELS), np.zeros((_LEVELS, len(sizes) - 1), bool)
    some = np.flatnonzero(lonely)
    for level in range(n_levels):
        own = some[_bit(lonely[some], level)]
        twins = np.bincount(classes[own], weights[own], len(sizes))
        twins[-1] = twins.sum()
        if (telling := (twins >= 16) & (twins >= _LEAST_SHARE * sizes)).any():
            misses = np.bincount(classes, _bit(by_chance, level), len(sizes))
            misses[-1] = misses.sum()
            telling &= twins >= 2 * misses + 6 * np.sqrt(misses) + 16
            copied[level] = telling[:-1] | telling[-1]
            found[level] = twins[:-1][copied[level]].sum()
    levels = np.flatnonzero(found)
    runs = np.split(levels, np.flatnonzero(np.diff(levels) > 1) + 1) if len(levels) else []
    # The least radius that takes in nearly all twins, since a larger one adds pairs that chance made.
    best = [int(run[np.argmax(found[run] >= 0.98 * found[run].max())]) for run in runs]
    return [(level + bool(level and found[min(level + 1, _LEVELS - 1)]), copied[level]) for level in best]


def _roots(parents: Array) -> Array:
    while (parents != (above := parents[parents])).any():
        parents = above
    return parents


def _are_copies(clusters: Array, classes: Array, fewest_in_class: int) -> Array:
    """Tell the rows of clusters that copying explains: not a whole class, nor a value that is common."""
    sizes = np.bincount(clusters, minlength=len(classes))
    used = np.flatnonzero(sizes)
    in_class = np.bincount(classes[used], minlength=classes.max() + 1)
    ranked = used[np.lexsort((-sizes[used], classes[used]))]
    places = np.cumsum(in_class) - in_class + np.minimum(in_class // 2, _ATOM_RANK)
    usual = sizes[ranked.take(places, mode="clip")]
    fits = (sizes > 1) & (sizes <= _ATOM_FACTOR * usual[classes]) & (in_class[classes] >= fewest_in_class)
    return np.asarray(fits[clusters] & (np.count_nonzero(fits) >= 4 and len(used) >= _FEWEST_CLUSTERS))


def _share_classes(clusters: Array, truth: Array, odd: Array) -> bool:
    """Copies share their class. Rows that are alike by chance differ in it as often as neighbours do."""
    clusters, truth = clusters[truth > 0], truth[truth > 0]
    found, firsts, numbers = np.unique(clusters, return_index=True, return_inverse=True)
    n_mixed = len(np.unique(numbers[truth != truth[firsts][numbers]]))
    return bool(4 * n_mixed <= np.count_nonzero(odd[found]))
