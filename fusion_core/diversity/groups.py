"""Clusters members by redundancy, with average linkage."""

import numpy as np
from scipy.cluster.hierarchy import fcluster, leaves_list, linkage

from polyfuse.core.codes import Array

# Two clusters form one group from this mean redundancy: about that of a member which copies half the time.
REDUNDANT = 0.3


def cluster(similarity: Array, least: float = REDUNDANT) -> tuple[list[int], list[list[int]]]:
    """Return an order that puts like members side by side, and the groups of two or more. NaN counts as 0.

    >>> cluster(np.array([[1, 0, 0.9], [0, 1, 0.1], [0.9, 0.1, 1]]))
    ([1, 0, 2], [[0, 2]])
    """
    if len(similarity) < 2:
        return [0], []
    distances = np.maximum(1 - np.nan_to_num(similarity[np.triu_indices(len(similarity), 1)]), 0)
    tree = linkage(distances, "average")
    numbers = fcluster(tree, 1 - least, "distance")
    groups = [
        np.flatnonzero(numbers == shared).tolist() for shared in np.flatnonzero(np.bincount(numbers) > 1)
    ]
    return leaves_list(tree).tolist(), sorted(groups, key=lambda group: (-len(group), group))
