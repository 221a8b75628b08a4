"""Rank fusion and error rates by plain counting."""

import math
from fractions import Fraction


def mean_ranks(scores):
    """Return each score's rank from 1, the mean rank where scores tie, and None for NaN."""
    return [
        None if math.isnan(own) else sum(s > own for s in scores) + (sum(s == own for s in scores) + 1) / 2
        for own in scores
    ]


def points(sample, award):
    """Return [class][member]: what each member's rank of each class is worth."""
    ranks = [mean_ranks(member) for member in sample]
    return [[0 if rank is None else award(rank) for rank in column] for column in zip(*ranks, strict=True)]


def min_max_sum(sample):
    totals = [[] for _ in sample[0]]
    for member in sample:
        known = [score for score in member if not math.isnan(score)]
        for total, score in zip(totals, member, strict=True):
            if not math.isnan(score):
                total.append((score - min(known)) / ((max(known) - min(known)) or 1))
    return [sum(total) if total else math.nan for total in totals]


def mate_rank(scores, mate):
    if mate < 0 or not scores[mate] > -math.inf:
        return math.inf
    return 1 + sum(score >= scores[mate] for at, score in enumerate(scores) if at != mate)


def error_rates(mated, non_mated):
    """Return (FMR, FNMR) at every threshold, from lenient to strict."""
    mated, non_mated = ([s for s in scores if not math.isnan(s)] for scores in (mated, non_mated))
    return [
        (
            Fraction(sum(score >= threshold for score in non_mated), len(non_mated)),
            Fraction(sum(score < threshold for score in mated), len(mated)),
        )
        for threshold in sorted({*mated, *non_mated})
    ] + [(0, 1)]


def equal_error_rate(mated, non_mated):
    closest = min(reversed(error_rates(mated, non_mated)), key=lambda rates: abs(rates[0] - rates[1]))
    return float(sum(closest) / 2)


def fnmr_at(mated, non_mated, fmr):
    return float(min(fnmr for rate, fnmr in error_rates(mated, non_mated) if rate <= Fraction(str(fmr))))


def min_dcf(mated, non_mated, prior, miss=1, false_match=1):
    weights = false_match * (1 - prior), miss * prior
    return min(weights[0] * fmr + weights[1] * fnmr for fmr, fnmr in error_rates(mated, non_mated)) / min(
        weights
    )


def min_cllr(mated, non_mated):
    """Pool adjacent violators, one pair at a time."""
    pools = []
    for value in sorted({*mated, *non_mated}):
        pools.append((mated.count(value) / len(mated), non_mated.count(value) / len(non_mated)))
        while pools[1:] and pools[-2][0] * pools[-1][1] >= pools[-1][0] * pools[-2][1]:
            pools[-2:] = [tuple(map(sum, zip(*pools[-2:], strict=True)))]
    return sum(own * math.log2(sum(pool) / own) for pool in pools for own in pool if own) / 2
