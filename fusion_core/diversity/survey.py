"""What one pass over the labels shows: class sizes, constant members and duplicates."""

from collections import defaultdict

import numpy as np

from polyfuse.core.codes import MISSING, Array
from polyfuse.core.compiled import kernel
from polyfuse.core.reduction import State

_NO_ANSWER = np.iinfo(np.int32).max


def survey(labels: Array, truth: Array, n_classes: int) -> State:
    """Survey a block of rows. The functions below take such states stacked, with a row per block."""
    n_members = labels.shape[1]
    state = {
        "class_sizes": np.bincount(truth[truth >= 0], minlength=n_classes),
        "lowest": labels.min(axis=0),
        "highest": labels.max(axis=0),
        "lowest_answer": np.full(n_members, _NO_ANSWER, np.int32),
        "fingerprint": np.zeros(n_members, np.uint64),
    }
    _scan(labels, state["lowest_answer"], state["fingerprint"])
    return state


def constant_members(surveys: State) -> Array:
    """Return the members that give one answer throughout, or none."""
    return np.flatnonzero(surveys["lowest_answer"].min(axis=0) >= surveys["highest"].max(axis=0))


def duplicate_members(surveys: State) -> list[list[int]]:
    """Return the groups of members with the same output, or the same gap, for every sample."""
    groups = defaultdict(list)
    for member, fingerprints in enumerate(surveys["fingerprint"].T):
        groups[fingerprints.tobytes()].append(member)
    return [group for group in groups.values() if len(group) > 1]


@kernel
def _scan(labels: Array, lowest_answer: Array, fingerprint: Array) -> None:
    for row in range(len(labels)):
        for member in range(labels.shape[1]):
            code = np.int32(labels[row, member])
            lowest_answer[member] = min(lowest_answer[member], _NO_ANSWER if code == MISSING else code)
            mixed = (fingerprint[member] + np.uint64(code + 3)) * np.uint64(0x9E3779B97F4A7C15)
            fingerprint[member] = mixed ^ (mixed >> np.uint64(29))
