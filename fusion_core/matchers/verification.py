"""Verification errors by subject: how sure a rate is, and which false match rate can be promised."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import betaincinv, stdtrit

from polyfuse.core.codes import Array
from polyfuse.core.matchers.det import Det, OperatingPoint

PROMISE_ERRORS = 30  # How false matches cluster shows only in a few dozen of them.
PROMISE_SUBJECTS = 30


@dataclass(frozen=True)
class Owners:
    """Whose comparisons these are, as codes below `n_subjects`. A non-mated comparison has two owners."""

    mated: Array
    probe: Array
    reference: Array
    n_subjects: int

    def count_mated(self, chosen: Array | slice = slice(None)) -> Array:
        return np.bincount(self.mated[chosen], minlength=self.n_subjects)

    def count_non_mated(self, chosen: Array | slice) -> Array:
        probe, reference = self.probe[chosen], self.reference[chosen]
        counts = [
            np.bincount(side, minlength=self.n_subjects) for side in (probe, reference[reference != probe])
        ]
        return np.add(*counts)

    @cached_property
    def exposure(self) -> Array:
        """The share of the non-mated comparisons that each subject takes part in."""
        return self.count_non_mated(slice(None)) / len(self.probe)


@dataclass(frozen=True)
class Verification:
    owners: Owners
    mated: Array
    non_mated: Array

    @cached_property
    def det(self) -> Det:
        return Det(self.mated, self.non_mated)

    def false_matches(self, threshold: float) -> Array:
        """Return how many each subject takes part in."""
        return self.owners.count_non_mated(np.flatnonzero(self.non_mated >= threshold))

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

    def promise(self, fmr: float, n_subjects: int, n_rules: int = 1) -> tuple[OperatingPoint, float] | None:
        """Return the most lenient point whose FMR is at most `fmr` at 95% confidence, and its bound.

        The bound is Clopper and Pearson's, on as many independent comparisons as these subjects are worth.
        Thresholds are tried from strict to lenient, until one fails. If this rule was picked from
        `n_rules` with these subjects in view, they share the risk, so the bound holds for any pick.
        """
        allowed = fmr * self.det.n_non_mated
        if allowed < PROMISE_ERRORS or n_subjects < PROMISE_SUBJECTS:
            return None
        clustering = self._clustering(self.det.at_fmr(fmr), n_subjects)
        granted = None
        for errors in np.unique(np.linspace(0, allowed, 41).astype(int)):
            point = self.det.at_false_matches(errors)
            effect = max(clustering, self._clustering(point, n_subjects))
            seen, size = point.false_matches / effect, point.non_mated / effect
            if (bound := float(betaincinv(seen + 1, size - seen, 1 - 0.05 / n_rules))) > fmr:
                break
            granted = point, bound
        return granted

    def _clustering(self, point: OperatingPoint, n_subjects: int) -> float:
        """Return how many times the variance of the false matches exceeds that of independent ones."""
        surplus = self._surplus(point)
        # The variance is itself unsure when few subjects make it up (Satterthwaite's degrees of freedom).
        variance = float(surplus @ surplus)
        freedom = np.clip(variance**2 / max(float(np.sum(surplus**4)), 1e-300), 2, n_subjects - 1)
        unsure = (stdtrit(freedom, 0.95) / stdtrit(np.inf, 0.95)) ** 2
        return max(float(unsure * variance / max(point.false_matches, 1)), 2.0)

    def _surplus(self, point: OperatingPoint) -> Array:
        return np.asarray(self.false_matches(point.threshold) - point.false_matches * self.owners.exposure)

    def _resample(self, point: OperatingPoint, weights: Array) -> tuple[Array, Array]:
        """Return each resample's FNMR at this threshold, and its FMR as a multiple of the one seen."""
        counts = [
            self.owners.count_mated(part) for part in (self.mated < point.threshold, ~np.isnan(self.mated))
        ]
        misses, attempts, surplus = np.stack([*counts, self._surplus(point)]) @ weights.T
        return misses / attempts, np.exp((surplus - surplus.mean()) / max(point.false_matches, 1))
