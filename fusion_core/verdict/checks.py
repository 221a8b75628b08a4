"""Signs that a member's outputs are not what the user takes them for."""

import numpy as np

from polyfuse.core.codes import Array

SAMPLE_ROWS = 20_000
_SIGMAS, _FAIR_KAPPA = 3.0, 0.25
_FEWEST_RARE = 20  # A member that nearly always names one class cannot be told from chance.


def above_chance(labels: Array, truth: Array, n_classes: int) -> Array:
    """Return which members are right clearly more often than they would be with their rows shuffled."""
    excess, noise, _ = _beside_chance(labels, truth, n_classes)
    return np.asarray(excess > _SIGMAS * noise + 1e-9)


def _at_chance(labels: Array, truth: Array, n_classes: int) -> Array:
    """Return which members show no skill, among enough samples for a fair member to have shown some."""
    excess, noise, most = _beside_chance(labels, truth, n_classes)
    return np.asarray((excess <= _SIGMAS * noise + 1e-9) & (excess + 2 * noise < _FAIR_KAPPA * most))


def _beside_chance(labels: Array, truth: Array, n_classes: int) -> tuple[Array, Array, Array]:
    """Return each member's share of hits beyond chance, its noise, and the most that it could be."""
    true = np.bincount(truth, minlength=n_classes) / len(truth)
    counts = [np.bincount(own[own >= 0], minlength=n_classes)[:n_classes] for own in labels.T]
    said = np.array(counts) / len(truth)
    by_chance = said @ true
    # The variance under shuffling (Fleiss 1969). With skewed classes, a binomial one is far too large.
    variance = np.maximum(by_chance + by_chance**2 - (said * true * (said + true)).sum(1), 0) / len(truth)
    return (
        (labels == truth[:, None]).mean(0) - by_chance,
        np.sqrt(variance),
        (labels >= 0).mean(0) - by_chance,
    )


def suspect_members(labels: Array, truth: Array, n_classes: int) -> dict[str, list[int]]:
    """Return the members that are at chance, that have their classes mixed up, and that are too good."""
    found: dict[str, list[int]] = {"at_chance": [], "classes_mixed_up": []}
    errors, answers = np.zeros((2, labels.shape[1]))
    for member, guesses in enumerate(_at_chance(labels, truth, n_classes)):
        named = labels[:, member] >= 0
        said, true = labels[named, member].astype(np.intp), truth[named].astype(np.intp)
        errors[member], answers[member] = np.count_nonzero(said != true), len(said)
        if not len(said) or said.min() == said.max():
            continue  # A constant member is reported as such.
        gain = _gain_from_renaming(said, true, max(n_classes, said.max() + 1))
        if gain > 0.05 * len(said) + _SIGMAS * np.sqrt(len(said)):
            found["classes_mixed_up"].append(member)
        elif guesses and len(said) - np.bincount(said).max() >= _FEWEST_RARE:
            found["at_chance"].append(member)
    return {**found, "scored_on_training_data": _too_good(errors, answers)}


def _gain_from_renaming(said: Array, true: Array, n_labels: int) -> int:
    """Return the hits won by renaming labels one to one, as learnt on one half and counted on the other."""
    pairs, counts = np.unique(said[::2] * n_labels + true[::2], return_counts=True)
    sources, targets = np.divmod(pairs[np.argsort(counts, kind="stable")], n_labels)
    usual_class, usual_label = np.arange(n_labels), np.arange(n_labels)
    usual_class[sources], usual_label[targets] = targets, sources  # The most frequent pair is written last.
    mutual = np.flatnonzero(usual_label[usual_class[np.unique(sources)]] == np.unique(sources))
    # Merging labels into the commonest class is no renaming.
    if len(mutual) < 0.75 * len(np.unique(targets)):
        return 0
    before, after = (np.count_nonzero(given == true[1::2]) for given in (said[1::2], usual_class[said[1::2]]))
    return 2 * int(after - before)


def _too_good(errors: Array, answers: Array) -> list[int]:
    """Members that are all but flawless, and ten times better than every other one."""
    judged = np.flatnonzero(answers >= 100)
    rates = (errors + 1) / np.maximum(answers, 1)
    order = judged[np.argsort(rates[judged], kind="stable")]
    flawless = errors[order] <= 0.005 * answers[order]
    ahead = np.append(rates[order][1:] >= 10 * rates[order][:-1], not errors[order].any())
    last = np.flatnonzero(flawless & ahead[: len(order)])
    return sorted(order[: last[-1] + 1].tolist()) if len(last) else []
