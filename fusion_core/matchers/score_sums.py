"""Rules that normalise each matcher's score, and add up.

A missing score is never filled in. The others are stretched about their non-mated means until their sum
spreads as widely as the full one, so a threshold keeps about the same false match rate.
"""

from abc import abstractmethod
from typing import Any

import numpy as np

from polyfuse.core.codes import Array
from polyfuse.core.compiled import kernel
from polyfuse.core.matchers.calibration import fit_ratio
from polyfuse.core.matchers.method import Examples, Method, surveyed
from polyfuse.core.reduction import State

_PRIOR = 0.05  # The weight of mated examples in a fit: biometric systems run at low false match rates.
_KNOTS = 256


class _Sum(Method):
    def fit(self, examples: Examples) -> State:
        state = self.fit_curve(examples)
        mated, non_mated = (self.curve(state, part[None])[0] for part in (examples.mated, examples.non_mated))
        curved = Examples(mated, non_mated) if state else examples
        centre, spread = moments(curved.non_mated)
        weights, offset = self.weigh(curved)
        return state | _sum_state(weights, centre, spread, offset)

    def fuse(self, state: State, scores: Array) -> Array:
        return _sum(state, self.curve(state, scores))

    def recipe(self, state: State, polarity: Array) -> dict[str, Any]:
        formula = "offset + the sum of weight x score"
        return {
            "formula": formula,
            "offset": _offset(state),
            "terms": {"weight": polarity * state["weights"]},
        }

    def fit_curve(self, examples: Examples) -> State:
        return {}

    def curve(self, state: State, scores: Array) -> Array:
        """Apply the part of the normalisation that is not linear."""
        return scores

    @abstractmethod
    def weigh(self, examples: Examples) -> tuple[Array, float]:
        """Return the members' weights, and what to add to the weighted sum."""


class ZScoreSum(_Sum):
    def weigh(self, examples: Examples) -> tuple[Array, float]:
        mean, spread = examples.moments
        return _inverse(spread), -float(_inverse(spread) @ mean)


class MinMaxSum(_Sum):
    def weigh(self, examples: Examples) -> tuple[Array, float]:
        low, high = examples.extremes
        return _inverse(high - low), -float(_inverse(high - low) @ low)


class TanhSum(_Sum):
    """0.5 (tanh(0.01 z) + 1), with z from the mated scores' mean and standard deviation."""

    def fit_curve(self, examples: Examples) -> State:
        mean, spread = moments(examples.mated)
        spread = np.maximum(spread, np.ptp(examples.extremes, axis=0) / 100)  # They may all be equal.
        return {"mean": mean, "scale": 0.01 * _inverse(spread)}

    def curve(self, state: State, scores: Array) -> Array:
        return np.asarray(np.tanh((scores - state["mean"][:, None]) * state["scale"][:, None]))

    def weigh(self, examples: Examples) -> tuple[Array, float]:
        return np.full(len(examples.mated), 0.5), 0.5 * len(examples.mated)

    def recipe(self, state: State, polarity: Array) -> dict[str, Any]:
        terms = {
            "weight": state["weights"],
            "scale": polarity * state["scale"],
            "mean": polarity * state["mean"],
        }
        formula = "offset + the sum of weight x tanh(scale x (score - mean))"
        return {"formula": formula, "offset": _offset(state), "terms": terms}


class Logistic(_Sum):
    def weigh(self, examples: Examples) -> tuple[Array, float]:
        centre = moments(examples.non_mated)[0][:, None]
        return fit_ratio(_whole(examples.mated, centre), _whole(examples.non_mated, centre), _PRIOR)


class LikelihoodRatio(Logistic):
    """Each matcher's ratio comes from kernel densities. The weights allow for dependence between matchers."""

    def fit_curve(self, examples: Examples) -> State:
        # Knots lie evenly in z / sqrt(|z| + 1), so long tails do not starve the middle of them.
        mean, spread = moments(examples.non_mated)
        extremes = examples.extremes
        scale = _inverse(np.maximum(spread, np.ptp(extremes, axis=0) / 1000))
        low, high = (_compress((extreme - mean) * scale) for extreme in extremes)
        axes = np.stack([mean, scale, low, (_KNOTS - 1) * _inverse(high - low)], axis=1)
        ramps = np.tile(np.arange(_KNOTS, dtype=np.float64), (len(axes), 1))
        mated, non_mated = (
            self.curve({"axes": axes, "ratios": ramps}, part[None])[0]
            for part in (examples.mated, examples.non_mated)
        )
        return {"axes": axes, "ratios": np.stack(list(map(_log_ratio, mated, non_mated)))}

    def curve(self, state: State, scores: Array) -> Array:
        curved = np.empty(scores.shape)
        _interpolate(np.ascontiguousarray(scores), state["axes"], state["ratios"], curved)
        return curved

    def recipe(self, state: State, polarity: Array) -> dict[str, Any]:
        mean, scale, low, density = state["axes"].T[:, :, None]
        knots = low + np.arange(_KNOTS) * _inverse(density[:, 0])[:, None]
        z = knots * (np.abs(knots) + np.sqrt(knots**2 + 4)) / 2  # Undoes `_compress`.
        scores = polarity[:, None] * (mean + z * _inverse(scale[:, 0])[:, None])
        return {
            "formula": "offset + the sum of weight x ratio, where a matcher's ratio is read off its curve",
            "offset": _offset(state),
            "terms": {"weight": state["weights"]},
            "curves": np.stack([scores, state["ratios"]], 1),
        }


class QualityLogistic(Method):
    """Logistic regression in which each weight, and the offset, is a linear function of the qualities.

    A quality is standardised, and held within its training range. A missing one counts as average.
    """

    def fit(self, examples: Examples) -> State:
        count, whole = len(examples.mated) - examples.n_qualities, (examples.mated, examples.non_mated)
        centre = moments(examples.non_mated)[0]
        state = {"zero": centre[:count], "range": examples.extremes[:, count:], "mean": centre[count:]}
        state["scale"] = _inverse(examples.moments[1][count:])
        features = []
        for part in whole:
            scores, qualities = (own[0] for own in self._apart(state, part[None]))
            scores = np.vstack([np.nan_to_num(scores), np.ones(part.shape[1])])
            features.append((scores[:, None] * qualities).reshape(-1, part.shape[1]))
        weights, offset = fit_ratio(features[0], features[1], _PRIOR)
        state["steering"] = weights.reshape(
            count + 1, -1
        )  # [matcher and then the offset, 1 and then quality]
        terms = self._terms(state, examples.non_mated[None])[0][0]
        return state | _sum_state(np.ones(count), *moments(terms), offset)

    def needs(self, state: State) -> slice:
        return slice(len(state["zero"]))

    def fuse(self, state: State, scores: Array) -> Array:
        terms, shift = self._terms(state, scores)
        return _sum(state, terms) + shift

    def recipe(self, state: State, polarity: Array) -> dict[str, Any]:
        plain, slopes = state["steering"][:, 0], state["steering"][:, 1:] * state["scale"]
        return {
            "formula": "offset + the sum of weight x (score - centre). For each unit by which a quality lies "
            "above its mean, within its range, the weights and the offset grow by its slopes",
            "offset": _offset(state) + plain[-1],
            "terms": {"weight": polarity * plain[:-1], "centre": polarity * state["zero"]},
            "steering": {
                "mean": state["mean"],
                "range": state["range"].T,
                "slopes": (np.append(polarity, 1)[:, None] * slopes).T,
            },
        }

    def _apart(self, state: State, scores: Array) -> tuple[Array, Array]:
        """Return the scores about their non-mated means, and a row of ones above the qualities."""
        count, (low, high) = len(state["zero"]), state["range"][:, :, None]
        z = (scores[:, count:].clip(low, high) - state["mean"][:, None]) * state["scale"][:, None]
        qualities = np.hstack([np.ones_like(scores[:, :1]), np.where(np.isnan(z), 0, z)])
        return scores[:, :count] - state["zero"][:, None], qualities

    def _terms(self, state: State, scores: Array) -> tuple[Array, Array]:
        centred, qualities = self._apart(state, scores)
        weights = state["steering"] @ qualities
        return centred * weights[:, :-1], weights[:, -1]


def _sum_state(weights: Array, centre: Array, spread: Array, offset: float) -> State:
    variance = (weights * spread) ** 2
    # A matcher whose non-mated scores never vary still counts as present.
    variance += (weights != 0) * (1e-6 * variance.max() or 1)
    shift = np.array([offset + weights @ centre])
    return {"weights": weights, "centre": centre, "variance": variance, "offset": shift}


def _sum(state: State, terms: Array) -> Array:
    terms, fused = np.ascontiguousarray(terms), np.empty(terms.shape[::2])
    _add(terms, state["weights"], state["centre"], state["variance"], state["offset"][0], fused)
    return fused


def _offset(state: State) -> float:
    return float(state["offset"][0] - state["weights"] @ state["centre"])


def moments(scores: Array) -> tuple[Array, Array]:
    """Return the mean and standard deviation of each row, without NaN. A row with no score has zeros."""
    return Examples(scores, scores, surveyed(scores[None])).moments


def _inverse(values: Array) -> Array:
    return np.asarray(np.divide(1, values, out=np.zeros(len(values)), where=values > 0))


def _whole(scores: Array, centre: Array) -> Array:
    """Return the examples with no missing score. If those are few, a missing score adds nothing."""
    missing = np.isnan(scores)
    whole = ~missing.any(0)
    return scores.compress(whole, 1) if whole.mean() >= 0.5 else np.where(missing, centre, scores)


def _log_ratio(mated: Array, non_mated: Array) -> Array:
    """Return the log ratio of the densities at each knot, from scores given as positions among the knots."""
    knots = np.arange(_KNOTS)
    mated, non_mated = mated[~np.isnan(mated)], non_mated[~np.isnan(non_mated)]
    if not (len(mated) and len(non_mated)):
        return np.zeros(_KNOTS)
    # One width for both, so that smoothing does not itself make a difference between them.
    width = max(min(mated.std(), 2 * non_mated.std()) * len(mated) ** -0.2, 1.0)
    # Exponential tails, so that beyond the last example of a class the ratio changes at a steady pace.
    distances = np.abs(knots[:, None] - knots) / (width / 2)
    smoothing = (1 + distances) * np.exp(-distances)
    densities = [
        smoothing @ np.bincount(np.rint(part).astype(np.intp), minlength=_KNOTS) / len(part)
        for part in (mated, non_mated)
    ]
    ratio = np.log(densities[0] + 0.1 / len(mated)) - np.log(densities[1] + 0.1 / len(non_mated))
    # A higher score is never weaker evidence. The slight slope keeps the order of scores on a plateau.
    peak = int(np.argmax(densities[1]))
    below = np.minimum.accumulate(ratio[peak::-1])[:0:-1]
    return np.asarray(np.concatenate([below, np.maximum.accumulate(ratio[peak:])]) + (knots - peak) / _KNOTS)


def _compress(z: Array) -> Array:
    return np.asarray(z / np.sqrt(np.abs(z) + 1))


@kernel
def _interpolate(scores: Array, axes: Array, values: Array, curved: Array) -> None:
    """Beyond the training range a curve goes on with the slope of its last piece."""
    for probe in range(scores.shape[0]):
        for member in range(scores.shape[1]):
            mean, scale, low, density = axes[member, 0], axes[member, 1], axes[member, 2], axes[member, 3]
            row, curve, found = scores[probe, member], values[member], curved[probe, member]
            for identity in range(len(row)):
                z = (row[identity] - mean) * scale
                found[identity] = (z / np.sqrt(abs(z) + 1) - low) * density
            for identity in range(len(row)):
                position = found[identity]
                knot = int(min(position, _KNOTS - 2.0) if position > 0 else 0.0)
                found[identity] = curve[knot] + (position - knot) * (curve[knot + 1] - curve[knot])


@kernel
def _add(scores: Array, weights: Array, centre: Array, variance: Array, offset: float, fused: Array) -> None:
    present, whole = np.empty(scores.shape[2]), 0.0
    for share in variance:
        whole += share
    for probe in range(scores.shape[0]):
        sums = fused[probe]
        sums.fill(0)
        present.fill(0)
        for member in range(scores.shape[1]):
            row = scores[probe, member]
            weight = weights[member]
            mean = centre[member]
            share = variance[member]
            for identity in range(len(row)):
                known = row[identity] == row[identity]
                sums[identity] += weight * (row[identity] - mean) if known else 0.0
                present[identity] += share if known else 0.0
        for identity in range(len(sums)):
            stretch = np.sqrt(whole / present[identity]) if whole > 0 else 1.0
            sums[identity] = sums[identity] * stretch + offset  # With no member present, 0 x inf is NaN.
