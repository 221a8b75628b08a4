"""Verification errors by subject: how sure a rate is, and which false match rate can be promised."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from scipy.special import betaincinv

from polyfuse.core.codes import Array
from polyfuse.core.matchers.det import Det, OperatingPoint
from polyfuse.core.matchers.hull import Hull
from polyfuse.core.matchers.intervals import unsureness

PROMISE_ERRORS = 30  # How false matches cluster shows only in a few dozen of them.
_ALL = slice(None)


@dataclass(frozen=True)
class Owners:
    """Whose comparisons these are, as codes below `n_subjects`. A non-mated comparison has two owners."""

    mated: Array
    probe: Array
    reference: Array
    n_subjects: int
    # The data's `spoof` and `by`, if it has them: of the mated comparisons, and of the non-mated ones.
    traits: dict[str, tuple[Array, Array]] = field(default_factory=dict)

    def count_mated(self, chosen: Array | slice = _ALL, weights: Array | None = None) -> Array:
        return np.bincount(self.mated[chosen], weights, self.n_subjects)

    def count_non_mated(self, chosen: Array | slice, weights: Array | None = None) -> Array:
        probe, reference = self.probe[chosen], self.reference[chosen]
        other = reference != probe
        seconds = np.bincount(reference[other], None if weights is None else weights[other], self.n_subjects)
        return np.bincount(probe, weights, self.n_subjects) + seconds

    @cached_property
    def exposure(self) -> Array:
        """The share of the non-mated comparisons that each subject takes part in."""
        return self.count_non_mated(_ALL) / max(len(self.probe), 1)


@dataclass(frozen=True)
class Errors:
    count: float
    total: float  # The comparisons that could have gone wrong in this way.
    by_unit: Array  # The errors that each subject takes part in,
    exposure: Array  # and the comparisons.

    @classmethod
    def pooled(cls, tests: Sequence["Errors"], rounds: int = 1) -> "Errors":
        columns = zip(*(vars(one).values() for one in tests), strict=True)
        return cls(*(np.sum(column, axis=0) / rounds for column in columns))

    @property
    def surplus(self) -> Array:
        return self.by_unit - self.exposure * (self.count / self.total)

    def clustering(self, level: float = 0.95) -> float:
        """Return how many times the variance of false matches exceeds that of independent ones."""
        surplus = self.surplus
        return max(unsureness(surplus, level) ** 2 * float(surplus @ surplus) / max(self.count, 1), 2.0)

    def limits(self, clustering: float, tail: float) -> tuple[float, float]:
        """Return Clopper and Pearson's, on as many independent comparisons as these are worth."""
        wrong, right = self.count / clustering, (self.total - self.count) / clustering
        low = betaincinv(wrong, right + 1, tail) if wrong else 0.0
        return float(low), float(betaincinv(wrong + 1, right, 1 - tail) if right else 1.0)

    @property
    def interval(self) -> tuple[float, float]:
        """The 95% interval of a false match rate."""
        return self.limits(self.clustering(0.975), 0.025)


@dataclass(frozen=True)
class Verification:
    owners: Owners
    mated: Array
    non_mated: Array
    _matched: list[tuple[float, Array, Array]] = field(default_factory=list, init=False, repr=False)

    @cached_property
    def det(self) -> Det:
        return Det(self.mated, self.non_mated)

    @cached_property
    def hull(self) -> Hull:
        return Hull(self.mated, self.non_mated)

    @cached_property
    def by_attack(self) -> dict[str, "Verification"]:
        """Where there are spoofs: the mated comparisons against the impostors alone, and against them."""
        if "spoof" not in self.owners.traits:
            return {}
        spoof, scored = self.owners.traits["spoof"][1], ~np.isnan(self.non_mated)
        kinds = {"impostor": scored & ~spoof, "spoof": scored & spoof}
        return {kind: self._part(_ALL, chosen) for kind, chosen in kinds.items() if chosen.any()}

    def by_group(self, n_groups: int) -> Iterator["Verification"]:
        mated, non_mated = self.owners.traits["by"]
        return (self._part(mated == group, non_mated == group) for group in range(n_groups))

    def errors_at(self, threshold: float) -> tuple[Errors, Errors]:
        """Return the false non-matches and the false matches. Failures are left out."""
        owners, (attempts, total) = self.owners, self._scored
        misses, wrong = owners.count_mated(self.mated < threshold), self._matches(threshold)
        return (
            Errors(int(misses.sum()), int(attempts.sum()), misses, attempts),
            Errors(len(wrong), total, owners.count_non_mated(wrong), owners.exposure * total),
        )

    def resample_fnmr(self, point: OperatingPoint, weights: Array) -> Array:
        """Return the FNMR for each row of weights[resample, subject], with the threshold set anew each time.

        A resample with more false matches would get a stricter threshold: the curve tells what that costs.
        """
        fnmr, excess = self._resample(point, weights)
        curve = self.det.fmr[::-1], self.det.fnmr[::-1]
        cost = np.interp(point.fmr / excess, *curve) - np.interp(point.fmr, *curve)
        return np.asarray(np.clip(fnmr + (cost if point.false_matches else 0), 0, 1))

    def resample_eer(self, weights: Array) -> Array:
        """Return where the curve crosses the diagonal, once each axis is scaled as the resample has it."""
        point, det = self.det.at_eer(), self.det
        fnmr, excess = self._resample(point, weights)
        scale = fnmr / point.fnmr if point.fnmr else np.ones(len(weights))
        known = det.fmr + det.fnmr > 0
        total = (det.fmr + det.fnmr)[known]

        def crossing(fmr_scale: Array, fnmr_scale: Array) -> Array:
            lean = fmr_scale / (fmr_scale + fnmr_scale)
            return np.asarray(np.interp(lean, det.fnmr[known] / total, total) * lean * fnmr_scale)

        return np.asarray(np.clip(crossing(excess, scale) * det.eer / crossing(*np.ones((2, 1))), 0, 1))

    def promise(self, fmr: float, n_rules: int = 1) -> tuple[OperatingPoint, float] | None:
        """Return the most lenient point whose FMR is at most `fmr` at 95% confidence, and its bound.

        Thresholds are tried from strict to lenient, until one fails. If this rule was picked from
        `n_rules` with these subjects in view, they share the risk, so the bound holds for any pick.
        """
        allowed = fmr * self.det.n_non_mated
        if allowed < PROMISE_ERRORS:
            return None
        clustering = self.errors_at(self.det.at_fmr(fmr).threshold)[1].clustering()
        granted = None
        for count in np.unique(np.linspace(0, allowed, 41).astype(int)):
            point = self.det.at_false_matches(count)
            errors = self.errors_at(point.threshold)[1]
            if (bound := errors.limits(max(clustering, errors.clustering()), 0.05 / n_rules)[1]) > fmr:
                break
            granted = point, bound
        return granted

    @cached_property
    def _scored(self) -> tuple[Array, int]:
        failures = np.count_nonzero(np.isnan(self.non_mated))
        return self.owners.count_mated(~np.isnan(self.mated)), len(self.non_mated) - int(failures)

    def _matches(self, threshold: float) -> Array:
        """Return the places of the false matches. They are among those of any more lenient threshold."""
        for lenient, places, scores in self._matched:
            if lenient <= threshold:
                return np.asarray(places[scores >= threshold])
        places = np.flatnonzero(self.non_mated >= threshold)
        if len(places) < len(self.non_mated) / 8:
            self._matched[:] = [(threshold, places, self.non_mated[places])]
        return places

    def _part(self, mated: Array | slice, non_mated: Array) -> "Verification":
        own = self.owners
        owners = Owners(own.mated[mated], own.probe[non_mated], own.reference[non_mated], own.n_subjects)
        return Verification(owners, self.mated[mated], self.non_mated[non_mated])

    def _resample(self, point: OperatingPoint, weights: Array) -> tuple[Array, Array]:
        """Return each resample's FNMR at this threshold, and its FMR as a multiple of the one seen."""
        missed, matched = self.errors_at(point.threshold)
        misses, attempts, surplus = np.stack([missed.by_unit, missed.exposure, matched.surplus]) @ weights.T
        return misses / attempts, np.exp((surplus - surplus.mean()) / max(point.false_matches, 1))
