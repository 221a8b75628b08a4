"""Chooses members by accuracy and redundancy."""

import numpy as np
from scipy.special import ndtri

from polyfuse.core.codes import Array
from polyfuse.core.diversity import redundancy_of_codes

SAMPLE_ROWS = 4096


def order_members(labels: Array, truth: Array, n_classes: int, count: int) -> Array:
    """Return the first `count` members, most useful first.

    Each member is read as a noisy signal: its accuracy gives its strength, and the redundancy of two
    members gives the correlation of their noise. Each step adds the member that brings the most
    strength beyond what the chosen ones already carry.
    """
    hits = (labels == truth[:, None]).sum(0)
    strength = np.maximum(ndtri((hits + 0.5) / (len(truth) + 1)) - ndtri(1 / n_classes), 0)
    shared = np.sqrt(np.clip(np.nan_to_num(redundancy_of_codes(labels, truth, n_classes)), 0, 1))
    chosen, closest = [int(np.argmax(hits))], np.zeros(len(hits))
    while len(chosen) < count:
        closest = np.maximum(closest, shared[chosen[-1]])
        worth = strength**2 * (1 - closest) * (1 - shared[chosen].mean(0)) + 1e-9 * strength
        worth[chosen] = -1
        chosen.append(int(np.argmax(worth)))
    return np.array(chosen)
