"""Plain twins of the partial classifiers and the rules. -1 is a rejection and -2 a missing output."""

import math
from collections import Counter, defaultdict

import numpy as np


def prototype_distances(features, truth, weights, positions, n_classes, sample, dropped=()):
    """Squared distances [member][class] from `sample` to the class means, refitted without `dropped` rows."""
    in_bag = features[weights > 0]
    spread = in_bag.max(0) - in_bag.min(0)
    scale = np.array([1 / width if width else 0 for width in spread])
    distances = np.full((len(positions), n_classes), np.inf)
    for label in range(n_classes):
        rows = [
            row for row in range(len(truth)) if truth[row] == label and weights[row] and row not in dropped
        ]
        if rows:
            mean = np.average(features[rows], axis=0, weights=weights[rows])
            for member, columns in enumerate(positions):
                distances[member, label] = sum(((sample[c] - mean[c]) * scale[c]) ** 2 for c in columns)
    return distances


def votes(query, n_classes):
    counted = Counter(query)
    return [counted[label] for label in range(n_classes)]


def bin_counts(labels, truth, weights, query, n_classes):
    counts = [0.0] * n_classes
    for row, label, weight in zip(labels, truth, weights, strict=True):
        if all(asked in (-2, stored) for asked, stored in zip(query, row, strict=True)):
            counts[label] += weight
    return counts


def smoothed_shares(labels, truth, weights, query, n_classes, decay):
    sums = [0.0] * n_classes
    for row, label, weight in zip(labels, truth, weights, strict=True):
        differing = sum(asked not in (-2, stored) for asked, stored in zip(query, row, strict=True))
        sums[label] += weight * math.exp(-decay * differing)
    return [value / sum(sums) for value in sums]


def left_out_brier(labels, truth, weights, units, n_classes, decay):
    total = 0.0
    for row, query in enumerate(labels):
        others = units != units[row]
        shares = smoothed_shares(labels[others], truth[others], weights[others], query, n_classes, decay)
        total += weights[row] * sum(
            (share - (label == truth[row])) ** 2 for label, share in enumerate(shares)
        )
    return total / weights.sum()


def naive_bayes_shares(labels, truth, weights, query, n_classes):
    odds = [float(weights[truth == label].sum()) for label in range(n_classes)]
    for member, said in enumerate(query):
        used = set(labels[:, member]) - {-2}
        for label in range(n_classes if said in used else 0):
            own = (truth == label) & (labels[:, member] != -2)
            odds[label] *= (weights[own & (labels[:, member] == said)].sum() + 1 / len(used)) / (
                weights[own].sum() + 1
            )
    return [value / sum(odds) for value in odds]


def held_out_accuracy(decisions, truth):
    """The mean, over samples, of the share of the splits holding a sample out (not -3) that got it right."""
    outcomes = defaultdict(list)
    for split in decisions:
        for sample, label in enumerate(split):
            if label != -3:
                outcomes[sample].append(label == truth[sample])
    return sum(sum(hits) / len(hits) for hits in outcomes.values()) / len(outcomes)


def majority(column):
    ranked = Counter(label for label in column if label >= 0).most_common(2)
    if not ranked:
        return max(column)
    return -1 if len(ranked) == 2 and ranked[0][1] == ranked[1][1] else ranked[0][0]
