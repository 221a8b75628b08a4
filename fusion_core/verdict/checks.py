"""Signs that a member's outputs are not what the user takes them for."""

import numpy as np

from polyfuse.core.codes import Array

SAMPLE_ROWS = 20_000
_SIGMAS = 3.0


def suspect_members(labels: Array, truth: Array, n_classes: int) -> dict[str, list[int]]:
    """Return the members that are at chance, that have their classes mixed up, and that are too good."""
    found: dict[str, list[int]] = {"at_chance": [], "classes_mixed_up": []}
    errors, answers = np.zeros((2, labels.shape[1]))
    for member, column in enumerate(labels.T):
        named = (column >= 0) & (column < n_classes)
        said, true = column[named].astype(np.intp), truth[named].astype(np.intp)
        errors[member], answers[member] = np.count_nonzero(said != true), len(said)
        if len(said) and said.min() == said.max():
            continue  # A constant member is reported as such.
        hits = len(said) - errors[member]
        by_chance = (
            np.bincount(said, minlength=n_classes)
            @ np.bincount(true, minlength=n_classes)
            / max(len(said), 1)
        )
        if _gain_from_renaming(said, true, n_classes) > 0.1 * len(said) + _SIGMAS * np.sqrt(
            len(said)
        ) and hits < 0.75 * len(said):
            found["classes_mixed_up"].append(member)
        elif hits <= by_chance + _SIGMAS * np.sqrt(by_chance * (1 - by_chance / max(len(said), 1))):
            found["at_chance"].append(member)
    return {**found, "scored_on_training_data": _too_good(errors, answers)}


def _gain_from_renaming(said: Array, true: Array, n_classes: int) -> int:
    """Return the hits won by renaming labels one to one, as learnt on one half and counted on the other."""
    pairs, counts = np.unique(said[::2] * n_classes + true[::2], return_counts=True)
    sources, targets = np.divmod(pairs[np.argsort(counts, kind="stable")], n_classes)
    usual_class, usual_label = np.arange(n_classes), np.arange(n_classes)
    usual_class[sources], usual_label[targets] = targets, sources  # The most frequent pair is written last.
    renamed = np.where(usual_label[usual_class] == np.arange(n_classes), usual_class, np.arange(n_classes))
    return 2 * int(
        np.count_nonzero(renamed[said[1::2]] == true[1::2]) - np.count_nonzero(said[1::2] == true[1::2])
    )


def _too_good(errors: Array, answers: Array) -> list[int]:
    """Members that are all but flawless, and ten times better than every other one."""
    judged = np.flatnonzero(answers >= 100)
    rates = (errors + 1) / np.maximum(answers, 1)
    order = judged[np.argsort(rates[judged], kind="stable")]
    flawless = errors[order] <= 0.005 * answers[order]
    ahead = np.append(rates[order][1:] >= 10 * rates[order][:-1], not errors[order].any())
    last = np.flatnonzero(flawless & ahead[: len(order)])
    return sorted(order[: last[-1] + 1].tolist()) if len(last) else []
