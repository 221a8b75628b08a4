"""What candidate lists say about a rule, where probes have labels."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from polyfuse.core.codes import MISSING, Array
from polyfuse.core.identification.candidates import NOBODY, Candidates
from polyfuse.core.identification.strangers import Gate, leads
from polyfuse.core.identification.template_source import STRANGER
from polyfuse.core.interfaces.dataset import Dataset
from polyfuse.core.interfaces.model import Columns
from polyfuse.core.matchers.det import Det
from polyfuse.core.matchers.search_errors import cmc, open_set_det
from polyfuse.core.verdict.comparison import gain_interval, rate_interval

FPIRS, _FMRS = (0.1, 0.01, 0.001), (0.01, 0.001, 0.0001)
_MISTAKES = np.array(["stranger named", "wrong name", "not named"])


@dataclass(frozen=True)
class ProbeOutcome:
    """By probe."""

    mates: Array
    ranks: Array
    listed: Array  # Whether the list has anybody on it.
    dropped: Array  # Whether the probe's user is missing from a list that has room left.
    leads: Array
    leads_unenrolled: Array  # Had the probe's user not been enrolled.
    work: float

    @classmethod
    def of(cls, rule: str, lists: Candidates, mates: Array) -> Self:
        listed = lists.users != NOBODY
        dropped = ~listed[:, -1] & (lists.users != mates[:, None]).all(1)
        own, unenrolled = leads(lists, rule), leads(lists.without(mates), rule)
        return cls(mates, lists.ranks(mates), listed[:, 0], dropped, own, unenrolled, lists.work)

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        *columns, work = zip(*(vars(part).values() for part in parts), strict=True)
        joined: list[Any] = [*map(np.concatenate, columns), sum(work)]
        return cls(*joined)

    def open_set(self) -> Det:
        """If no probe is a stranger, each stands in for one with its own user struck off its list."""
        mates, mated = self.mates, self.mates >= 0
        strangers = mates == STRANGER if (mates == STRANGER).any() else mated
        return open_set_det(self.ranks[mated], self.leads[mated], self.leads_unenrolled[strangers])


Outcomes = dict[str | None, dict[str, ProbeOutcome]]  # By view and rule; under None for all views together.


def probe_counts(mates: Array) -> dict[str, int]:
    kinds = {"enrolled": mates >= 0, "strangers": mates == STRANGER, "unlabelled": mates == MISSING}
    return {"count": len(mates), **{kind: int(mask.sum()) for kind, mask in kinds.items()}}


def rule_findings(
    rules: list[str], outcomes: Outcomes, first: ProbeOutcome, n_users: int, depth: int
) -> dict[str, Any]:
    """The first rule is the recommended one. The probes had no say, so its figure needs no correction.

    `first` is its outcome on all probes, where the others may be on a sample.
    """
    views = {
        view: {rule: _rule_figures(own[rule], n_users, depth) for rule in rules if rule in own}
        for view, own in outcomes.items()
    }
    together = views.pop(None) | {rules[0]: _rule_figures(first, n_users, depth)}
    findings = {
        "protocol": "probes",
        "estimate": together[rules[0]]["accuracy"],
        "interval": together[rules[0]]["interval"],
        "rules": together,
        "tied": _tied({rule: outcomes[None][rule] for rule in together}),
    }
    return findings | ({"views": views} if views else {})


def _tied(outcomes: dict[str, ProbeOutcome]) -> list[str]:
    """Return the rules whose rank-1 cannot be told from the best one's, which is among them."""
    mates = next(iter(outcomes.values())).mates
    if not (mated := mates >= 0).any():
        return []
    users = np.unique(mates[mated], return_inverse=True)[1]
    hits = {rule: np.bincount(users, own.ranks[mated] == 1) for rule, own in outcomes.items()}
    best = max(hits.values(), key=np.sum)
    return [rule for rule, own in hits.items() if gain_interval(best, own, np.bincount(users))[1][0] <= 0]


def _rule_figures(outcome: ProbeOutcome, n_users: int, depth: int) -> dict[str, Any]:
    """Rank-1 and the rest are over the probes whose user is enrolled."""
    mates, mated = outcome.mates, outcome.mates >= 0
    figures: dict[str, Any] = {
        "accuracy": None,
        "interval": None,
        "coverage": outcome.listed.mean(),
        "probes": len(mates),
    }
    if outcome.work:
        figures["distances_computed"] = outcome.work / (len(mates) * n_users)
    if mated.any():
        ranks, curve = outcome.ranks[mated], outcome.open_set()
        users = np.unique(mates[mated], return_inverse=True)[1]
        figures |= {
            "accuracy": (ranks == 1).mean(),
            "interval": rate_interval(np.bincount(users, ranks == 1), np.bincount(users)),
            "dropped": outcome.dropped[mated].mean(),
            "cmc": cmc(ranks, min(depth, n_users)),
            "fnir_at_fpir": {
                f"{rate:g}": curve.at_fmr(rate).fnmr if curve.supports(rate) else None for rate in FPIRS
            },
        }
    return figures


def gate_figures(gate: Gate, named: Array, outcome: ProbeOutcome) -> dict[str, Any]:
    """Return the threshold, and what it did to probes that it never saw."""
    mated, strangers, right = outcome.mates >= 0, outcome.mates == STRANGER, named & (outcome.ranks == 1)
    kinds = {"enrolled": mated, "strangers": strangers, "unlabelled": outcome.mates == MISSING}
    counts = {
        kind: {"named": (named & own).sum(), "unnamed": (~named & own).sum()} for kind, own in kinds.items()
    }
    for kind in ("enrolled", "strangers"):
        counts[kind] |= {"right": (right & kinds[kind]).sum(), "wrong": (named & ~right & kinds[kind]).sum()}
    return {
        "threshold": gate.threshold,
        "stand_ins": len(gate.strangers),
        "expected_fpir": gate.fpir,
        "named": int(named.sum()),
        "fnir": 1 - right[mated].mean() if mated.any() else None,
        "misnamed": (named & ~right)[mated].mean() if mated.any() else None,
        "fpir": named[strangers].mean() if strangers.any() else None,
        "counts": counts,
    }


def mistakes_of(decisions: Columns, probes: Dataset, outcome: ProbeOutcome) -> Columns:
    """Return the wrong names, the surest first, and then the enrolled probes that got no name."""
    named, mates, lead = ~decisions["rejected"], outcome.mates, decisions["lead"]
    kinds = np.select(
        [named & (mates == STRANGER), named & (mates >= 0) & (outcome.ranks > 1), ~named & (mates >= 0)],
        [0, 1, 2],
        -1,
    )
    rows = np.flatnonzero(kinds >= 0)
    rows = rows[np.argsort(np.where(named, -1 - lead, lead)[rows], kind="stable")]
    return {
        "id": probes.ids()[rows],
        "truth": probes.read("class")[probes.read("truth")[rows]],
        "label": decisions["label"][rows],
        "mistake": _MISTAKES[kinds[rows]],
        **{name: decisions[name][rows] for name in ("nearest", "score", "lead")},
    }


def claim_figures(det: Det) -> dict[str, Any]:
    """Return how well the scores tell a true claim from a false one."""
    point = det.at_eer()
    return {
        "eer": det.eer,
        "mated": point.mated,
        "non_mated": point.non_mated,
        "fnmr_at_fmr": {f"{rate:g}": det.at_fmr(rate).fnmr if det.supports(rate) else None for rate in _FMRS},
    }
