"""What the user wants of matchers: the figure that picks the rule, and where the threshold goes."""

import math
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from polyfuse.core.codes import Array
from polyfuse.core.errors import InputError, listing
from polyfuse.core.request import Request

if TYPE_CHECKING:
    from polyfuse.core.matchers.verification import Verification

# Besides accuracy. Less is better.
MATCHER_METRICS = {
    "eer": "EER",
    "min-dcf": "minDCF",
    "act-dcf": "actDCF",
    "cllr": "Cllr",
    "min-cllr": "minimum Cllr",
}
_MISS, _FALSE_MATCH = ("mated", "non-mated"), ("non-mated", "mated")
CALIBRATED = ("act-dcf", "cllr")  # These judge the calibration too, so they always take a split.


@dataclass(frozen=True)
class Aim:
    metric: str | None = None
    priors: tuple[float, ...] = (0.05, 0.01)  # Of a mated trial. The metric uses the first.
    miss_cost: float = 1.0
    false_match_cost: float = 1.0
    fmr: float | None = None  # The promise that is asked for.

    @classmethod
    def of(cls, request: Request, kind: str) -> "Aim":
        if request.metric not in (None, "accuracy", *MATCHER_METRICS):
            choices = listing(["accuracy", *MATCHER_METRICS], 9)
            raise InputError(f"'{request.metric}' is not a metric for matchers. Choose from {choices}.")
        promised = request.promised(kind)
        priors = tuple(dict.fromkeys(request.prior)) or cls.priors
        costs = {_MISS: 1.0, _FALSE_MATCH: 1.0} | {
            (true.lower(), said.lower()): cost for (true, said), cost in (request.error_costs or {}).items()
        }
        miss, false_match = costs.pop(_MISS), costs.pop(_FALSE_MATCH)
        if not min(miss, false_match) > 0 or any(
            cost or true != said for (true, said), cost in costs.items()
        ):
            raise InputError(
                "For matchers, `error_costs` has a positive cost for true 'mated' predicted 'non-mated', and "
                "one for the reverse. Nothing else has a cost."
            )
        return cls(request.metric, priors, miss, false_match, promised[1] if promised else None)

    @property
    def is_about_costs(self) -> bool:
        return replace(self, metric=None, fmr=None) != Aim() or self.metric not in (None, "accuracy", "eer")

    def odds(self, prior: float | None = None) -> float:
        """Return what FMR weighs in the detection cost, if FNMR weighs 1.

        >>> round(Aim(priors=(0.01,), miss_cost=10).odds(), 1)
        9.9
        """
        prior = prior or self.priors[0]
        return self.false_match_cost * (1 - prior) / (self.miss_cost * prior)

    @property
    def key(self) -> str | None:
        """The metric's name among the losses, if it is one."""
        if self.metric not in MATCHER_METRICS:
            return None
        return self.metric.replace("-", "_") + f"_{self.priors[0]:g}" * self.metric.endswith("dcf")

    @property
    def setting(self) -> str:
        """What the threshold is set for."""
        if self.fmr:
            return "fmr"
        return {"min-dcf": "min-dcf", "act-dcf": "bayes", "cllr": "bayes", "min-cllr": "bayes"}.get(
            self.metric or "", "eer"
        )

    @property
    def calibration_prior(self) -> float:
        """A calibration that is judged at one threshold attends to the scores near it."""
        return 1 / (1 + self.odds()) if self.metric == "act-dcf" else 0.5

    def bayes_threshold(self, calibration: Array, prior: float | None = None) -> float:
        """Return the score from which a match is the cheaper decision, if the calibration is right."""
        slope, offset = calibration
        needed = math.log(self.odds(prior)) - offset
        return float(needed / slope) if slope > 0 else math.copysign(math.inf, needed)

    def threshold(self, seen: "Verification", calibration: Array) -> float:
        if self.fmr:
            return seen.det.at_false_matches(int(self.fmr * seen.det.n_non_mated)).threshold
        if self.setting == "min-dcf":
            return seen.det.at_false_matches(seen.hull.cheapest(self.odds())[1]).threshold
        return self.bayes_threshold(calibration) if self.setting == "bayes" else seen.det.at_eer().threshold
