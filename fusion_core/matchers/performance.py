"""What one rule or matcher achieved on one panel, small enough to return from a task."""

from dataclasses import dataclass, field

import numpy as np

from polyfuse.core.codes import Array
from polyfuse.core.matchers.calibration import cllr, fit_calibration
from polyfuse.core.matchers.comparisons import Scored, Searches
from polyfuse.core.matchers.det import Det, OperatingPoint
from polyfuse.core.matchers.search_errors import cmc, open_set_det
from polyfuse.core.matchers.verification import Verification

RATES = (1e-1, 1e-2, 1e-3, 1e-4, 1e-5, 1e-6)
CURVE_RATES = np.geomspace(1e-7, 0.6, 140)
DEPTH = 20
_CALIBRATION = 2**18  # Scores of each kind.


@dataclass(frozen=True)
class Tuning:
    """What training decides about a fused score."""

    equal_error: OperatingPoint
    points: dict[float, OperatingPoint]  # By the FMR asked for.
    calibration: Array

    @classmethod
    def of(cls, verification: Verification) -> "Tuning":
        det = verification.det
        sample = (
            part[:: len(part) // _CALIBRATION + 1] for part in (verification.mated, verification.non_mated)
        )
        return cls(det.at_eer(), _points(det), fit_calibration(*sample))


@dataclass
class Figures:
    hits: Array  # These are counts for each unit of subjects: of searches, or of trials.
    attempts: Array
    answered: int
    merit: Array  # The mated comparisons that succeed, averaged over rank 1, the EER and every FMR.
    mated: Array
    cmc: Array = field(default_factory=lambda: np.empty(0))
    fnir: dict[float, float] = field(default_factory=dict)  # By FPIR.
    eer: float = np.nan
    equal_error: OperatingPoint | None = None
    points: dict[float, OperatingPoint] = field(default_factory=dict)  # Thresholds read off this panel.
    carried: dict[float, OperatingPoint] = field(default_factory=dict)  # Thresholds set in training.
    curve: Array = field(default_factory=lambda: np.empty(0))  # FNMR at `CURVE_RATES`.
    cllr: float = np.nan
    used: Array = field(default_factory=lambda: np.empty(0))  # The members that the rule came to need.
    criteria: int = 1  # How many the merit averages over.
    resampled: dict[float | None, Array] = field(default_factory=dict)  # FNMR by FMR; None is the EER.


def accuracy_of(scored: Scored, n_units: int, trained: Tuning | None = None) -> Figures:
    if scored.searches:
        return _identify(scored.searches, n_units)
    return _decide(
        scored.compared, (trained.equal_error if trained else scored.compared.det.at_eer()).threshold
    )


def figures_of(scored: Scored, weights: Array, trained: Tuning | None = None) -> Figures:
    """`weights` is [resample, unit]."""
    figures, seen = accuracy_of(scored, weights.shape[1], trained), scored.verification
    if seen:
        _verify(figures, seen, weights, with_ranks=bool(scored.searches))
    if seen and trained:
        figures.carried = {rate: seen.det.at(point.threshold) for rate, point in trained.points.items()}
        figures.cllr = cllr(_ratios(seen.mated, trained), _ratios(seen.non_mated, trained))
    return figures


def _identify(searches: Searches, n_units: int) -> Figures:
    enrolled = searches.enrolled
    units, ranks, mates = (part[enrolled] for part in (searches.units, searches.ranks, searches.mate_scores))
    hits, attempts = np.bincount(units, ranks == 1, n_units), np.bincount(units, minlength=n_units)
    answered = np.count_nonzero(np.fmax(mates, searches.rival_scores[enrolled]) > -np.inf)
    # With no stranger among the probes, every probe plays one, in a gallery without its mate.
    det = open_set_det(ranks, mates, searches.rival_scores[slice(None) if enrolled.all() else ~enrolled])
    fnir = {rate: point.fnmr for rate, point in _points(det).items()}
    return Figures(hits, attempts, int(answered), hits, attempts, cmc(ranks, DEPTH), fnir)


def _decide(verification: Verification, threshold: float) -> Figures:
    """A trial is right if it falls on its own side of the threshold. A failure is wrong."""
    owners, mated, non_mated = verification.owners, verification.mated, verification.non_mated
    hits = owners.count_mated(mated >= threshold) + np.bincount(
        owners.probe, non_mated < threshold, owners.n_subjects
    )
    attempts = owners.count_mated() + np.bincount(owners.probe, minlength=owners.n_subjects)
    answered = np.count_nonzero(mated > -np.inf) + np.count_nonzero(non_mated > -np.inf)
    return Figures(hits, attempts, int(answered), hits, attempts)


def _verify(figures: Figures, verification: Verification, weights: Array, *, with_ranks: bool) -> None:
    det, owners = verification.det, verification.owners
    figures.eer, figures.equal_error, figures.points = det.eer, det.at_eer(), _points(det)
    reached = np.searchsorted(-det.fmr, -CURVE_RATES)
    figures.curve = np.where(det.n_non_mated * CURVE_RATES >= 1, det.fnmr[reached], np.nan)
    figures.mated = owners.count_mated()
    # At the EER a matcher whose scores all tie could pass everybody, so the stricter side counts.
    thresholds = [det.at_false_matches(int(det.eer * det.n_non_mated)), *figures.points.values()]
    successes = [owners.count_mated(verification.mated >= point.threshold) for point in thresholds]
    by_rank = [figures.hits * figures.mated / np.maximum(figures.attempts, 1)] * with_ranks
    figures.merit, figures.criteria = np.mean(successes + by_rank, axis=0), len(successes + by_rank)
    figures.resampled = {rate: verification.resample_fnmr(at, weights) for rate, at in figures.points.items()}
    figures.resampled[None] = verification.resample_eer(weights)


def _points(det: Det) -> dict[float, OperatingPoint]:
    return {rate: det.at_fmr(rate) for rate in RATES if det.supports(rate)}


def _ratios(scores: Array, trained: Tuning) -> Array:
    """A comparison that the rule could not answer is no evidence either way."""
    sample = scores[:: len(scores) // (4 * _CALIBRATION) + 1]
    silent = sample == -np.inf
    return np.where(silent, 0, np.where(silent, 0, sample) * trained.calibration[0] + trained.calibration[1])
