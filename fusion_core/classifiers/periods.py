"""Cuts the rows into periods, so that splits can run forward: fit on the past, and score the next."""

import numpy as np

from polyfuse.core.codes import MISSING, Array
from polyfuse.core.errors import InputError, counted
from polyfuse.core.interfaces.dataset import Dataset

_PERIODS, _FEWEST_PERIODS = 10, 4


def periods_of(times: Array, labelled: Array) -> Array:
    """Return each row's period. They hold about equally many labelled rows, and equal times stay together.

    >>> periods_of(np.array([5, 1, 1, 7, 9, 9]), np.ones(6, bool)).tolist()
    [1, 0, 0, 2, 3, 3]
    """
    if n_blank := int(np.isnan(times[labelled]).sum()):
        raise InputError(f"There is no time for {counted(n_blank, 'sample')}. Fill it in, or pass `no_time`.")
    distinct, sizes = np.unique(times[labelled], return_counts=True)
    middles = (sizes.cumsum() - sizes / 2) * _PERIODS // sizes.sum()
    numbers = np.arange(len(sizes)) if len(sizes) <= _PERIODS else np.unique(middles, return_inverse=True)[1]
    if numbers[-1] + 1 < _FEWEST_PERIODS:
        raise InputError(
            f"The times make {counted(numbers[-1] + 1, 'period')}, and an interval for the next one takes "
            f"{_FEWEST_PERIODS}. Pass `no_time`; or, to hold out each time whole, name the column "
            "with `group`."
        )
    periods = np.full(len(times), MISSING, np.int8)
    periods[labelled] = numbers[np.searchsorted(distinct, times[labelled])]
    return periods


def order_as_time(data: Dataset) -> Array:
    """Return each row's position. If the rows are sorted by class, its position within its class."""
    truth = data.read("truth")
    known = truth[truth >= 0]
    if np.count_nonzero(np.diff(known)) >= 2 * data.shape("class")[0]:
        return np.arange(len(truth), dtype=float)
    order, sizes = np.argsort(known, kind="stable"), np.bincount(known)
    within, times = np.empty(len(known)), np.zeros(len(truth))
    within[order] = np.arange(len(known)) - (sizes.cumsum() - sizes)[known[order]]
    times[truth >= 0] = within / sizes[known]
    return times
