"""A bounded sample of training rows, as a reduction. It is the same sample however the rows are cut."""

import numpy as np

from polyfuse.core.codes import Array
from polyfuse.core.members.family import Training
from polyfuse.core.reduction import State

_FIELDS = ("priority", "values", "truth", "weights", "folds")


def scramble(numbers: Array) -> Array:
    """Map distinct integers to distinct ones that look random."""
    mixed = (numbers.astype(np.uint64) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    for _ in range(2):
        mixed = (mixed ^ (mixed >> np.uint64(31))) * np.uint64(0xD6E8FEB86659FD93)
    return mixed


def _first(priority: Array, limit: int) -> Array:
    if len(priority) <= limit:
        return np.arange(len(priority))
    return np.flatnonzero(priority <= np.partition(priority, limit - 1)[limit - 1])


def first_at_random(rows: Array, limit: int) -> Array:
    """Return the places of the rows that a sample of `limit` keeps."""
    return _first(scramble(rows), limit)


def class_quota(sizes: Array, n_rows: int) -> float:
    """Return how many rows to take of each class, or else all that it has, to get `n_rows` together.

    >>> class_quota(np.array([2, 50, 90]), 30)
    14.0
    """
    ordered = np.sort(sizes)
    return float(((n_rows - np.cumsum(ordered) + ordered) / np.arange(len(sizes), 0, -1)).max())


def sample_rows(values: Array, training: Training, limit: int) -> State:
    """Keep at most `limit` rows, under names that start with `sample_`. Without groups, folds are -1."""
    priority = scramble(training.rows)
    folds = np.full(len(values), -1, np.int8) if training.folds is None else training.folds
    kept = _first(priority, limit)
    columns = (priority, values, training.truth, training.weights, folds)
    return {f"sample_{name}": column[kept] for name, column in zip(_FIELDS, columns, strict=True)}


def sample_of(state: State) -> tuple[Array, Array, Array]:
    """Return the values, truth and weights that `sample_rows` kept."""
    return state["sample_values"], state["sample_truth"], state["sample_weights"]


def merge_samples(left: State, right: State, limit: int) -> State:
    joined = {key: np.concatenate([left[key], right[key]]) for key in (f"sample_{name}" for name in _FIELDS)}
    kept = _first(joined["sample_priority"], limit)
    return {key: column[kept] for key, column in joined.items()}
