"""The sum rule for scores that are no probabilities."""

import numpy as np

from polyfuse.core.codes import Array
from polyfuse.core.compiled import reordering_kernel
from polyfuse.core.member_outputs import Outputs
from polyfuse.core.reduction import State
from polyfuse.core.rules.rule import Rule, exponentiate


class ZSum(Rule):
    """The mean of the scores, each member's standardised over the classes of that sample."""

    name = "z-sum"
    needs = "scores"
    floor = 1e-12
    costly = True  # Partial classifiers must write out every score for it.

    def score(self, state: State, outputs: Outputs) -> Array:
        return exponentiate(_mean_z_scores(outputs.known_scores))


@reordering_kernel
def _mean_z_scores(scores: Array) -> Array:
    """A class that no member scores gets the lowest value there is."""
    means = np.zeros((len(scores), scores.shape[2]))
    counts = np.empty(scores.shape[2])
    for sample in range(len(scores)):
        total = means[sample]
        counts.fill(0)
        for member in range(scores.shape[1]):
            row = scores[sample, member]
            size, centre, squares = 0.0, 0.0, 0.0
            for label in range(len(row)):
                known = abs(row[label]) < np.inf
                size, centre = size + known, centre + (row[label] if known else 0.0)
            centre /= max(size, 1.0)
            for label in range(len(row)):
                squares += (row[label] - centre) ** 2 if abs(row[label]) < np.inf else 0.0
            scale = np.sqrt(size / squares) if squares > 0 else 0.0
            for label in range(len(row)):
                known = abs(row[label]) < np.inf
                total[label] += (row[label] - centre) * scale if known else 0.0
                counts[label] += known
        for label in range(len(total)):
            total[label] = total[label] / counts[label] if counts[label] else -1e300
    return means
