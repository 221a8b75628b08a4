"""From the tasks' figures to the choice of a rule, and to what summary.json says of each."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property, partial
from operator import attrgetter
from typing import Any

import numpy as np

from polyfuse.core.codes import REJECTED, Array
from polyfuse.core.matchers.aim import CALIBRATED, Aim
from polyfuse.core.matchers.breakdown import describe_errors
from polyfuse.core.matchers.det import OperatingPoint, scores_needed
from polyfuse.core.matchers.intervals import subject_weights
from polyfuse.core.matchers.matcher_rules import MATCHER_RULES
from polyfuse.core.matchers.panel import Panel
from polyfuse.core.matchers.performance import RATES, Estimates, Figures, Tuning, estimates_of
from polyfuse.core.verdict.comparison import Interval, rate_interval
from polyfuse.core.verdict.recommendation import Criterion, recommend

Tests = Callable[[str], list[Figures]]  # By rule.
Counts = Callable[[Figures], tuple[Array, Array]]  # Hits and sizes, by unit.

_HITS: Counts = attrgetter("hits", "attempts")
_NONE = None, None


@dataclass(frozen=True)
class Evidence:
    everyone: Panel
    aim: Aim
    seed: int
    splits: list[Array]  # The training units of each.
    whole: dict[str, Figures]  # By rule, on all the data.
    members: list[Figures]  # Each matcher alone, on all the data.
    tested: list[dict[str, Figures]]  # For each split, by rule.

    @property
    def is_split(self) -> bool:
        """With one matcher, or rules that fit nothing, all the data is held out already."""
        return bool(self.splits) and (len(self.members) > 1 or len(self.whole) > 1)

    @property
    def rounds(self) -> int:
        """How often each subject was held out."""
        return max(sum(not training[0] for training in self.splits), 1)

    def trained(self, rule: str) -> list[Figures]:
        """The figures that take a fitted threshold or calibration, even of a single matcher."""
        return [split[rule] for split in self.tested]

    def held_out(self, rule: str) -> list[Figures]:
        if self.is_split:
            return self.trained(rule)
        if MATCHER_RULES[rule].needs_gallery:
            return [self.whole[rule]]
        return [max(self.members, key=lambda figures: figures.hits.sum())]

    def decisions(self, rule: str) -> list[Figures]:
        """The figures behind `accuracy`. For trials it takes a threshold, which is fitted."""
        return self.trained(rule) if self.splits and not self.everyone.has_gallery else self.held_out(rule)

    def accuracy(self, tests: list[Figures], less: float = 0.0) -> tuple[float, Interval]:
        (hits, sizes), subjects = _per_unit(lambda _: tests, _HITS, [""]), self.everyone.subjects
        independent = max(subjects.n_mated, len(sizes)) if "group" in self.everyone.data else int(sizes.sum())
        interval = rate_interval(hits[:, 0], sizes, n_independent=independent, less=less)
        return max(hits.sum() / sizes.sum() - less, 0.0), interval

    def estimates(self, tests: list[Figures]) -> Estimates:
        return estimates_of(tests, self._weights, self.everyone.subjects.n_mated, self.seed)

    def estimates_for(self, rule: str) -> Estimates:
        found = self.estimates(self.held_out(rule))
        if self.is_split:
            return found
        trained = self.estimates(self.trained(rule)) if self.splits else {}
        return {k: trained.get(k, _NONE) if k.startswith(("cllr", "act")) else v for k, v in found.items()}

    @cached_property
    def _weights(self) -> Array:
        return subject_weights(self.everyone.subjects.n_units, self.seed)


def findings_of(evidence: Evidence, asked: list[str]) -> dict[str, Any]:
    data, subjects = evidence.everyone.data, evidence.everyone.subjects
    names, polarity = data.read("member").tolist(), data.read("polarity")
    rules = {rule: _describe_rule(evidence, rule) for rule in evidence.whole}
    held = evidence.held_out(next(iter(rules)))
    findings = {
        **_choose(evidence, asked),
        "protocol": "cv" if evidence.is_split else "probes",
        "task": "identification" if evidence.everyone.has_gallery else "verification",
        "splits": len(evidence.splits),
        "subjects": subjects.n_mated if subjects.known else None,
        "comparisons": {"mated": evidence.everyone.n_mated, "non_mated": evidence.everyone.n_non_mated},
        "costs": {"miss": evidence.aim.miss_cost, "false_match": evidence.aim.false_match_cost},
        "rules": rules,
        "members": {
            name: _describe_member(evidence, figures, sign)
            for name, figures, sign in zip(names, evidence.members, polarity, strict=True)
        },
        "non_mated_scores_needed": {
            f"{rate:g}": scores_needed(rate) for rate in RATES if any(rate not in one.points for one in held)
        },
    }
    if "spoof" in data:
        findings["comparisons"]["spoof"] = int(np.sum(data.read("spoof")[evidence.everyone.rows]))
    if evidence.everyone.has_gallery:
        units = subjects.references[evidence.everyone.columns[evidence.everyone.starts]]
        sizes = [np.sum(~training[units]) for training in evidence.splits if evidence.is_split]
        findings["gallery"] = {"all": len(units), "tested": round(np.mean(sizes or len(units)))}
        findings["not_enrolled"] = int(np.sum(subjects.truth == REJECTED))
    if evidence.is_split:
        picks = np.concatenate([split[findings["recommended"]].used for split in evidence.tested])
        shares = np.bincount(picks, minlength=len(names)) / len(evidence.tested)
        findings["picked"] = dict(zip(names, shares, strict=True))
    return findings


def _choose(evidence: Evidence, asked: list[str]) -> dict[str, Any]:
    """Rank 1 alone saturates, so by default the choice goes by the merit over all criteria."""
    eligible = [rule for rule in asked if not MATCHER_RULES[rule].needs_gallery] or asked
    aim, seed = evidence.aim, evidence.seed
    criterion = reported = Criterion(partial(_per_unit, evidence.decisions, _HITS))
    if aim.key:
        tests = evidence.trained if aim.metric in CALIBRATED else evidence.held_out
        criterion = reported = _by_loss(tests, aim.key)
    elif not (aim.metric or MATCHER_RULES[eligible[0]].needs_gallery):
        criterion = _by_merit(evidence.held_out)
    verdict = recommend(criterion, eligible, seed=seed)
    # A choice by the reported figure itself would flatter it most, so this correction is on the safe side.
    rule, luck = verdict.recommended, reported.luck(verdict.recommended, eligible, seed)
    estimate, interval = evidence.accuracy(evidence.decisions(rule), luck)
    if aim.key:
        value, (low, high) = evidence.estimates_for(rule)[aim.key]
        estimate, interval = value + luck, (low, high + luck)
    gain = {"rule": verdict.leader, "estimate": verdict.gain, "interval": verdict.gain_interval}
    return {
        "recommended": rule,
        "metric": aim.metric or "accuracy",
        "chosen_by": "merit" if criterion is not reported else aim.metric or "accuracy",
        "estimate": estimate,
        "interval": interval,
        "fuse": verdict.fuse and (len(evidence.members) > 1 or MATCHER_RULES[rule].needs_quality),
        "tied": verdict.tied,
        **({"gain": gain} if evidence.is_split else {}),
    }


def _by_merit(tests: Tests) -> Criterion:
    def errors(rule: str) -> Any:
        """Return, for each resample, what verification errors take off the merit."""
        return np.mean([np.sum([*one.resampled.values()], 0) / one.criteria for one in tests(rule)], 0)

    # With many mated scores, the luck of where a threshold falls matters more than theirs.
    return Criterion(
        partial(_per_unit, tests, attrgetter("merit", "mated")),
        lambda rule, other: 1.96 * float(np.std(errors(rule) - errors(other))),
    )


def _by_loss(tests: Tests, key: str) -> Criterion:
    def counts(figures: Figures) -> tuple[Array, Array]:
        """Share 1 - loss among the mated comparisons, so that each unit has its own influence on it."""
        loss, mated = figures.losses[key], figures.mated
        own = loss.influence * (mated > 0)
        return mated * (1 - loss.value + own.sum()) - own * mated.sum(), mated

    def influence(rule: str) -> Any:
        return np.mean([figures.losses[key].influence for figures in tests(rule)], 0)

    # The margin also counts the units that have no mated comparison.
    return Criterion(
        partial(_per_unit, tests, counts),
        lambda rule, other: 1.96 * float(np.linalg.norm(influence(rule) - influence(other))),
    )


def _per_unit(tests: Tests, counts: Counts, rules: Sequence[str]) -> tuple[Array, Array]:
    """Return hits[unit, rule] and sizes[unit], as means over the splits that tested each unit."""
    hits, sizes = np.array([list(map(counts, tests(rule))) for rule in rules]).transpose(2, 0, 1, 3)
    turns = np.count_nonzero(sizes[0], axis=0)
    tested = turns > 0
    return hits.sum(1).T[tested] / turns[tested, None], sizes[0].sum(0)[tested] / turns[tested]


def _describe_rule(evidence: Evidence, rule: str) -> dict[str, Any]:
    whole, splits = evidence.whole[rule], evidence.trained(rule)
    found = _describe(
        evidence, evidence.held_out(rule), evidence.decisions(rule), evidence.estimates_for(rule)
    )
    found["apparent"] = whole.hits.sum() / whole.attempts.sum()
    found["training_threshold"] = {
        f"{rate:g}": _pool([figures.carried[rate] for figures in splits])
        for rate in RATES
        if splits and all(rate in figures.carried for figures in splits)
    }
    found["decided"] = describe_errors(
        [one.decided for one in splits], evidence.everyone.subjects, evidence.rounds
    )
    if MATCHER_RULES[rule].needs_gallery:  # Its scores mean something else in every search.
        found["fnir_at_fpir"] = dict.fromkeys(found["fnir_at_fpir"])
    return found


def _describe_member(evidence: Evidence, figures: Figures, sign: int) -> dict[str, Any]:
    found = _describe(evidence, [figures], [figures], evidence.estimates([figures]))
    found["raw_cllr"], found["raw_cllr_interval"] = found.pop("cllr"), found.pop("cllr_interval")
    return found | describe_points(figures, sign) | ({"by": figures.groups} if figures.groups else {})


def _describe(
    evidence: Evidence, tests: list[Figures], decisions: list[Figures], estimates: Estimates
) -> dict[str, Any]:
    found: dict[str, Any] = dict(zip(("accuracy", "interval"), evidence.accuracy(decisions), strict=True))
    found["coverage"] = sum(one.answered for one in decisions) / sum(one.attempts.sum() for one in decisions)
    for name in ("eer", "cllr", "min_cllr", *(f"{kind}_eer" for kind in tests[0].attacks)):
        found[name], found[f"{name}_interval"] = estimates.get(name, _NONE)
    for name, keys in (
        ("fnmr_at_fmr", RATES),
        ("min_dcf", evidence.aim.priors),
        ("act_dcf", evidence.aim.priors),
    ):
        own = {f"{key:g}": estimates.get(f"{name}_{key:g}", _NONE) for key in keys}
        found[name] = {key: value for key, (value, _) in own.items()}
        found[f"{name.removesuffix('_at_fmr')}_interval"] = {
            key: ends for key, (_, ends) in own.items() if ends
        }
    if evidence.everyone.has_gallery:
        depth = len(evidence.everyone.gallery)
        found["cmc"] = np.mean([figures.cmc for figures in tests], axis=0)[:depth]
        found["fnir_at_fpir"] = {
            f"{rate:g}": np.mean([figures.fnir[rate] for figures in tests])
            for rate in RATES
            if all(rate in figures.fnir for figures in tests)
        }
        if len(tests) == 1:
            found |= {"hits": int(tests[0].hits.sum()), "probes": int(tests[0].attempts.sum())}
    return found


def describe_points(figures: Figures | Tuning, sign: int) -> dict[str, Any]:
    """Return operating points on all the data, with thresholds in the units of the user's files."""
    points = {"eer": figures.equal_error, **{f"{rate:g}": point for rate, point in figures.points.items()}}
    return {"operating_points": {name: describe_point(at, sign) for name, at in points.items() if at}}


def describe_point(point: OperatingPoint, sign: int) -> dict[str, float]:
    return {**asdict(point), **_pool([point]), "threshold": sign * point.threshold}


def _pool(points: list[OperatingPoint]) -> dict[str, float]:
    return {
        rate: float(np.mean([getattr(at, rate) for at in points])) for rate in ("fmr", "fnmr", "far", "frr")
    }
