"""The diversity measures in plain loops, straight from their definitions. None is missing."""

import math
from collections import Counter, defaultdict
from itertools import combinations


def complete(a, b, truth):
    return [row for row in zip(a, b, truth, strict=True) if None not in row]


def entropy(items):
    return -sum(n / len(items) * math.log(n / len(items)) for n in Counter(items).values())


def information(a, b, truth):
    rows = complete(a, b, truth)
    if not rows:
        return math.nan
    with_a, with_b = Counter((x, c) for x, _, c in rows), Counter((y, c) for _, y, c in rows)
    classes = Counter(c for *_, c in rows)
    return sum(
        n / len(rows) * math.log(n * classes[c] / (with_a[x, c] * with_b[y, c]))
        for (x, y, c), n in Counter(rows).items()
    )


def expected_information(first, second):
    """The mean mutual information over all shuffles, by the hypergeometric law."""
    n, expected = len(first), 0.0
    for x in Counter(first).values():
        for y in Counter(second).values():
            for k in range(max(x + y - n, 1), min(x, y) + 1):
                chance = math.comb(x, k) * math.comb(n - x, y - k) / math.comb(n, y)
                expected += chance * k / n * math.log(k * n / (x * y))
    return expected


def redundancy(a, b, truth):
    rows = complete(a, b, truth)
    classes = defaultdict(list)
    for x, y, c in rows:
        classes[c].append((x, y))
    chance = mean_entropy = 0.0
    for pairs in classes.values():
        first, second = zip(*pairs, strict=True)
        chance += len(pairs) / len(rows) * expected_information(first, second)
        mean_entropy += len(pairs) / len(rows) * (entropy(first) + entropy(second)) / 2
    if mean_entropy - chance < 1e-12:
        return math.nan
    return (information(a, b, truth) - chance) / (mean_entropy - chance)


def agreement(a, b, truth):
    outcomes = [(x == c, y == c) for x, y, c in complete(a, b, truth)]
    if not outcomes:
        return dict.fromkeys(["q", "double_fault", "disagreement", "kappa"], math.nan)
    n, cells = len(outcomes), Counter(outcomes)
    alike, unlike = cells[True, True] * cells[False, False], cells[True, False] * cells[False, True]
    first, second = sum(x for x, _ in outcomes) / n, sum(y for _, y in outcomes) / n
    observed = sum(x == y for x, y in outcomes) / n
    by_chance = first * second + (1 - first) * (1 - second)
    return {
        "q": (alike - unlike) / (alike + unlike) if alike + unlike else math.nan,
        "double_fault": cells[False, False] / n,
        "disagreement": 1 - observed,
        "kappa": (observed - by_chance) / (1 - by_chance) if by_chance < 1 else math.nan,
    }


def all_pairs(measure, outputs, truth):
    members = list(zip(*outputs, strict=True))
    return [[measure(a, b, truth) for b in members] for a in members]


def average_linkage_groups(similarity, least):
    groups = [[member] for member in range(len(similarity))]
    while len(groups) > 1:
        mean, one, other = max(
            (sum(similarity[a][b] for a in one for b in other) / len(one) / len(other), one, other)
            for one, other in combinations(groups, 2)
        )
        if mean < least:
            break
        groups = [group for group in groups if group not in (one, other)] + [sorted(one + other)]
    return sorted(group for group in groups if len(group) > 1)
