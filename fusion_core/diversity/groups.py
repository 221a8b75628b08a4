"""Clusters members by redundancy."""

import numpy as np

from polyfuse.core.codes import Array

# Two clusters form one group from this mean redundancy: about that of a member which copies half the time.
REDUNDANT = 0.3


def cluster(similarity: Array, least: float = REDUNDANT) -> tuple[list[int], list[list[int]]]:
    """Return an order that puts like members side by side, and the groups of two or more. NaN counts as 0.

    This is average linkage by nearest-neighbour chain. SciPy's takes longer to import than this takes to run.

    >>> cluster(np.array([[1, 0, 0.9], [0, 1, 0.1], [0.9, 0.1, 1]]))
    ([0, 2, 1], [[0, 2]])
    """
    links = np.nan_to_num(similarity.astype(np.float64), copy=False)
    np.fill_diagonal(links, -np.inf)
    clusters = {member: [member] for member in range(len(links))}
    groups: dict[int, list[int]] = {}
    chain: list[int] = []
    while len(clusters) > 1:
        chain = chain or [next(iter(clusters))]
        last = chain[-1]
        nearest = int(links[last].argmax())
        if len(chain) == 1 or links[last, nearest] > links[last, chain[-2]]:
            chain.append(nearest)
            continue
        kept, joined = sorted((chain.pop(), chain.pop()))
        first, second = clusters[kept], clusters.pop(joined)
        clusters[kept] = first + second if len(first) >= len(second) else second + first
        if links[kept, joined] >= least:
            groups.pop(joined, None)
            groups[kept] = clusters[kept]
        mean = (len(first) * links[kept] + len(second) * links[joined]) / len(clusters[kept])
        links[kept] = links[:, kept] = mean
        links[joined] = links[:, joined] = -np.inf
    return clusters[0], sorted(map(sorted, groups.values()), key=lambda group: (-len(group), group))
