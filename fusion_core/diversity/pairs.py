"""Counts every pair of members in a table of labels, as tasks.

A first pass sorts each row block by class. After it a task reads only its own classes and members, so the
data is read a fixed number of times however many classes it has.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from polyfuse.core.codes import Array, code_dtype
from polyfuse.core.diversity.entropy import N_SUMS, fixed_point_scale, logarithms
from polyfuse.core.diversity.pair_tables import N_OUTCOMES, count_outcomes, count_pairs
from polyfuse.core.diversity.plan import Piece, TilePlanner
from polyfuse.core.diversity.survey import survey
from polyfuse.core.diversity.tiles import (
    SIDE,
    Tile,
    bits_are_faster,
    class_sums,
    code_range,
    table_sums,
)
from polyfuse.core.errors import InputError
from polyfuse.core.interfaces.dataset import Dataset
from polyfuse.core.interfaces.runner import Pending, Runner
from polyfuse.core.interfaces.workspace import Scratch
from polyfuse.core.reduction import State, add_states, fold, power_of_two_within, slices

_BLOCK_BYTES = 2**26
_CHUNK_BYTES = 2**19  # Small, since a task reads a short stretch of every block.
_SORTED = "sorted"


@dataclass(frozen=True)
class _Stretch:
    """Consecutive classes of one sorted block."""

    rows: slice
    classes: range
    sizes: Array

    def truth(self) -> Array:
        return np.repeat(np.array(self.classes, code_dtype(self.classes.stop)), self.sizes)


@dataclass(frozen=True)
class _Source:
    data: Dataset
    scratch: Scratch | None  # None if the data is one block: each task then sorts it, and nothing is written.

    def survey(self, rows: slice) -> State:
        labels, truth = self.data.read("labels", rows), self.data.read("truth", rows)
        if self.scratch:
            self.scratch.arrays.write(_SORTED, rows, labels.take(np.argsort(truth, kind="stable"), axis=0))
        return survey(np.ascontiguousarray(labels), truth, self.data.shape("class")[0])

    def read(self, stretches: Sequence[_Stretch], tile: Tile, codes: range) -> Array:
        if self.scratch:
            arrays = self.scratch.arrays
            parts = [
                np.hstack([arrays.read(_SORTED, (each.rows, span)) for span in tile.spans])
                for each in stretches
            ]
        else:
            order, labels = np.argsort(self.data.read("truth"), kind="stable"), self.data.read("labels")
            parts = [tile.take(labels.take(order[each.rows], axis=0)) for each in stretches]
        return np.concatenate(parts, dtype=code_dtype(codes.stop), casting="unsafe")

    def once(self, name: str, count: Callable[..., State], *arguments: Any) -> State:
        """Return what an interrupted run saved under this name, or count and save it."""
        state: State | None = self.scratch.load(name) if self.scratch else None
        if state is None:
            state = count(*arguments)
            if self.scratch:
                self.scratch.save(name, state)
        return state


def count_all_pairs(data: Dataset, scratch: Scratch, runner: Runner) -> tuple[State, State]:
    """Return the `sums` and `outcomes` of all pairs, in upper triangles, and the row blocks' surveys."""
    n_rows, n_members = data.shape("labels")
    dtype = data.dtype("labels")
    step = power_of_two_within(min(runner.task_bytes / 6, _BLOCK_BYTES) / (n_members * dtype.itemsize + 16))
    blocks, folder = slices(n_rows, step), scratch / f"pairs-{step}"
    source, saved = _Source(data, folder if len(blocks) > 1 else None), set(folder.names())
    if source.scratch and not any(name.endswith(".npz") for name in saved):
        side = min(n_members, SIDE)
        chunks = min(step, power_of_two_within(_CHUNK_BYTES / side / dtype.itemsize)), side
        folder.arrays.create(_SORTED, (n_rows, n_members), dtype, ("sample", "member"), chunks)
    found = runner.gather(
        [runner.submit(source.once, f"survey-{rows.start}.npz", source.survey, rows) for rows in blocks]
    )
    surveys = {name: np.stack([state[name] for state in found]) for name in found[0]}
    sizes = surveys["class_sizes"]
    if not sizes.any():
        raise InputError("No sample has a true label, and diversity is measured within each class.")
    codes = code_range(int(surveys["lowest"].min()), int(surveys["highest"].max()), sizes.shape[1])
    planner = TilePlanner(sizes.sum(axis=0), n_members, codes, runner.threads, runner.task_bytes)
    # Unlabelled rows sort first, so a class's rows are found from the end of the block.
    ends = (
        np.array([[rows.stop] for rows in blocks]) - sizes.sum(axis=1, keepdims=True) + sizes.cumsum(axis=1)
    )
    pending: dict[Tile, list[Pending]] = defaultdict(list)
    for piece in list(planner.pieces()):
        stretches = _stretches(piece, sizes, ends)
        for tile in piece.tiles:
            spans = (f"{span.start}-{span.stop}" for span in (piece.classes, tile.left, tile.right))
            name = "-".join(spans) + ".npz"
            work: tuple[Any, ...] = _whole_classes, source, stretches, tile, codes
            if piece.tabled and name not in saved:
                count = partial(_count_table, source, tile=tile, codes=codes)
                tables = [
                    runner.submit(fold, count, add_states, batch)
                    for batch in _batches(stretches, planner.task_rows)
                ]
                work = _finish_table, runner.merge(add_states, tables), stretches, tile, codes, n_rows
            pending[tile].append(runner.submit(source.once, name, *work))
    return _assemble(pending, n_members, runner), surveys


def _stretches(piece: Piece, sizes: Array, ends: Array) -> list[_Stretch]:
    part, stops = sizes[:, piece.classes.start : piece.classes.stop], ends[:, piece.classes[-1]].tolist()
    return [
        _Stretch(slice(stop - int(counts.sum()), stop), piece.classes, counts)
        for counts, stop in zip(part, stops, strict=True)
        if counts.any()
    ]


def _batches(stretches: list[_Stretch], n_rows: int) -> list[list[_Stretch]]:
    n_batches = -(-sum(int(each.sizes.sum()) for each in stretches) // n_rows)
    return [stretches[span] for span in slices(len(stretches), -(-len(stretches) // n_batches))]


def _whole_classes(source: _Source, stretches: list[_Stretch], tile: Tile, codes: range) -> State:
    labels, truth = source.read(stretches, tile, codes), np.concatenate([each.truth() for each in stretches])
    logs = logarithms(fixed_point_scale(source.data.n_rows), len(truth), chance=True)
    return {
        "sums": class_sums(labels, truth, tile, codes, logs),
        "outcomes": count_outcomes(labels, truth, tile.split),
    }


def _count_table(source: _Source, stretch: _Stretch, *, tile: Tile, codes: range) -> State:
    labels, usual = source.read([stretch], tile, codes), stretch.classes.start
    counts = count_pairs(labels, tile.split, codes, usual, by_bits=bits_are_faster(labels, codes, usual))
    return {**counts, "outcomes": count_outcomes(labels, stretch.truth(), tile.split)}


def _finish_table(counts: State, stretches: list[_Stretch], tile: Tile, codes: range, n_rows: int) -> State:
    size, usual = sum(int(each.sizes.sum()) for each in stretches), stretches[0].classes.start
    return {
        "sums": table_sums(
            counts, size, usual, tile, codes, logarithms(fixed_point_scale(n_rows), size, chance=True)
        ),
        "outcomes": counts["outcomes"],
    }


def _assemble(pending: dict[Tile, list[Pending]], n_members: int, runner: Runner) -> State:
    tiles = list(pending)
    merged = runner.gather([runner.merge(add_states, pending.pop(tile)) for tile in tiles])
    total = {
        "sums": np.zeros((n_members, n_members, N_SUMS), np.int64),
        "outcomes": np.zeros((n_members, n_members, N_OUTCOMES), np.int64),
    }
    for tile, state in zip(tiles, merged, strict=True):
        for name, matrix in total.items():
            tile.add_to(matrix, state[name])
    return total
