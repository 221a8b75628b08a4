"""A plain twin of the index of a counter table."""

from collections import Counter

import numpy as np


def counters(keys, truth, weights):
    """The weight of each (cell, class)."""
    counted = Counter()
    for key, label, weight in zip(keys.tolist(), truth.tolist(), weights.tolist(), strict=True):
        counted[tuple(key), label] += weight
    return counted


def mean_distance(key, cells):
    """In how many columns the key differs from one of these cells, on average."""
    return float(np.mean([np.count_nonzero(key != cell) for cell in cells]))


def distance_to_centre(key, cells):
    """The squared distance from the key to the mean of the cells, with each column's label one-hot."""
    total = 0.0
    for label, column in zip(key.tolist(), cells.T.tolist(), strict=True):
        shares = Counter(column)
        total += sum((shares[other] / len(cells) - (other == label)) ** 2 for other in {*shares, label})
    return total
