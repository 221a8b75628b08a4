"""What candidate lists say about a rule, where probes have labels."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from polyfuse.core.codes import MISSING, Array
from polyfuse.core.identification.candidates import NOBODY, Candidates
from polyfuse.core.identification.strangers import Gate, leads
from polyfuse.core.identification.template_source import STRANGER
from polyfuse.core.matchers.det import Det
from polyfuse.core.matchers.search_errors import cmc, open_set_det
from polyfuse.core.verdict.comparison import gain_interval, rate_interval

FPIRS = (0.1, 0.01, 0.001)


@dataclass(frozen=True)
class ProbeOutcome:
    """By probe."""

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
        return cls(lists.ranks(mates), listed[:, 0], dropped, own, unenrolled, lists.work)

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        *columns, work = zip(*(vars(part).values() for part in parts), strict=True)
        joined: list[Any] = [*map(np.concatenate, columns), sum(work)]
        return cls(*joined)

    def open_set(self, mates: Array) -> Det:
        """If no probe is a stranger, each stands in for one with its own user struck off its list."""
        mated = mates >= 0
        strangers = mates == STRANGER if (mates == STRANGER).any() else mated
        return open_set_det(self.ranks[mated], self.leads[mated], self.leads_unenrolled[strangers])


def probe_counts(mates: Array) -> dict[str, int]:
    kinds = {"enrolled": mates >= 0, "strangers": mates == STRANGER, "unlabelled": mates == MISSING}
    return {"count": len(mates), **{kind: int(mask.sum()) for kind, mask in kinds.items()}}


def rule_findings(
    rules: list[str],
    outcomes: dict[str | None, dict[str, ProbeOutcome]],
    mates: Array,
    n_users: int,
    depth: int,
) -> dict[str, Any]:
    """The first rule is the recommended one. The probes had no say, so its figure needs no correction."""
    views = {
        view: {rule: _rule_figures(own[rule], mates, n_users, depth) for rule in rules if rule in own}
        for view, own in outcomes.items()
    }
    together = views.pop(None)
    findings = {
        "protocol": "probes",
        "estimate": together[rules[0]]["accuracy"],
        "interval": together[rules[0]]["interval"],
        "rules": together,
        "tied": _tied({rule: outcomes[None][rule] for rule in together}, mates),
    }
    return findings | ({"views": views} if views else {})


def _tied(outcomes: dict[str, ProbeOutcome], mates: Array) -> list[str]:
    """Return the rules whose rank-1 cannot be told from the best one's, which is among them."""
    if not (mated := mates >= 0).any():
        return []
    users = np.unique(mates[mated], return_inverse=True)[1]
    hits = {rule: np.bincount(users, own.ranks[mated] == 1) for rule, own in outcomes.items()}
    best = max(hits.values(), key=np.sum)
    return [rule for rule, own in hits.items() if gain_interval(best, own, np.bincount(users))[1][0] <= 0]


def _rule_figures(outcome: ProbeOutcome, mates: Array, n_users: int, depth: int) -> dict[str, Any]:
    """Rank-1 and the rest are over the probes whose user is enrolled."""
    mated = mates >= 0
    figures: dict[str, Any] = {"accuracy": None, "interval": None, "coverage": outcome.listed.mean()}
    if outcome.work:
        figures["distances_computed"] = outcome.work / (len(mates) * n_users)
    if mated.any():
        ranks, curve = outcome.ranks[mated], outcome.open_set(mates)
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


def gate_figures(gate: Gate, lists: Candidates, outcome: ProbeOutcome, mates: Array) -> dict[str, Any]:
    """Return the threshold, and what it did to probes that it never saw."""
    accepted, mated, strangers = gate.accepts(lists), mates >= 0, mates == STRANGER
    return {
        "threshold": gate.threshold,
        "stand_ins": len(gate.strangers),
        "expected_fpir": gate.fpir,
        "named": int(accepted.sum()),
        "fnir": 1 - (accepted & (outcome.ranks == 1))[mated].mean() if mated.any() else None,
        "misnamed": (accepted & (outcome.ranks > 1))[mated].mean() if mated.any() else None,
        "fpir": accepted[strangers].mean() if strangers.any() else None,
    }
