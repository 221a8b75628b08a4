"""An accuracy promise: which samples it sets aside, and what comes of testing it."""

from math import ceil
from typing import Any

from polyfuse.core.classifiers.design import Census
from polyfuse.core.codes import Array
from polyfuse.core.verdict.confidence import RISK, at_or_above, promise_accuracy, samples_needed

_AMPLE = 100  # Times the fewest samples that could carry the promise. More would be better spent on fitting.


def units_to_set_aside(target: float, census: Census) -> int:
    """Return half the samples or groups; or none, if even a flawless half could not carry the promise."""
    fewest = samples_needed(target) or 0
    return min(census.n_units // 2, _AMPLE * fewest) if census.n_units // 2 >= fewest else 0


def settle_promise(
    target: float, expected: Array, calibration: Array, confidence: Array, set_aside: int, census: Census
) -> tuple[int | None, dict[str, Any]]:
    """Return the least level that the fuser may accept, and the promise's entry in the summary."""
    promise = promise_accuracy(target, expected, calibration)
    entry = {"accuracy": target, "risk": RISK, "set_aside": set_aside, "unit": census.unit}
    if promise.level is not None:
        return promise.level, {
            **entry,
            "granted": True,
            "threshold": confidence[promise.level],
            "coverage": promise.accepted / set_aside,
            "accepted": promise.accepted,
            "errors": promise.errors,
        }
    counts, total = (calibration, set_aside) if set_aside else (expected, census.class_sizes.sum())
    accepted, errors = at_or_above(counts)
    # Half of the data calibrates, and only the accepted part of that counts.
    needs = [
        2 * needed * total / size
        for size, wrong in dict(zip(accepted, errors, strict=True)).items()
        if size and (needed := samples_needed(target, wrong / size))
    ]
    fewest = 2 * (samples_needed(target) or 0)
    return None, {
        **entry,
        "granted": False,
        "threshold": None,
        "needed_at_least": fewest,
        "needed": max(ceil(min(needs)), 2 * census.n_units if set_aside else fewest) if needs else None,
    }
