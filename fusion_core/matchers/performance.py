"""What one rule or matcher achieved on one panel, small enough to return from a task."""

from collections import defaultdict
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from polyfuse.core.codes import Array
from polyfuse.core.matchers.aim import Aim
from polyfuse.core.matchers.breakdown import Counted, count_errors
from polyfuse.core.matchers.calibration import fit_calibration
from polyfuse.core.matchers.comparisons import Scored, Searches
from polyfuse.core.matchers.det import Det, OperatingPoint
from polyfuse.core.matchers.intervals import open_limits, unsureness
from polyfuse.core.matchers.losses import RAW, MatcherLoss, losses_of
from polyfuse.core.matchers.search_errors import cmc, open_set_det
from polyfuse.core.matchers.verification import Verification

Estimates = dict[str, tuple[Any, Any]]  # By name, a figure and its 95% interval. Either may be None.

RATES = (1e-1, 1e-2, 1e-3, 1e-4, 1e-5, 1e-6)
CURVE_RATES = np.geomspace(1e-7, 0.6, 140)
DEPTH = 20
_NONE = np.empty(0)
_OF_DECISIONS = ("hits", "attempts", "answered", "cmc", "fnir")
_CALIBRATION = 2**18  # Scores of each kind.


@dataclass(frozen=True)
class Tuning:
    """What training decides about a fused score."""

    equal_error: OperatingPoint
    points: dict[float, OperatingPoint]  # By the FMR asked for.
    calibration: Array
    threshold: float  # The one that the aim asks for.

    @classmethod
    def of(cls, verification: Verification, aim: Aim) -> "Tuning":
        det = verification.det
        mated, non_mated = (
            part[:: len(part) // _CALIBRATION + 1] for part in (verification.mated, verification.non_mated)
        )
        calibration = fit_calibration(mated, non_mated, aim.calibration_prior)
        return cls(det.at_eer(), _points(det), calibration, aim.threshold(verification, calibration))


@dataclass
class Figures:
    hits: Array = field(default_factory=_NONE.copy)  # For each unit of subjects: of searches, or of trials.
    attempts: Array = field(default_factory=_NONE.copy)
    answered: int = 0
    # The mated comparisons that succeed, averaged over rank 1, the EER and every FMR.
    merit: Array = field(default_factory=_NONE.copy)
    mated: Array = field(default_factory=_NONE.copy)
    cmc: Array = field(default_factory=_NONE.copy)
    fnir: dict[float, float] = field(default_factory=dict)  # By FPIR.
    eer: float = np.nan
    equal_error: OperatingPoint | None = None
    points: dict[float, OperatingPoint] = field(default_factory=dict)  # Thresholds read off this panel.
    carried: dict[float, OperatingPoint] = field(default_factory=dict)  # Thresholds set in training.
    curve: Array = field(default_factory=_NONE.copy)  # FNMR at `CURVE_RATES`.
    losses: dict[str, MatcherLoss] = field(default_factory=dict)
    decided: Counted = field(default_factory=dict)  # At the threshold that training set for the aim.
    attacks: dict[str, tuple[float, Array]] = field(default_factory=dict)  # The EER by kind, and resampled.
    groups: dict[str, Any] = field(default_factory=dict)  # Of a single matcher, by `by`.
    used: Array = field(default_factory=_NONE.copy)  # The members that the rule came to need.
    criteria: int = 1  # How many the merit averages over.
    resampled: dict[float | None, Array] = field(default_factory=dict)  # FNMR by FMR; None is the EER.


def accuracy_of(scored: Scored, n_units: int, trained: Tuning | None = None) -> Figures:
    if scored.searches:
        return _identify(scored.searches, n_units)
    return _decide(
        scored.compared, (trained.equal_error if trained else scored.compared.det.at_eer()).threshold
    )


def figures_of(scored: Scored, weights: Array, aim: Aim, trained: Tuning | None = None) -> Figures:
    """`weights` is [resample, unit]. With no training, scores pass for log likelihood ratios."""
    figures, seen = accuracy_of(scored, weights.shape[1], trained), scored.verification
    if not seen:
        return figures
    ranked = figures if scored.searches else None
    found = verified(seen, weights, aim, trained.calibration if trained else RAW, ranked)
    if trained:
        found.carried = {rate: seen.det.at(point.threshold) for rate, point in trained.points.items()}
        found.decided = count_errors(seen, trained.threshold)
    return replace(found, **{name: getattr(figures, name) for name in _OF_DECISIONS})


def verified(
    seen: Verification, weights: Array, aim: Aim, calibration: Array, ranked: Figures | None = None
) -> Figures:
    """Return the figures of comparisons. Rank 1 counts towards the merit if there are `ranked` searches."""
    det, owners, points, mated = seen.det, seen.owners, _points(seen.det), seen.owners.count_mated()
    # At the EER a matcher whose scores all tie could pass everybody, so the stricter side counts.
    thresholds = [det.at_false_matches(int(det.eer * det.n_non_mated)), *points.values()]
    successes = [owners.count_mated(seen.mated >= point.threshold) for point in thresholds]
    successes += [ranked.hits * mated / np.maximum(ranked.attempts, 1)] if ranked else []
    resampled: dict[float | None, Array] = {
        rate: seen.resample_fnmr(at, weights) for rate, at in points.items()
    }
    reached = np.searchsorted(-det.fmr, -CURVE_RATES)
    return Figures(
        merit=np.mean(successes, axis=0),
        criteria=len(successes),
        mated=mated,
        eer=det.eer,
        equal_error=det.at_eer(),
        points=points,
        curve=np.where(det.n_non_mated * CURVE_RATES >= 1, det.fnmr[reached], np.nan),
        resampled=resampled | {None: seen.resample_eer(weights)},
        losses=losses_of(seen, aim, calibration),
        attacks={kind: (own.det.eer, own.resample_eer(weights)) for kind, own in seen.by_attack.items()},
    )


def estimates_of(tests: list[Figures], weights: Array, n_subjects: int, seed: int) -> Estimates:
    """Return the mean of each figure that all tests have, and its interval."""
    drawn: dict[str, list[tuple[float, Array]]] = defaultdict(list)
    for one in tests:
        for rate, resampled in one.resampled.items():
            name, value = (f"fnmr_at_fmr_{rate:g}", one.points[rate].fnmr) if rate else ("eer", one.eer)
            drawn[name].append((value, resampled))
        for kind, own in one.attacks.items():
            drawn[f"{kind}_eer"].append(own)
    found: Estimates = {}
    for name, parts in sorted(drawn.items()):
        if len(parts) == len(tests):
            values, resampled = (np.mean(own, axis=0) for own in zip(*parts, strict=True))
            found[name] = values, open_limits(resampled, n_subjects, seed)
    for name in (name for name in tests[0].losses if name not in found):
        losses = [vars(one.losses[name]).values() for one in tests]
        value, influence, step = (np.mean(own, axis=0) for own in zip(*losses, strict=True))
        resampled = np.maximum(
            value + unsureness(influence, 0.975) * (weights @ influence - influence.sum()), 0
        )
        found[name] = value, open_limits(resampled, n_subjects, seed, step)
    return found


def thresholds_by_rate(seen: Verification) -> dict[str, float]:
    return {f"{rate:g}": point.threshold for rate, point in _points(seen.det).items()}


def _identify(searches: Searches, n_units: int) -> Figures:
    enrolled = searches.enrolled
    units, ranks, mates = (part[enrolled] for part in (searches.units, searches.ranks, searches.mate_scores))
    hits, attempts = np.bincount(units, ranks == 1, n_units), np.bincount(units, minlength=n_units)
    answered = np.count_nonzero(np.fmax(mates, searches.rival_scores[enrolled]) > -np.inf)
    # With no stranger among the probes, every probe plays one, in a gallery without its mate.
    det = open_set_det(ranks, mates, searches.rival_scores[slice(None) if enrolled.all() else ~enrolled])
    fnir = {rate: point.fnmr for rate, point in _points(det).items()}
    return Figures(hits, attempts, int(answered), cmc=cmc(ranks, DEPTH), fnir=fnir)


def _decide(verification: Verification, threshold: float) -> Figures:
    """A trial is right if it falls on its own side of the threshold. A failure is wrong."""
    owners, mated, non_mated = verification.owners, verification.mated, verification.non_mated
    hits = owners.count_mated(mated >= threshold) + np.bincount(
        owners.probe, non_mated < threshold, owners.n_subjects
    )
    attempts = owners.count_mated() + np.bincount(owners.probe, minlength=owners.n_subjects)
    answered = np.count_nonzero(mated > -np.inf) + np.count_nonzero(non_mated > -np.inf)
    return Figures(hits, attempts, int(answered))


def _points(det: Det) -> dict[float, OperatingPoint]:
    return {rate: det.at_fmr(rate) for rate in RATES if det.supports(rate)}
