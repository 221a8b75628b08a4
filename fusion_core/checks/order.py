"""Tests whether the order of the rows matters beyond their class, as it does when members drift."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import scipy

from polyfuse.core.blockwise import over_blocks, sums_by
from polyfuse.core.codes import MISSING, Array
from polyfuse.core.interfaces.dataset import Dataset
from polyfuse.core.interfaces.runner import Runner
from polyfuse.core.reduction import State, add_states
from polyfuse.core.sampling import scramble

LEVEL = 0.002
N_RUNS = 10
_CELLS = 256  # In each run, groups are pooled into so many independent sums.


@dataclass(frozen=True)
class Order:
    p_value: float  # Corrected for the number of members.
    members: Array  # Those whose hit rate moves beyond chance, the one that moves most first.
    swings: Array  # For each of them, its hit rate in its best run less that in its worst, given the class.

    @property
    def matters(self) -> bool:
        return self.p_value < LEVEL


def order_matters(
    data: Dataset, runner: Runner, blocks: Sequence[slice], groups: Array | None = None
) -> Order:
    """Test whether each member's hit rate, given the class, is alike in ten runs of the rows.

    `data` has `labels` and `truth`. Rows of one group may be alike without that counting as drift.
    """
    labelled = np.flatnonzero(data.read("truth") >= 0)
    if len(labelled) < N_RUNS:
        return Order(1.0, np.empty(0, np.intp), np.empty(0))
    starts = labelled[np.arange(1, N_RUNS) * len(labelled) // N_RUNS]
    n_classes = int(data.read("truth").max()) + 1
    record = runner.result(over_blocks(runner, _count_record, add_states, blocks, data, n_classes))
    rates = record["hits"] / np.maximum(record["answers"], 1)
    spreads = rates * (1 - rates) * record["answers"] / np.maximum(record["answers"] - 1, 1)
    usual = rates.astype(np.float32), spreads.astype(np.float32)
    runs = runner.result(over_blocks(runner, _count_runs, add_states, blocks, data, groups, starts, *usual))
    cells = runs["surplus"].reshape(N_RUNS, -1, rates.shape[1])
    surplus, variance = cells.sum(1), runs["variance"]
    if groups is not None:
        # A run may by luck lack the few groups that vary most, so it gets at least the mean variance.
        seen = (cells**2).sum(1)
        variance = np.maximum(variance, np.maximum(seen, seen.mean(0)))
    n_tested = max(np.count_nonzero(variance.any(0)), 1)
    p_values = np.minimum(n_tested * scipy.special.chdtrc(N_RUNS - 1, _deviance(surplus, variance).sum(0)), 1)
    # A run with few answers says little of a rate.
    shifts = surplus / np.maximum(runs["answers"], np.maximum(runs["answers"].mean(0) / 2, 1))
    moved, swings = np.flatnonzero(p_values < LEVEL), np.ptp(shifts, axis=0)
    moved = moved[np.argsort(-swings[moved], kind="stable")]
    return Order(float(p_values.min()), moved, swings[moved])


def _deviance(surplus: Array, variance: Array) -> Array:
    """Like surplus**2 / variance, but with a Poisson tail: a few rare errors in one run are no sign."""
    size = np.abs(surplus)
    return np.asarray(2 * ((variance + size) * np.log1p(size / np.maximum(variance, 1e-9)) - size).clip(0))


def _outcomes(data: Dataset, rows: slice) -> tuple[Array, Array, Array]:
    """Return the classes, hits[row, member] and answers[row, member]. A row without truth has neither."""
    labels, truth = data.read("labels", rows), data.read("truth", rows)
    answers = (labels != MISSING) & (truth >= 0)[:, None]
    return np.maximum(truth, 0), answers & (labels == truth[:, None]), answers


def _count_record(data: Dataset, n_classes: int, rows: slice) -> State:
    truth, hits, answers = _outcomes(data, rows)
    return {"hits": sums_by(truth, hits, n_classes), "answers": sums_by(truth, answers, n_classes)}


def _count_runs(
    data: Dataset, groups: Array | None, starts: Array, rates: Array, spreads: Array, rows: slice
) -> State:
    truth, hits, answers = _outcomes(data, rows)
    cells = runs = np.searchsorted(starts, np.arange(rows.start, rows.stop), "right")
    if groups is not None:
        cells = runs * _CELLS + (scramble(groups[rows]) >> np.uint64(32)).astype(np.intp) % _CELLS
    n_cells = N_RUNS * (1 if groups is None else _CELLS)
    return {
        "surplus": sums_by(cells, hits - rates[truth] * answers, n_cells),
        "variance": sums_by(runs, spreads[truth] * answers, N_RUNS),
        "answers": sums_by(runs, answers, N_RUNS),
    }
