"""From the tasks' figures to what summary.json says."""

import math
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from functools import partial
from typing import Any

import numpy as np

from polyfuse.core.codes import REJECTED, Array
from polyfuse.core.interfaces.dataset import Dataset
from polyfuse.core.matchers.det import OperatingPoint, scores_needed
from polyfuse.core.matchers.experiment import Attempt
from polyfuse.core.matchers.intervals import open_limits
from polyfuse.core.matchers.matcher_rules import MATCHER_RULES
from polyfuse.core.matchers.panel import Panel
from polyfuse.core.matchers.performance import RATES, Figures, Tuning
from polyfuse.core.matchers.verification import PROMISE_ERRORS, PROMISE_SUBJECTS
from polyfuse.core.verdict.comparison import Interval, rate_interval
from polyfuse.core.verdict.recommendation import Criterion, recommend


@dataclass(frozen=True)
class Evidence:
    everyone: Panel
    splits: list[Array]  # The training units of each.
    whole: dict[str, Figures]  # By rule, on all the data.
    members: list[Figures]  # Each matcher alone, on all the data.
    tested: list[dict[str, Figures]]  # For each split, by rule.

    @property
    def is_split(self) -> bool:
        """With one matcher, or rules that fit nothing, all the data is held out already."""
        return bool(self.splits) and (len(self.members) > 1 or len(self.whole) > 1)

    def held_out(self, rule: str) -> list[Figures]:
        if self.is_split:
            return [split[rule] for split in self.tested]
        if MATCHER_RULES[rule].needs_gallery:
            return [self.whole[rule]]
        return [max(self.members, key=lambda figures: figures.hits.sum())]

    def decisions(self, rule: str) -> list[Figures]:
        """The figures behind `accuracy`. For trials it takes a threshold, which is fitted."""
        by_threshold = self.splits and not self.everyone.has_gallery
        return [split[rule] for split in self.tested] if by_threshold else self.held_out(rule)


def findings_of(evidence: Evidence, asked: list[str], seed: int) -> dict[str, Any]:
    data, subjects = evidence.everyone.data, evidence.everyone.subjects
    names, polarity = data.read("member").tolist(), data.read("polarity")
    rules = {rule: _describe_rule(evidence, rule, seed) for rule in evidence.whole}
    members = {
        name: _describe([figures], [figures], evidence, seed) | describe_points(figures, sign)
        for name, figures, sign in zip(names, evidence.members, polarity, strict=True)
    }
    held = evidence.held_out(next(iter(rules)))
    findings = {
        **_choose(evidence, asked, seed),
        "protocol": "cv" if evidence.is_split else "probes",
        "task": "identification" if evidence.everyone.has_gallery else "verification",
        "splits": len(evidence.splits),
        "subjects": subjects.n_mated if subjects.known else None,
        "comparisons": {"mated": evidence.everyone.n_mated, "non_mated": evidence.everyone.n_non_mated},
        "rules": rules,
        "members": members,
        "non_mated_scores_needed": {
            f"{rate:g}": scores_needed(rate) for rate in RATES if any(rate not in one.points for one in held)
        },
    }
    if evidence.everyone.has_gallery:
        units = subjects.references[evidence.everyone.columns[evidence.everyone.starts]]
        tested = (
            np.mean([np.sum(~training[units]) for training in evidence.splits])
            if evidence.is_split
            else len(units)
        )
        findings["gallery"] = {"all": len(units), "tested": round(tested)}
        findings["not_enrolled"] = int(np.sum(subjects.truth == REJECTED))
    if evidence.is_split:
        picks = np.concatenate([split[findings["recommended"]].used for split in evidence.tested])
        findings["picked"] = dict(
            zip(names, np.bincount(picks, minlength=len(names)) / len(evidence.tested), strict=True)
        )
    return findings


def describe_promise(attempt: Attempt | None, fmr: float, data: Dataset) -> dict[str, Any]:
    refused = {"fmr": fmr, "granted": False, "threshold": None}
    if attempt is None:
        reason = (
            f"It takes {PROMISE_SUBJECTS} or more subjects, and files that say whose comparisons these are."
        )
        return {**refused, "reason": reason}
    seen = {"non_mated": attempt.n_non_mated, "subjects": attempt.n_subjects}
    if attempt.granted:
        point, bound = attempt.granted
        sign = attempt.fusion.sign(data.read("polarity"))
        found = {"threshold": sign * point.threshold, "bound": bound, "false_matches": point.false_matches}
        return {**refused, "granted": True, **found, "fnmr": point.fnmr, **seen}
    needed = math.ceil(round(PROMISE_ERRORS / fmr, 6))
    enough = attempt.n_non_mated >= needed and attempt.n_subjects >= PROMISE_SUBJECTS
    cause = (
        "A few subjects cause so many of the false matches that it takes more subjects"
        if enough
        else f"It takes {needed:,} non-mated comparisons among {PROMISE_SUBJECTS} or more subjects"
    )
    reason = (
        f"{cause} who had no part in fitting; there are {attempt.n_non_mated:,} among {attempt.n_subjects:,}."
    )
    return {**refused, **seen, "non_mated_needed": None if enough else needed, "reason": reason}


def _choose(evidence: Evidence, asked: list[str], seed: int) -> dict[str, Any]:
    """Rank 1 alone saturates, so rules that also verify are chosen by their merit over all criteria."""
    eligible = [rule for rule in asked if not MATCHER_RULES[rule].needs_gallery] or asked

    def margin(rule: str, other: str) -> float:
        """With many mated scores, the luck of where a threshold falls matters more than theirs."""
        return 1.96 * float(np.std(_errors(evidence.held_out(rule)) - _errors(evidence.held_out(other))))

    accuracy = Criterion(partial(_per_unit, evidence.decisions, "hits", "attempts"))
    merit = Criterion(partial(_per_unit, evidence.held_out, "merit", "mated"), margin)
    verdict = recommend(accuracy if MATCHER_RULES[eligible[0]].needs_gallery else merit, eligible, seed=seed)
    # Choosing by accuracy itself would flatter it most, so that correction is on the safe side.
    luck = accuracy.luck(verdict.recommended, eligible, seed)
    estimate, interval = _accuracy(evidence.decisions(verdict.recommended), evidence, luck)
    gain = {"rule": verdict.leader, "estimate": verdict.gain, "interval": verdict.gain_interval}
    return {
        "recommended": verdict.recommended,
        "metric": "accuracy",
        "estimate": estimate,
        "interval": interval,
        "fuse": verdict.fuse and len(evidence.members) > 1,
        "tied": verdict.tied,
        **({"gain": gain} if evidence.is_split else {}),
    }


def _accuracy(decisions: list[Figures], evidence: Evidence, less: float = 0.0) -> tuple[float, Interval]:
    hits, sizes = _per_unit(lambda _: decisions, "hits", "attempts", [""])
    subjects = evidence.everyone.subjects
    independent = max(subjects.n_mated, len(sizes)) if subjects.known else int(sizes.sum())
    interval = rate_interval(hits[:, 0], sizes, n_independent=independent, less=less)
    return max(hits.sum() / sizes.sum() - less, 0.0), interval


def _errors(splits: list[Figures]) -> Array:
    """Return, for each resample, what verification errors take off the merit."""
    return np.asarray(
        np.mean([np.sum([*one.resampled.values()], axis=0) / one.criteria for one in splits], axis=0)
    )


def _per_unit(
    tests_of: Callable[[str], list[Figures]], count: str, size: str, names: Sequence[str]
) -> tuple[Array, Array]:
    """Return counts[unit, rule] and sizes[unit], as means over the splits that tested each unit."""
    rules = list(map(tests_of, names))
    sizes = np.array([getattr(figures, size) for figures in rules[0]])
    counts = np.array([sum(getattr(figures, count) for figures in splits) for splits in rules]).T
    turns = np.count_nonzero(sizes, axis=0)
    tested = turns > 0
    return counts[tested] / turns[tested, None], sizes.sum(0)[tested] / turns[tested]


def _describe_rule(evidence: Evidence, rule: str, seed: int) -> dict[str, Any]:
    whole, splits = evidence.whole[rule], [split[rule] for split in evidence.tested]
    found = _describe(evidence.held_out(rule), evidence.decisions(rule), evidence, seed)
    found["apparent"] = whole.hits.sum() / whole.attempts.sum()
    found["cllr"] = np.mean([figures.cllr for figures in splits]) if splits else None
    found["training_threshold"] = {
        f"{rate:g}": _pool([figures.carried[rate] for figures in splits])
        for rate in RATES
        if splits and all(rate in figures.carried for figures in splits)
    }
    if MATCHER_RULES[rule].needs_gallery:  # Its scores mean something else in every search.
        found["fnir_at_fpir"] = dict.fromkeys(found["fnir_at_fpir"])
    return found


def _describe(
    splits: list[Figures], decisions: list[Figures], evidence: Evidence, seed: int
) -> dict[str, Any]:
    n_subjects, first = evidence.everyone.subjects.n_mated, splits[0]
    accuracy, interval = _accuracy(decisions, evidence)

    def limits(key: float | None) -> tuple[float, float]:
        return open_limits(np.mean([figures.resampled[key] for figures in splits], axis=0), n_subjects, seed)

    rates = [rate for rate in RATES if all(rate in figures.points for figures in splits)]
    fnmr = {f"{rate:g}": np.mean([figures.points[rate].fnmr for figures in splits]) for rate in rates}
    found = {
        "accuracy": accuracy,
        "interval": interval,
        "coverage": sum(one.answered for one in decisions) / sum(one.attempts.sum() for one in decisions),
        "eer": np.mean([figures.eer for figures in splits]),
        "eer_interval": limits(None) if first.resampled else None,
        "fnmr_at_fmr": {f"{rate:g}": None for rate in RATES} | fnmr,
        "fnmr_interval": {f"{rate:g}": limits(rate) for rate in rates},
    }
    if evidence.everyone.has_gallery:
        depth = len(evidence.everyone.gallery)
        found["cmc"] = np.mean([figures.cmc for figures in splits], axis=0)[:depth]
        found["fnir_at_fpir"] = {
            f"{rate:g}": np.mean([figures.fnir[rate] for figures in splits])
            for rate in RATES
            if all(rate in figures.fnir for figures in splits)
        }
        if len(splits) == 1:
            found |= {"hits": int(first.hits.sum()), "probes": int(first.attempts.sum())}
    return found


def describe_points(figures: Figures | Tuning, sign: int) -> dict[str, Any]:
    """Return operating points on all the data, with thresholds in the units of the user's files."""
    points = {"eer": figures.equal_error, **{f"{rate:g}": point for rate, point in figures.points.items()}}
    described = {
        name: {**asdict(point), **_pool([point]), "threshold": sign * point.threshold}
        for name, point in points.items()
        if point
    }
    return {"operating_points": described}


def _pool(points: list[OperatingPoint]) -> dict[str, float]:
    return {
        rate: float(np.mean([getattr(at, rate) for at in points])) for rate in ("fmr", "fnmr", "far", "frr")
    }
