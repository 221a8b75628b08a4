"""Decides claims: is this probe the user that it says it is?"""

from typing import Any

import numpy as np

from polyfuse.core.codes import MISSING, Array
from polyfuse.core.errors import InputError
from polyfuse.core.identification.enrolled import EnrolledGallery
from polyfuse.core.identification.search_rules import DEFAULT, SEARCH_RULES
from polyfuse.core.identification.searching import claim_scores
from polyfuse.core.identification.strangers import claim_threshold
from polyfuse.core.identification.template_source import STRANGER, TemplateSource, alike, places_of
from polyfuse.core.interfaces.dataset import Dataset
from polyfuse.core.interfaces.model import Columns, blank, first_columns
from polyfuse.core.interfaces.progress import stage
from polyfuse.core.interfaces.runner import Pending, Runner

_REASONS = np.array(["not enrolled", "no match"])


@stage("Verifying")
def verify_claims(
    gallery: EnrolledGallery,
    runner: Runner,
    matcher: Pending,
    probes: TemplateSource,
    claims: Array,
    fmr: float,
) -> Columns:
    """Compare each probe with the claimed user alone. The share `fmr` of false claims is accepted."""
    if SEARCH_RULES[rule := gallery.rule_name].windowed:
        raise InputError(
            f"A score of {rule} depends on all users, so it cannot verify a claim. Use {DEFAULT}."
        )
    if not 0 < fmr <= 1:
        raise InputError("`fmr` must be above 0, and 1 at most.")
    present, users = probes.present(), places_of(claims, gallery.users)
    thresholds, scores, confidence = np.zeros((3, len(users)))
    tails = [
        (rows, gate.impostors or gallery.impostors(runner)) for rows, gate in gallery.gates(present, runner)
    ]
    for rows, tail in tails:
        thresholds[rows] = claim_threshold(tail, fmr)
    known = np.flatnonzero(users != STRANGER)
    scores[known] = claim_scores(runner, matcher, gallery.shelves, rule, probes, known, users[known, None])[
        :, 0
    ]
    for rows, tail in tails:
        confidence[rows] = np.searchsorted(tail.values, scores[rows]) / (len(tail.values) + 1)
    unknown = users == STRANGER
    rejected = unknown | (scores <= thresholds.astype(np.float32))
    return {
        **first_columns(
            claims, np.where(unknown, 0, confidence.round(6)), rejected, _REASONS[(~unknown).astype(int)]
        ),
        "best_guess": blank(claims, rejected),
        "members_used": present.sum(1, dtype=np.int32),
        "claim": claims,
        "accepted": ~rejected,
        "score": blank(scores.astype(np.float32), unknown),
        "threshold": thresholds.astype(np.float32),
    }


def claim_counts(decisions: Columns, labelled: Dataset | None, n_failures: int) -> dict[str, Any]:
    """Count the answers and, where the data says who the probes really are, the true and false claims."""
    accepted = decisions["accepted"]
    counts: dict[str, Any] = {
        "samples": len(accepted) + n_failures,
        "rejected": int((~accepted).sum()) + n_failures,
        "not_enrolled": int(np.ma.getmaskarray(decisions["score"]).sum()),
    }
    if labelled:
        known = ((truth := labelled.read("truth")) != MISSING) & ~np.ma.getmaskarray(decisions["score"])
        true = np.equal(*alike(labelled.read("class")[np.maximum(truth, 0)], decisions["claim"]))
        for kind, own in {"true_claims": known & true, "false_claims": known & ~true}.items():
            counts[kind] = {"accepted": int((own & accepted).sum()), "rejected": int((own & ~accepted).sum())}
    return counts
