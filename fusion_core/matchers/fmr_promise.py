"""Promises a false match rate: fits on some subjects, and bounds the rate on the others."""

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from polyfuse.core.codes import Array
from polyfuse.core.matchers.breakdown import ByGroup, Counted, count_by_group, count_errors
from polyfuse.core.matchers.comparisons import compare_all
from polyfuse.core.matchers.experiment import Experiment
from polyfuse.core.matchers.matcher_fuser import MatcherFuser
from polyfuse.core.matchers.panel import Population
from polyfuse.core.matchers.performance import Tuning, thresholds_by_rate
from polyfuse.core.matchers.verification import PROMISE_ERRORS

_SUBJECTS = 30
_USUAL_GAP = 0.01  # A matcher that lacks this share of the training scores may lack new ones too.


@dataclass(frozen=True)
class Grant:
    fuser: MatcherFuser
    decided: Counted  # Its errors on the other subjects,
    groups: ByGroup  # and each group's.


def obstacle_to_promise(subjects: Population) -> str | None:
    if not subjects.strangers_known:
        whose = "the samples without a mate" if subjects.known else "these comparisons"
        return f"The files do not show whose {whose} are, and false matches cluster by subject."
    if subjects.n_mated < 4:
        return f"It takes {_SUBJECTS} or more subjects; {subjects.n_mated} have mated comparisons."
    return None


def try_promise(
    experiment: Experiment, rule: str, training: Array | None, fmr: float, n_rules: int
) -> tuple[dict[str, Any], Grant | None]:
    """Return what summary.json says of the promise, and what to save. A single matcher needs no training."""
    data, (train, test) = experiment.data, experiment.panels(training)
    if not all(panel.n_mated and panel.n_non_mated for panel in (train, test)):
        return {"reason": "It takes mated and non-mated comparisons within each half of the subjects."}, None
    examples = experiment.examples(train)
    fusion = experiment.fit(examples, [rule])[0]
    may_lack = np.isnan(examples.non_mated[fusion.needed]).mean(1) >= _USUAL_GAP
    may_lack &= len(may_lack) > 1
    # The comparisons that the promise does not cover count as failures, so that they do not dilute the rate.
    seen = compare_all(test, partial(fusion.fuse_covered, may_lack), slice(0))
    # Nor must spoofs that are easy to refuse.
    impostors = seen.by_attack.get("impostor", seen)
    size, n_subjects = impostors.det.n_non_mated, np.count_nonzero(impostors.owners.exposure)
    if data.manifest.get("subjects_linked"):
        n_subjects = np.count_nonzero(impostors.owners.exposure[test.subjects.has_mated])
    entry, needed = {"non_mated": size, "subjects": n_subjects}, math.ceil(round(PROMISE_ERRORS / fmr, 6))
    there = f"who had no part in fitting; there are {size:,} among {n_subjects:,}."
    if size < needed or n_subjects < _SUBJECTS:
        reason = f"It takes {needed:,} non-mated comparisons among {_SUBJECTS} or more subjects {there}"
        return entry | {"non_mated_needed": needed, "reason": reason}, None
    granted = [own.promise(fmr, n_rules) for own in ([seen] if impostors is seen else [seen, impostors])]
    if not all(granted):
        reason = f"A few subjects cause so many of the false matches that it takes more subjects {there}"
        return entry | {"non_mated_needed": None, "reason": reason}, None
    thresholds, bounds = zip(
        *((point.threshold, bound) for point, bound in filter(None, granted)), strict=True
    )
    point, names = impostors.det.at(max(thresholds)), data.read("member")
    points = {"saved": point.threshold} | thresholds_by_rate(seen)
    groups = count_by_group(seen, points, data.shape("by_name")[0]) if "by" in data else {}
    calibration = Tuning.of(seen, experiment.aim).calibration
    fuser = MatcherFuser.of(data, examples, fusion, calibration, point.threshold, experiment.aim)
    grant = Grant(
        replace(fuser, promised=True, may_lack=may_lack), count_errors(seen, point.threshold), groups
    )
    return entry | {
        "granted": True,
        "threshold": fuser.sign * point.threshold,
        "bound": max(bounds),
        "false_matches": point.false_matches,
        "fnmr": point.fnmr,
        "may_lack": names[fusion.needed[may_lack]].tolist(),
    }, grant
