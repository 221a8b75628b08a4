"""When to answer "not enrolled". Enrolled users stand in for strangers, so the gallery alone decides."""

from collections import Counter
from dataclasses import dataclass
from typing import Self

import numpy as np

from polyfuse.core.codes import Array
from polyfuse.core.identification.candidates import NOBODY, Candidates
from polyfuse.core.identification.enrolment import Rehearsal, Roster, Templates, spread
from polyfuse.core.identification.matcher import Matcher
from polyfuse.core.identification.search_rules import SEARCH_RULES

DEPTH = 10  # A lead compares the first candidate with the rest of this many.
_DEFAULT_FPIR, _STRICT_FPIR = 0.1, 0.01
_OBVIOUS_LEAD = 0.95  # Mates that are twenty times nearer than others can afford the strict rate.
_FOLDS, _MOST_STRANGERS = 5, 500
_FEWEST_OUTSIDERS, _MOST_OUTSIDERS = 200, 400
_GAP_SHARE = 0.1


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
class Gate:
    """A probe is named if its lead passes `threshold` and its first place is not shared."""

    rule: str
    threshold: float
    strangers: Array  # The stand-ins' leads, sorted.

    @classmethod
    def of(cls, rule: str, strangers: Array, mates: Array, fpir: float | None) -> Self:
        """Let the share `fpir` of strangers through: by default a tenth, or less if mates are far ahead."""
        strangers = np.sort(strangers)
        mate = np.median(mates) if len(mates) and fpir is None else np.nan
        share = fpir or (_STRICT_FPIR if mate > _OBVIOUS_LEAD else _DEFAULT_FPIR)
        passing = int(share * (len(strangers) + 1))
        threshold = strangers[-max(passing, 1)] if 0 < len(strangers) >= passing else -1.0
        # Only a little of the way to the mates: real probes differ more than enrolled templates do.
        stranger = np.median(strangers) if len(strangers) else 0.0
        threshold = np.fmax(threshold, stranger + _GAP_SHARE * (mate - stranger))
        return cls(rule, min(float(threshold), 1 - 1e-9), strangers)

    @property
    def fpir(self) -> float:
        """The share of strangers that is expected to be named."""
        n = len(self.strangers)
        return float((self.strangers > self.threshold).sum() + 1) / (n + 1) if n else np.nan

    def accepts(self, candidates: Candidates) -> Array:
        return np.asarray(_clear(candidates) & (leads(candidates, self.rule) > self.threshold))

    def confidence(self, candidates: Candidates) -> Array:
        """Return the share of strangers whose lead is smaller, continued to 0 and 1 at the leads 0 and 1."""
        knots = np.concatenate([[0], self.strangers, [1]])
        shares = np.interp(leads(candidates, self.rule), knots, np.linspace(0, 1, len(knots)))
        return np.where(_clear(candidates), shares, 0)


def _clear(candidates: Candidates) -> Array:
    return np.asarray(candidates.scores[:, 0] > candidates.scores[:, 1])


def outsiders(roster: Roster, sampled: Array) -> Array:
    """Return users that the matcher was not fitted on, if there are enough to stand in for strangers."""
    others = np.delete(np.arange(len(roster)), sampled)
    return others[spread(len(others), _MOST_OUTSIDERS if len(others) >= _FEWEST_OUTSIDERS else 0)]


def rehearse(matcher: Matcher, rule: str, sample: Templates, with_strangers: bool) -> tuple[Array, Array]:
    """Return the leads of strangers and of mates, each from a matcher that was not fitted on them."""
    strangers, mates, rehearsal = [np.empty(0)], np.empty(0), Rehearsal.of(sample)
    if len(rehearsal.mates):
        mates = _leads(matcher, rule, rehearsal.gallery, rehearsal.probes)
    if not with_strangers or sample.n_users <= 2:
        return strangers[0], mates
    owners, rows = sample.owners, _unshared(sample)
    rows = rows[spread(len(rows), _MOST_STRANGERS)]
    for fold in range(min(_FOLDS, sample.n_users)):
        if len(absent := rows[owners[rows] % _FOLDS == fold]):
            strangers.append(_leads(matcher, rule, sample.keep(owners % _FOLDS != fold), sample.rows(absent)))
    return np.concatenate(strangers), mates


def _unshared(sample: Templates) -> Array:
    """Return the templates that no other user has too: somebody who is enrolled twice is no stranger."""
    keys = [b"".join(part.tobytes() for part in parts) for parts in zip(*sample.views, strict=True)]
    holders = Counter(key for key, _ in set(zip(keys, sample.owners.tolist(), strict=True)))
    return np.flatnonzero([holders[key] == 1 for key in keys])


def _leads(matcher: Matcher, rule: str, gallery: Templates, probes: list[Array]) -> Array:
    matcher = matcher.refit(gallery)
    return leads(matcher.search(matcher.enrol(gallery), probes, [rule], DEPTH)[rule], rule)
