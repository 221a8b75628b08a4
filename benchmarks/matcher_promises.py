"""How often intervals cover, and promises of a false match rate fail, where the true rates are known.

A non-mated score is standard normal: the sum of noise and a trait of each subject, whose spread is `habit`.
In the uneven rows, one subject in fifty probes 30 times as often as the others, and scores 0.7 higher.
"""

import numpy as np
from scipy.optimize import brentq
from scipy.stats import norm

from polyfuse.core.matchers.aim import Aim
from polyfuse.core.matchers.intervals import subject_weights
from polyfuse.core.matchers.performance import estimates_of, verified
from polyfuse.core.matchers.verification import Owners, Verification

SEEDS, SEPARATION = 1000, 3.0
BUSY, OFTEN, HIGHER, TRIALS = 0.02, 30, 0.7, 20
CALIBRATION, ODDS = np.array([SEPARATION, -(SEPARATION**2) / 2]), 19
HEADINGS = ["EER", "FNMR", "minDCF", "actDCF", "Cllr", "FMR", "Read-off fails", "Granted", "Promise fails"]


def true_fmr(threshold, uneven):
    share = uneven * BUSY * OFTEN / (BUSY * OFTEN + 1 - BUSY)
    return (1 - share) * norm.sf(threshold) + share * norm.sf(threshold - HIGHER)


def true_figures(fmr, uneven):
    grid = np.linspace(-8, 12, 20_001)
    fnmrs, fmrs, ratios = norm.cdf(grid - SEPARATION), true_fmr(grid, uneven), np.polyval(CALIBRATION, grid)
    bits = np.gradient(fnmrs) @ np.logaddexp(0, -ratios) - np.gradient(fmrs) @ np.logaddexp(0, ratios)
    return {
        "eer": fnmrs[np.abs(fnmrs - fmrs).argmin()],
        f"fnmr_at_fmr_{fmr:g}": norm.cdf(brentq(lambda t: true_fmr(t, uneven) - fmr, 0, 9) - SEPARATION),
        "min_dcf_0.05": (fnmrs + ODDS * fmrs).min(),
        "act_dcf_0.05": np.interp(np.log(ODDS), ratios, fnmrs + ODDS * fmrs),
        "cllr": bits / (2 * np.log(2)),
    }


def comparisons(rng, count, habit, uneven):
    busy = (rng.random(count) < BUSY) & uneven
    if uneven:
        probe = np.repeat(np.arange(count), TRIALS * np.where(busy, OFTEN, 1))
        reference = (probe + rng.integers(1, count, len(probe))) % count
    else:
        probe, reference = np.nonzero(~np.eye(count, dtype=bool))
    traits, noise = rng.normal(0, habit, count), rng.normal(0, np.sqrt(1 - 2 * habit**2), len(probe))
    non_mated = traits[probe] + traits[reference] + noise + HIGHER * busy[probe]
    owners = Owners(np.arange(count), probe, reference, count)
    return Verification(owners, rng.normal(SEPARATION, 1, count), non_mated)


def trial(seen, fmr, uneven, truth, weights):
    found = estimates_of([verified(seen, weights, Aim(), CALIBRATION)], weights, seen.owners.n_subjects, 0)
    promise, (low, high) = seen.promise(fmr), seen.errors_at(norm.isf(fmr))[1].interval
    return (
        *(found[name][1][0] <= value <= found[name][1][1] for name, value in truth.items()),
        low <= true_fmr(norm.isf(fmr), uneven) <= high,
        true_fmr(seen.det.at_fmr(fmr).threshold, uneven) > fmr,
        bool(promise),
        bool(promise) and true_fmr(promise[0].threshold, uneven) > fmr,
    )


if __name__ == "__main__":
    print("| " + " | ".join(["Subjects", "FMR", "Habit", *HEADINGS]) + " |\n" + "|---" * 12 + "|")
    even = [(count, fmr, habit, False) for count, fmr in ((60, 1e-2), (250, 1e-3)) for habit in (0, 0.3, 0.5)]
    for count, fmr, habit, uneven in [*even, (300, 1e-2, 0.3, True), (1000, 1e-2, 0.3, True)]:
        truth, weights = true_figures(fmr, uneven), subject_weights(count, 0)
        runs = (comparisons(np.random.default_rng(seed), count, habit, uneven) for seed in range(SEEDS))
        rates = np.mean([trial(seen, fmr, uneven, truth, weights) for seen in runs], 0)
        cells = [f"{count:,}" + ", uneven" * uneven, f"{fmr:g}", f"{habit:g}", *(f"{r:.1%}" for r in rates)]
        print("| " + " | ".join(cells) + " |", flush=True)
