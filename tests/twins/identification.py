"""The paper's rules and the default rule's steps, in plain loops."""

import math
from itertools import combinations
from statistics import median

import numpy as np


def cut(template, n_windows):
    return np.array_split(np.asarray(template, float), min(n_windows, len(template)))


def excesses(enrolled, probe, n_windows):
    """Return [user][window]: the distance to the user's mean, minus the user's median."""
    found = []
    for templates in enrolled:
        reference, pieces = cut(np.mean(templates, 0), n_windows), [cut(one, n_windows) for one in templates]
        found.append(
            [
                math.dist(window, reference[k])
                - median(math.dist(a[k], b[k]) for a, b in combinations(pieces, 2))
                for k, window in enumerate(cut(probe, n_windows))
            ]
        )
    return found


def weights(enrolled, probe, n_windows):
    table = excesses(enrolled, probe, n_windows)
    largest = [max(column) for column in zip(*table, strict=True)]
    return [
        [
            min(max(1 - excess / most, 0), 1) if most > 0 else 1
            for excess, most in zip(row, largest, strict=True)
        ]
        for row in table
    ]


def rank_sum(enrolled, probe, n_windows, gamma):
    lists = [[weight for weight in row if weight >= gamma] for row in weights(enrolled, probe, n_windows)]
    return [sum(listed) if listed else -math.inf for listed in lists]


def survivors(enrolled, probe, n_windows, gamma):
    table = weights(enrolled, probe, n_windows)
    alive = dict.fromkeys(range(len(table)), 0.0)
    for level in range(len(table[0])):
        alive = {user: total + table[user][level] for user, total in alive.items()}
        alive = {user: total for user, total in alive.items() if total >= (level + 1) * gamma}
    return [alive.get(user, -math.inf) for user in range(len(table))]


def whole_template(enrolled, probe):
    return [-math.dist(probe, np.mean(templates, 0)) for templates in enrolled]


def whole_template_thresholded(enrolled, probe):
    return [-row[0] for row in excesses(enrolled, probe, 1)]


def soft_distance(probe, template, intact, knee):
    windows = zip(cut(probe, len(intact)), cut(template, len(intact)), intact, strict=True)
    logs = [math.log1p(math.dist(one, other) ** 2 / knee) for one, other, counts in windows if counts]
    return len(intact) * knee * math.expm1(sum(logs) / len(logs))


def survives(probe, template, stops, limits):
    return all(
        math.dist(probe[:stop], template[:stop]) ** 2 <= limit
        for stop, limit in zip(stops, limits, strict=True)
    )


def conditional_mean(precision, values, unknown):
    known = ~unknown
    return -np.linalg.solve(
        precision[np.ix_(unknown, unknown)], precision[np.ix_(unknown, known)] @ values[known]
    )
