"""When to name nobody. Enrolled users stand in for strangers, so the gallery alone decides."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from polyfuse.core.codes import Array
from polyfuse.core.errors import InputError, counted
from polyfuse.core.identification.candidates import NOBODY, Candidates
from polyfuse.core.identification.search_rules import SEARCH_RULES

DEPTH = 10  # A lead compares the first candidate with the rest of this many.
DEFAULT_FPIR, DEFAULT_FMR = 0.01, 0.001
_MOST_IN_TAIL = 100
_DOUBT = 10  # In users. Stand-ins are not independent, which matters when they are few.


def leads(candidates: Candidates, rule: str) -> Array:
    """Return how far the first score stands above the mean of the next ones, relative to it: from 0 to 1.

    Unlike a score, it hardly moves when a probe is far from everybody, or when the matcher is refitted.

    >>> leads(Candidates.best(np.float32([[-1, -3, -5]]), 3), "whole-template").tolist()
    [0.75]
    """
    listed, unlisted = candidates.users[:, :DEPTH] != NOBODY, SEARCH_RULES[rule].unlisted
    scores = np.where(listed, candidates.scores[:, :DEPTH].astype(np.float64), unlisted or 0)
    counted = listed[:, 1:] | (unlisted is not None)
    rest = scores[:, 1:].sum(1) / np.maximum(counted.sum(1), 1)
    size = np.maximum(np.maximum(np.abs(rest), np.abs(scores[:, 0])), abs(unlisted or 0))
    lead = np.clip((scores[:, 0] - rest) / np.where(size > 0, size, 1), 0, 1)
    return np.asarray(np.where(counted[:, 0], lead, listed[:, 0]))


@dataclass(frozen=True)
class Tail:
    """What stand-ins scored, and from that what real strangers seldom will."""

    values: Array  # Sorted.
    n_users: int  # Who stood in.
    n_top_users: int  # Who gave the highest values, from which rarer ones are extrapolated.

    @classmethod
    def of(cls, values: Array, users: Array) -> Self:
        order = np.argsort(values, kind="stable")
        top = users[order[len(order) - _tail_length(len(order)) :]]
        return cls(values[order], len(np.unique(users)), len(np.unique(top)))

    def bar(self, rate: float) -> float:
        """Return what a new value passes with chance `rate`, on average over galleries.

        The top values' excess is taken as exponential, with a mean that is known only as well as so few
        users show it. Two users who are alike both get a high value, so they count as one.

        >>> tail = Tail.of(np.arange(99.0), np.arange(99))
        >>> tail.bar(0.5), tail.bar(0.01) > 98
        (54.0, True)
        """
        n, length = len(self.values), _tail_length(len(self.values))
        rate *= self.n_users / (self.n_users + _DOUBT)
        if (passing := int(rate * (n + 1))) > length:
            return float(self.values[-passing]) if passing <= n else -np.inf
        if not length:
            return np.inf
        foot, known = self.values[-length - 1], (self.n_top_users + 1) / 2
        excess = self.values[-length:] - foot
        scale = np.minimum(excess, 10 * np.median(excess) or np.inf).mean()  # Somebody may be enrolled twice.
        fitted = foot + scale * known * (((length + 1) / (n + 1) / rate) ** (1 / known) - 1)
        return float(max(fitted, self.values[-max(passing, 1)]))

    @property
    def n_pairs(self) -> int:
        return self.n_users * (self.n_users - 1) // 2


def _tail_length(n_values: int) -> int:
    return min(max(n_values // 10, min(n_values // 2, 10)), _MOST_IN_TAIL)


def least_fpir(n_users: int) -> float:
    """Return the strictest rate that so many stand-ins can support.

    >>> [round(least_fpir(n), 4) for n in (4, 5, 10, 100)]
    [1.0, 0.04, 0.0089, 0.0005]
    """
    return max(0.8 / (n_users * (n_users - 1)), 0.05 / n_users) if n_users > 4 else 1.0


@dataclass(frozen=True)
class Gate:
    """A probe is named if its lead passes `threshold` and its first place is not shared."""

    rule: str
    threshold: float
    strangers: Array  # The stand-ins' leads, sorted.
    fpir: float | None = None  # The share of strangers that it names, if the gallery could show that.
    n_users: int = 0  # In the gallery when it was set.
    impostors: Tail | None = None  # Scores against another user, for claims.

    @classmethod
    def of(
        cls,
        rule: str,
        strangers: Array,
        stand_ins: Array,
        fpir: float | None,
        n_users: int,
        impostors: Tail | None,
        caution: float,
    ) -> Self:
        """Let the share `fpir` through. By default that is 1%, or in a tiny gallery a cautious guess at it.

        The tail is fitted to -log(1 - lead), which has no upper limit. `caution` is on that scale too.
        """
        tail = Tail.of(-np.log1p(-np.minimum(strangers, 1 - 1e-9)), stand_ins)
        rate, least = fpir or DEFAULT_FPIR, least_fpir(tail.n_users)
        if fpir and fpir < least:
            raise InputError(
                f"With {counted(tail.n_users, 'user')} to stand in for strangers, the gallery cannot keep "
                f"an `fpir` of {fpir:g}. Ask for {_rounded_up(least):g}{' or more' * (least < 1)}, "
                "enrol more users, or leave it out for a cautious threshold."
            )
        bar = tail.bar(rate) if least < 1 else np.inf
        if rate >= DEFAULT_FPIR and n_users > 1:  # A few stand-ins can extrapolate far beyond all caution.
            bar = min(
                bar,
                max(caution, 3 * tail.values.mean(), 1.5 * tail.values[-1]) if len(strangers) else caution,
            )
        bar = bar if rate < 1 else -np.inf
        threshold = max(float(-np.expm1(-bar)), -1.0)
        return cls(rule, threshold, np.sort(strangers), rate if rate >= least else None, n_users, impostors)

    def confidence(self, lead: Array) -> Array:
        """Return the share of strangers whose lead is smaller, continued to 0 and 1 at the leads 0 and 1."""
        knots = np.concatenate([[0], self.strangers, [1]])
        return np.asarray(np.interp(lead, knots, np.linspace(0, 1, len(knots))))


def claim_threshold(impostors: Tail, fmr: float) -> float:
    """Return the score that a false claim passes with chance `fmr`."""
    least = min(0.2 / min(impostors.n_pairs, len(impostors.values)), 1) if impostors.n_users > 4 else 1
    if fmr < least:
        advice = f"Ask for {_rounded_up(least):g} or more, or enrol" if least < 1 else "Enrol"
        raise InputError(
            f"With {counted(impostors.n_users, 'user')} to stand in for impostors, the gallery cannot keep "
            f"an `fmr` of {fmr:g}. {advice} more users."
        )
    return impostors.bar(fmr) if fmr < 1 else -np.inf


def _rounded_up(rate: float) -> float:
    step = 10 ** np.floor(np.log10(rate) - 1)
    return float(np.ceil(rate / step) * step)
