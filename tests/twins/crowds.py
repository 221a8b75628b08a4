"""Dawid-Skene in plain loops."""

import math


def dawid_skene(answers, n_classes, labels, rounds):
    """Return each sample's posterior. `answers` has a dict from member to label for each sample."""
    classes, members = range(n_classes), {member for own in answers for member in own}
    votes = [[list(own.values()).count(label) + 1e-100 for label in classes] for own in answers]
    shares = [[count / sum(row) for count in row] for row in votes]
    for _ in range(rounds + 1):
        sizes = [0.5 + sum(row[c] for row, own in zip(shares, answers, strict=True) if own) for c in classes]
        counts = {member: [dict.fromkeys(labels, 0.0) for _ in classes] for member in members}
        for own, row in zip(answers, shares, strict=True):
            for member, label in own.items():
                for true in classes:
                    counts[member][true][label] += row[true]
        rates, shares = _smoothed(counts, classes, labels), []
        for own in answers:
            logs = [math.log(sizes[c]) + sum(math.log(rates[m, c][own[m]]) for m in own) for c in classes]
            odds = [math.exp(value - max(logs)) for value in logs]
            shares.append([value / sum(odds) for value in odds])
    return shares


def _smoothed(counts, classes, labels):
    given = {member: sum(sum(row.values()) for row in own) for member, own in counts.items()}
    right = {member: sum(own[true][true] for true in classes) for member, own in counts.items()}
    doubt = max(100 * sum(given.values()) / sum(size**2 for size in given.values()), 1)
    usual, rates = (sum(right.values()) + 0.5) / (sum(given.values()) + 1), {}
    for true in classes:
        pooled = {said: sum(own[true][said] for own in counts.values()) + 1 / len(labels) for said in labels}
        for member, own in counts.items():
            hits = right[member] + 4 * doubt * usual
            skill = hits / (given[member] + 4 * doubt - hits) / (usual / (1 - usual))
            start = pooled | {true: pooled[true] * skill}
            worth = doubt * (len(classes) - 1) ** 2 / sum(start.values())
            row = {said: own[true][said] + worth * start[said] for said in labels}
            rates[member, true] = {said: count / sum(row.values()) for said, count in row.items()}
    return rates
