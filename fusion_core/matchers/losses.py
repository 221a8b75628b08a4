"""Detection costs and Cllr, each with what every subject adds to it, from which its interval comes."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from polyfuse.core.codes import Array
from polyfuse.core.matchers.aim import Aim
from polyfuse.core.matchers.calibration import bits, cllr
from polyfuse.core.matchers.det import Det
from polyfuse.core.matchers.hull import Hull
from polyfuse.core.matchers.verification import Verification

RAW = np.array([1.0, 0.0])  # The calibration that takes scores for log likelihood ratios as they are.
_MOST_RATIOS = 2**20  # Of each kind. Cllr is the mean over an even sample.
_FEWEST_OWNED = 2**13


@dataclass(frozen=True)
class MatcherLoss:
    value: float
    influence: Array  # By how much the value would move if a unit of subjects counted once more.
    step: float = 0.0  # What one more false match would add.


def losses_of(seen: Verification, aim: Aim, calibration: Array) -> dict[str, MatcherLoss]:
    """Return the figures by name. Those of the actual cost and Cllr are after this calibration."""
    ratios, hull = partial(_ratios, calibration), seen.hull
    samples = (part[:: len(part) // _MOST_RATIOS + 1] for part in (seen.mated, seen.non_mated))
    losses = {
        "cllr": MatcherLoss(cllr(*map(ratios, samples)), _influence_on_cllr(seen, ratios)),
        "min_cllr": MatcherLoss(hull.min_cllr, _influence_on_cllr(seen, hull.ratios)),
    }
    for prior in aim.priors:
        odds = aim.odds(prior)
        losses[f"min_dcf_{prior:g}"] = _cost(seen, hull.cheapest(odds)[0], odds)
        losses[f"act_dcf_{prior:g}"] = _cost(seen, aim.bayes_threshold(calibration, prior), odds)
    if aim.metric == "eer":
        losses["eer"] = MatcherLoss(seen.det.eer, _cost(seen, seen.det.at_eer().threshold, 1).influence / 2)
    return losses


def least_loss(aim: Aim, mated: Array, non_mated: Array) -> float:
    """Return what orders matchers as the aim's metric would, once each is calibrated. A failure is a miss."""
    mated = np.where(np.isnan(mated), -np.inf, mated)
    if np.isnan(non_mated).all():
        return np.inf
    if aim.metric == "eer":
        return Det(mated, non_mated).eer
    hull = Hull(mated, non_mated)
    if aim.metric in ("cllr", "min-cllr"):
        return hull.min_cllr
    threshold, false_matches = hull.cheapest(aim.odds())
    return float(np.mean(mated < threshold) + aim.odds() * false_matches / np.sum(~np.isnan(non_mated)))


def _cost(seen: Verification, threshold: float, odds: float) -> MatcherLoss:
    """NIST's normalised detection cost: 1 is that of always giving the cheaper answer."""
    misses, matches = seen.errors_at(threshold)
    per_miss, per_match = 1 / min(odds, 1) / misses.total, odds / min(odds, 1) / matches.total
    value = per_miss * misses.count + per_match * matches.count
    return MatcherLoss(value, per_miss * misses.surplus + per_match * matches.surplus, per_match)


def _influence_on_cllr(seen: Verification, ratios: Callable[[Array], Array]) -> Array:
    # Both kinds weigh the same, so far more non-mated scores than mated ones would not narrow the interval.
    some = slice(None, None, len(seen.non_mated) // max(4 * len(seen.mated), _FEWEST_OWNED) | 1)
    mated, non_mated = map(_centred, (bits(-ratios(seen.mated)), bits(ratios(seen.non_mated[some]))))
    return np.add(
        seen.owners.count_mated(weights=mated / 2), seen.owners.count_non_mated(some, non_mated / 2)
    )


def _centred(costs: Array) -> Array:
    known = ~np.isnan(costs)
    count = max(np.count_nonzero(known), 1)
    return np.where(known, (costs - costs.sum(where=known) / count) / count, 0)


def _ratios(calibration: Array, scores: Array) -> Array:
    """A comparison that the rule could not answer is no evidence either way."""
    if not (silent := scores == -np.inf).any():
        return np.asarray(scores * calibration[0] + calibration[1])
    return np.where(silent, 0, np.where(silent, 0, scores) * calibration[0] + calibration[1])
