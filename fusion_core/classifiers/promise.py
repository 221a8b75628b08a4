"""A promise of accuracy, recall or precision: which samples it sets aside, and what comes of testing it."""

from dataclasses import dataclass
from math import ceil
from typing import Any

import numpy as np
import scipy

from polyfuse.core.classifiers.census import Census
from polyfuse.core.codes import Array
from polyfuse.core.errors import InputError
from polyfuse.core.interfaces.dataset import Dataset
from polyfuse.core.metrics.metric import Goal
from polyfuse.core.verdict.comparison import next_period_interval
from polyfuse.core.verdict.confidence import RISK, at_or_above, boldest, easiest, holds, samples_needed

_AMPLE = 100  # Times the fewest samples that could carry the promise. More would be better spent on fitting.


@dataclass(frozen=True)
class Pledge:
    """What is asked. Its counts are [level, wrong or right], or [bin of odds, negative or positive]."""

    measure: str
    rate: float
    census: Census
    worth: float  # Of one decision, in independent ones. It is below 1 where decisions come in groups.
    n_relevant: int  # The samples that the rate can be about.

    @classmethod
    def of(cls, measure: str, rate: float, data: Dataset, census: Census, goal: Goal) -> "Pledge":
        if measure != "accuracy" and goal.positive is None:
            raise InputError(f"A promise of {measure} takes two classes, and there are {goal.n_classes:,}.")
        truth = data.read("truth")
        relevant = truth >= 0 if measure == "accuracy" else truth == goal.positive
        sizes = np.bincount(data.read("group")[relevant]).astype(float) if "group" in data else np.ones(1)
        # Kish's effective size, as if the decisions on a group were all alike.
        return cls(measure, rate, census, float(sizes.sum() / (sizes @ sizes)), int(relevant.sum()))

    @property
    def fewest(self) -> int:
        """The samples, or groups, with which a flawless fuser would carry the promise."""
        return ceil(
            round((samples_needed(self.rate) or 0) * self.census.n_units / (self.worth * self.n_relevant), 6)
        )

    @property
    def set_aside(self) -> int:
        """Half of the samples or groups; or none, if even a flawless half could not carry the promise."""
        half = self.census.n_units // 2
        return min(half, _AMPLE * self.fewest) if half >= self.fewest else 0

    def waiting(self) -> dict[str, Any]:
        """Return the entry of a promise that waits until the user says whether the order is time."""
        refusal = {"granted": False, "threshold": None, "cause": "order", "needed": None, "set_aside": 0}
        return {self.measure: self.rate, "risk": RISK, "unit": self.census.unit, **refusal}

    def trials(self, counts: Array) -> tuple[Array, Array]:
        """Return the decisions that the rate is about and the errors among them, at ever safer steps."""
        if self.measure != "recall":
            return at_or_above(counts)
        positives = counts[..., 1].sum(-1, keepdims=True)
        missed = positives - at_or_above(counts[..., 1:])[0]
        return np.broadcast_to(positives, missed.shape), missed[..., ::-1]

    def settle(self, expected: Array, tested: Array) -> tuple[int | None, dict[str, Any]]:
        """Return the boldest step that keeps the promise, if any, and the promise's entry in the summary.

        `tested` has counts[period, ...]: of the rows set aside, or of each period that was predicted.
        """
        sizes, errors = self.trials(tested)
        safe = holds(self.rate, sizes.sum(0) * self.worth, errors.sum(0) * self.worth)
        steady = safe & self._holds_next(sizes, errors) if len(tested) > 1 else safe
        start = len(safe) - 1 if self.measure == "recall" else easiest(self.rate, *self.trials(expected))
        entry = {self.measure: self.rate, "risk": RISK, "unit": self.census.unit}
        if (step := boldest(steady, start)) is None:
            return None, entry | self._refusal(
                tested.sum(0) if tested.any() else expected, drifts=bool(safe[start])
            )
        found = {"granted": True, "accepted": int(sizes[:, step].sum()), "errors": int(errors[:, step].sum())}
        return len(safe) - 1 - step if self.measure == "recall" else step, entry | found

    def _holds_next(self, sizes: Array, errors: Array) -> Array:
        odds = scipy.special.logit((errors + 0.5) / (sizes + 1))
        bounds = np.array([next_period_interval(own, tail=RISK)[1] for own in odds.T])
        return bounds <= float(scipy.special.logit(1 - self.rate))

    def _refusal(self, counts: Array, *, drifts: bool) -> dict[str, Any]:
        sizes, errors = self.trials(counts)
        relevant = counts.sum() if self.measure == "accuracy" else counts[:, 1].sum()
        # Half of the data is tested, and only a part of that counts at a threshold.
        units = 2 * relevant * self.census.n_units / (self.worth * self.n_relevant)
        needs = [
            needed * units / size
            for size, wrong in set(zip(sizes, errors, strict=True))
            if size and (needed := samples_needed(self.rate, wrong / size))
        ]
        least = 2 * self.census.n_units if self.set_aside else 2 * self.fewest
        return {
            "granted": False,
            "threshold": None,
            "cause": "drift" if drifts else "too few samples" if needs else "too many errors",
            "needed_at_least": 2 * self.fewest,
            "needed": max(ceil(min(needs)), least) if needs and not drifts else None,
        }
