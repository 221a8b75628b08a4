"""Light counting: reducing row blocks in few tasks, and adding up rows by a key."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from polyfuse.core.codes import Array
from polyfuse.core.compiled import kernel
from polyfuse.core.interfaces.runner import Pending, Runner
from polyfuse.core.reduction import State, power_of_two_within, slices

_FEWEST_BLOCKS = 4  # In a task. Counting one block costs less than scheduling it.


def over_blocks(
    runner: Runner,
    count: Callable[..., State],
    merge: Callable[[State, State], State],
    blocks: Sequence[slice],
    *context: Any,
) -> Pending:
    """Merge count(*context, rows) over the blocks, in one or two tasks for each thread."""
    parts = slices(len(blocks), power_of_two_within(max(len(blocks) / runner.threads, _FEWEST_BLOCKS)))
    return runner.reduce(count, merge, [blocks[part] for part in parts], *context)


def sums_by(keys: Array, values: Array, n_keys: int) -> Array:
    """Add up the rows of values[row, column] that share a key.

    >>> sums_by(np.array([2, 0, 2]), np.array([[1], [5], [3]]), 3).tolist()
    [[5.0], [0.0], [4.0]]
    """
    sums = np.zeros((n_keys, values.shape[1]))
    _add_rows(keys.astype(np.intp), np.ascontiguousarray(values, np.float32), sums)
    return sums


@kernel
def _add_rows(keys: Array, values: Array, sums: Array) -> None:
    for row in range(len(keys)):
        total = sums[keys[row]]
        for column in range(values.shape[1]):
            total[column] += values[row, column]
