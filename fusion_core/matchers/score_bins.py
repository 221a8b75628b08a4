"""Counter tables over quantised scores. A cell's score is the log ratio of its two classes' shares.

There are two classes and few members, so the table is dense. Each axis has one more level, for a missing
score, which holds the sum of the others.
"""

from typing import Any

import numpy as np

from polyfuse.core.codes import Array
from polyfuse.core.compiled import kernel
from polyfuse.core.matchers.method import Examples, Method
from polyfuse.core.reduction import State

_MOST_CELLS, _MOST_LEVELS = 2**16, 9
_NEIGHBOURS = 0.05, 0.1, 0.2, 0.35  # Candidates for the weight of a cell that is one level away.


class ScoreBins(Method):
    def fit(self, examples: Examples) -> State:
        edges = _edges(examples)
        shape = (edges.shape[1] + 2,) * len(edges)
        counts = [
            np.bincount(_cells(part[None], edges)[0], minlength=np.prod(shape)).reshape(shape).astype(float)
            for part in (examples.mated, examples.non_mated)
        ]
        table = self.ratios(*counts).ravel()
        table[-1] = np.nan  # Every score is missing.
        return {"edges": edges, "table": table}

    def ratios(self, mated: Array, non_mated: Array) -> Array:
        seen = _spread(mated, 0), _spread(non_mated, 0)
        share = mated.sum() / (mated.sum() + non_mated.sum())
        # One more example in each cell, divided as the classes are, keeps the ratio finite.
        ratio = np.log((seen[0] + share) / share) - np.log((seen[1] + 1 - share) / (1 - share))
        return np.where(seen[0] + seen[1] > 0, ratio, np.nan)

    def fuse(self, state: State, scores: Array) -> Array:
        return np.asarray(state["table"][_cells(scores, state["edges"])])

    def recipe(self, state: State, polarity: Array) -> dict[str, Any]:
        edges = (polarity[:, None] * state["edges"]).T
        return {
            "formula": "the value of the cell in which the scores fall, in the saved table. A score's "
            "level is the number of its matcher's edges that it beats",
            "terms": {f"edge {number}": own for number, own in enumerate(edges, 1)},
        }


class SmoothedScoreBins(ScoreBins):
    """Nearby cells count too, less with each level of distance. Leave-one-out likelihood sets how much."""

    def ratios(self, mated: Array, non_mated: Array) -> Array:
        def smooth(weight: float) -> tuple[float, Array]:
            near = _spread(mated, weight), _spread(non_mated, weight)
            shares = [np.maximum(part, 1e-300) for part in (near[0] / mated.sum(), near[1] / non_mated.sum())]
            left_out = [
                np.maximum(part - 1, 1e-300) / counts.sum()
                for part, counts in zip(near, (mated, non_mated), strict=True)
            ]
            cost = np.vdot(mated / mated.sum(), np.log1p(shares[1] / left_out[0]))
            cost += np.vdot(non_mated / non_mated.sum(), np.log1p(shares[0] / left_out[1]))
            return float(cost), np.log(shares[0] / shares[1])

        return min(map(smooth, _NEIGHBOURS), key=lambda tried: tried[0])[1]


def _edges(examples: Examples) -> Array:
    """Return [member, edge]: the scores at false match rates that fall evenly on a log scale."""
    n_members = len(examples.mated)
    n_edges = max(min(int(_MOST_CELLS ** (1 / n_members)) - 1, _MOST_LEVELS), 2) - 1
    rates = np.geomspace(0.3, 3e-4, n_edges) if n_edges > 2 else np.array([0.03, 0.001])[:n_edges]
    edges = np.full((n_members, n_edges), np.inf)
    for member, scores in enumerate(examples.non_mated):
        if len(known := np.sort(scores[~np.isnan(scores)])):
            edges[member] = known[((1 - rates) * len(known)).astype(np.intp)]
    return edges


def _kernel(size: int, weight: float) -> Array:
    """Return [to, from]: how a count spreads along one axis, whose last level stands for a missing score."""
    levels = np.arange(size - 1)
    spread = np.zeros((size, size))
    spread[:-1, :-1] = weight ** np.abs(levels[:, None] - levels)
    spread[-1] = 1
    return spread


def _spread(counts: Array, weight: float) -> Array:
    spread = _kernel(len(counts), weight)
    for _ in range(counts.ndim):
        counts = np.tensordot(counts, spread, (0, 1))
    return counts


def _cells(scores: Array, edges: Array) -> Array:
    cells = np.zeros(scores.shape[::2], np.int64)
    _locate(np.ascontiguousarray(scores), edges, cells)
    return cells


@kernel
def _locate(scores: Array, edges: Array, cells: Array) -> None:
    n_edges = edges.shape[1]
    for probe in range(scores.shape[0]):
        found = cells[probe]
        for member in range(scores.shape[1]):
            row = scores[probe, member]
            for identity in range(len(row)):
                missing = row[identity] != row[identity]
                found[identity] = found[identity] * (n_edges + 2) + missing * (n_edges + 1)
            for edge in edges[member]:
                for identity in range(len(row)):
                    found[identity] += row[identity] > edge
