"""A crowd too large for a column a member: a sample's answers stand in columns, the most reliable first."""

import numpy as np

from polyfuse.core.codes import MISSING, Array, code_dtype
from polyfuse.core.crowd.answers import Answers
from polyfuse.core.crowd.consensus import Consensus

MOST_PLACES = 64


def ranked(consensus: Consensus, answers: Answers, n_places: int, n_labels: int) -> tuple[Array, Array]:
    """Return labels[sample, place], and the posterior[sample, place, class] that each answer gives alone.

    The last place's posterior also takes in the answers that get no place.
    """
    samples = answers.samples
    order = np.lexsort((answers.labels, -consensus.reliability[answers.members], samples))
    members, said = answers.members[order], answers.labels[order]
    places = np.arange(len(samples)) - answers.starts[samples]
    placed = np.flatnonzero(places < n_places)
    labels = np.full((answers.n_rows, n_places), MISSING, code_dtype(n_labels))
    scores = np.full((*labels.shape, len(consensus.prior)), np.nan, np.float32)
    labels[samples[placed], places[placed]] = said[placed]
    scores[samples[placed], places[placed]] = consensus.probabilities(
        Answers(np.append(placed, len(samples)), members, said)
    )
    return labels, scores
