"""The errors at one threshold, in all and by kind of trial or by group, with their intervals."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.special import ndtri

from polyfuse.core.codes import Array
from polyfuse.core.matchers.panel import Population
from polyfuse.core.matchers.verification import Errors, Verification
from polyfuse.core.verdict.comparison import rate_interval, worst_ratio

Counted = dict[str, Errors]  # By the name of the rate.
ByGroup = dict[str, list[Counted]]  # For each threshold's name, by group.


def count_errors(seen: Verification, threshold: float) -> Counted:
    counted = dict(zip(("fnmr", "fmr"), seen.errors_at(threshold), strict=True))
    return counted | {f"{kind}_fmr": part.errors_at(threshold)[1] for kind, part in seen.by_attack.items()}


def count_by_group(seen: Verification, thresholds: dict[str, float], n_groups: int) -> ByGroup:
    counted: ByGroup = {name: [] for name in thresholds}
    for part in seen.by_group(n_groups):
        for name, threshold in thresholds.items():
            counted[name].append(dict(zip(("fnmr", "fmr"), part.errors_at(threshold), strict=True)))
    return counted


def describe_errors(tests: Sequence[Counted], subjects: Population, rounds: int = 1) -> dict[str, Any]:
    """Return each rate with its interval and its counts. A round of tests holds each subject out once."""
    found: dict[str, Any] = {}
    for name in dict.fromkeys(name for test in tests for name in test):
        errors = Errors.pooled([test[name] for test in tests if name in test], rounds)
        if errors.total:
            interval = _miss_interval(errors, subjects) if name == "fnmr" else errors.interval
        found[name] = errors.count / errors.total if errors.total else None
        found[f"{name}_interval"] = interval if errors.total else None
        found[f"{name}_counts"] = round(errors.count, 1 if errors.count % 1 else None), round(errors.total)
    return found


def describe_groups(
    tests: Sequence[ByGroup], names: Array, subjects: Population, rounds: int = 1
) -> dict[str, dict[str, Any]]:
    """Return, for each threshold that all tests have, every group's rates and how far they lie apart."""
    described = {}
    for point in (point for point in tests[0] if all(point in test for test in tests)):
        groups = {
            str(name): describe_errors([test[point][at] for test in tests], subjects, rounds)
            for at, name in sorted(enumerate(names.tolist()), key=lambda pair: pair[1])
        }
        described[point] = {"groups": groups, "worst_ratio": {r: _worst(groups, r) for r in ("fmr", "fnmr")}}
    return described


def _miss_interval(errors: Errors, subjects: Population) -> tuple[float, float]:
    tested = errors.exposure > 0
    per_unit = subjects.n_mated / np.count_nonzero(subjects.has_mated)
    independent = min(tested.sum() * per_unit, errors.total)
    return rate_interval(errors.by_unit[tested], errors.exposure[tested], n_independent=max(independent, 1))


def _worst(groups: dict[str, dict[str, Any]], rate: str) -> dict[str, Any] | None:
    """The highest rate over the lowest. Luck can make that large in small groups, but not `at_least`."""
    rates = {name: group[rate] for name, group in groups.items() if group[rate] is not None}
    if not (found := worst_ratio(rates)):
        return None
    # Among many groups, some intervals would miss by chance. So each is stretched about its rate.
    stretch, floor, ceiling = max(ndtri(1 - 0.1 / len(rates)) / 1.96, 1), 0.0, np.inf
    for name, value in rates.items():
        low, high = groups[name][f"{rate}_interval"]
        floor = max(floor, value * (low / value) ** stretch if value else 0)
        ceiling = min(ceiling, value * (high / value) ** stretch if value else high * stretch**2)
    return found | {"at_least": max(floor / ceiling, 1.0)}
