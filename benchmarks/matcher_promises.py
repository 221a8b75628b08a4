"""How often intervals cover, and promises of a false match rate fail, where the true rates are known.

A non-mated score is standard normal: the sum of noise and a trait of each subject, whose spread is `habit`.
"""

import numpy as np
from scipy.stats import norm

from polyfuse.core.matchers.intervals import open_limits, subject_weights
from polyfuse.core.matchers.verification import Owners, Verification

SEEDS, SEPARATION = 1000, 3.0


def trial(rng, owners, habit, fmr, weights):
    count = owners.n_subjects
    traits = rng.normal(0, habit, count)
    noise = rng.normal(0, np.sqrt(1 - 2 * habit**2), len(owners.probe))
    non_mated = traits[owners.probe] + traits[owners.reference] + noise
    seen = Verification(owners, rng.normal(SEPARATION, 1, count), non_mated)
    point, promise = seen.det.at_fmr(fmr), seen.promise(fmr)
    eer = open_limits(seen.resample_eer(weights), count)
    fnmr = open_limits(seen.resample_fnmr(point, weights), count)
    return (
        eer[0] <= norm.sf(SEPARATION / 2) <= eer[1],
        fnmr[0] <= norm.cdf(norm.isf(fmr) - SEPARATION) <= fnmr[1],
        norm.sf(point.threshold) > fmr,
        bool(promise),
        bool(promise) and norm.sf(promise[0].threshold) > fmr,
    )


if __name__ == "__main__":
    print(
        "| Subjects | FMR | Habit | EER covered | FNMR covered | Read-off fails | Granted | Promise fails |"
    )
    print("|---" * 8 + "|")
    for count, fmr in ((60, 1e-2), (250, 1e-3)):
        probe, reference = np.nonzero(~np.eye(count, dtype=bool))
        owners, weights = Owners(np.arange(count), probe, reference, count), subject_weights(count, 0)
        for habit in (0, 0.3, 0.5):
            rates = np.mean(
                [trial(np.random.default_rng(seed), owners, habit, fmr, weights) for seed in range(SEEDS)], 0
            )
            print(
                f"| {count} | {fmr:g} | {habit:g} | " + " | ".join(f"{rate:.1%}" for rate in rates) + " |",
                flush=True,
            )
