"""Dawid-Skene in plain loops."""

import math
from collections import defaultdict


def dawid_skene(answers, n_classes, n_labels, rounds, doubt):
    """Return each sample's posterior. `answers` has a dict from member to label for each sample."""
    classes = range(n_classes)
    votes = [[list(own.values()).count(label) + 1e-100 for label in classes] for own in answers]
    shares = [[count / sum(row) for count in row] for row in votes]
    for _ in range(rounds + 1):
        sizes = [0.5 + sum(row[c] for row, own in zip(shares, answers, strict=True) if own) for c in classes]
        counts, given, pooled, totals = (defaultdict(float) for _ in range(4))
        for own, row in zip(answers, shares, strict=True):
            for member, label in own.items():
                for true in classes:
                    counts[member, label, true] += row[true]
                    given[member, true] += row[true]
                    pooled[label, true] += row[true]
                    totals[true] += row[true]
        shares = []
        for own in answers:
            logs = [math.log(size) for size in sizes]
            for member, label in own.items():
                for true in classes:
                    usual = (pooled[label, true] + 1 / (n_labels + 1)) / (totals[true] + 1)
                    rate = (counts[member, label, true] + doubt * usual) / (given[member, true] + doubt)
                    logs[true] += math.log(rate)
            odds = [math.exp(value - max(logs)) for value in logs]
            shares.append([value / sum(odds) for value in odds])
    return shares
