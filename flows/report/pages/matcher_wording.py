"""The verdict on matchers in words, from the findings that summary.json holds."""

import math

from polyfuse.core.errors import counted, listing
from polyfuse.core.matchers.aim import MATCHER_METRICS
from polyfuse.core.matchers.comparisons import MOST_NON_MATED
from polyfuse.core.matchers.evidence import Evidence
from polyfuse.core.matchers.matcher_rules import MATCHER_RULES
from polyfuse.core.verdict.recommendation import BASELINE
from polyfuse.flows.report.document import Findings, percent, points, some_names, span
from polyfuse.flows.report.escaping import with_flags
from polyfuse.flows.report.pages.verdict_sentence import verdict_sentence

_HANDFUL, _HUGE = 20, 200  # Groups, and the mated comparisons in each.
_LEAST = 1e-7
SET_FOR = {
    "eer": "equal error rates",
    "fmr": "the FMR asked for, with no guarantee",
    "promise": "the promise",
    "min-dcf": "the least detection cost",
    "bayes": "the least expected cost, going by the calibration",
}
RATE_NAMES = {
    "fnmr": "Mated, refused (FNMR)",
    "fmr": "Non-mated, accepted (FMR)",
    "impostor_fmr": "Impostors, accepted",
    "spoof_fmr": "Spoofs, accepted",
}


def error_rate(value: float | None) -> str:
    """Format a rate that may be tiny with three significant digits.

    >>> error_rate(0.0001234), error_rate(0.058), error_rate(0), error_rate(1e-20)
    ('0.0123%', '5.80%', '0%', '<0.00001%')
    """
    if value is None or not value < 0.1:
        return percent(value)
    if value < _LEAST:
        return f"<{_LEAST:.5%}" if value else "0%"
    return f"{value:.{-math.floor(math.log10(value))}%}"


def error_span(interval: tuple[float, float] | None) -> str:
    return " to ".join(map(error_rate, interval)) if interval else "n/a"


def accuracy_name(found: Findings) -> str:
    return "Rank-1" if "gallery" in found else "Accuracy"


def supported_rates(rows: dict[str, Findings]) -> list[str]:
    """Return the false match rates that the data can speak of, strictest first."""
    return sorted({rate for row in rows.values() for rate in row["fnmr_interval"]}, key=float)


def verdict(found: Findings) -> str:
    rule, metric, (low, high) = found["recommended"], found["metric"], found["interval"]
    chosen = found["rules"][rule]
    if metric == "accuracy":
        among = f" among {found['gallery']['tested']:,} identities" if "gallery" in found else ""
        lead = f"{accuracy_name(found).lower()} {percent(found['estimate'])}{among}"
        lead += f" (95% interval {span((low, high))})"
    else:
        shown = error_rate if metric == "eer" else "{:.3f}".format
        name, *at_prior = _metric_name(found).partition(" at ")
        lead = f"{name} {shown(found['estimate'])}{''.join(at_prior)}"
        lead += f" (95% interval {shown(low)} to {shown(high)})"
    figures = [lead] + [f"EER {error_rate(chosen['eer'])}"] * (
        "threshold" in found["fuser"] and metric != "eer"
    )
    for rate in supported_rates({rule: chosen})[:1]:
        figures.append(f"FNMR {error_rate(chosen['fnmr_at_fmr'][rate])} at FMR {rate}")
    if found["fuse"] and len(found["kept"]) == 1:
        return f"Steer {found['kept'][0]} by its quality with {rule}, and expect {', '.join(figures)}."
    return verdict_sentence(found, len(found["members"]), "matcher", ", ".join(figures))


def details(found: Findings) -> list[str]:
    fuser, rule, counts = found["fuser"], found["recommended"], found["comparisons"]
    said = [f"Saved: {rule} on {some_names(found['kept'])}."]
    if "threshold" in fuser:
        said[0] += (
            f" A comparison matches {fuser['matches']} {fuser['threshold']:.7g}, "
            f"a threshold set for {SET_FOR[fuser['set_for']]}."
        )
    if (expected := fuser["expected"]).get("fmr") is not None:
        said.append(
            f"At that threshold, new subjects had FMR {error_rate(expected['fmr'])} and "
            f"FNMR {error_rate(expected['fnmr'])}."
        )
    if "promise" in found:
        said.append(_promise(found))
    if "gain" in found and found["gain"]["rule"] != BASELINE:
        said.append(_gain(found))
    if found["fuse"] and (others := [name for name in found["tied"] if name != rule]):
        said.append(f"Tied with {rule}, within noise: {', '.join(others)}.")
    if "by" in found:
        said += filter(None, (_disparity(found["by"], rate) for rate in ("fmr", "fnmr")))
    among = f" of {found['subjects']:,} subjects" if found["subjects"] else ""
    spoofs = f" ({counts['spoof']:,} of them spoofs)" if "spoof" in counts else ""
    apart = "subjects" if found["subjects"] else "trials"
    protocol = (
        f"Each figure is the mean of {found['splits']} tests on {apart} that the rule was not fitted on."
        if found["protocol"] == "cv"
        else "Scores are not fitted, so the figures use them all."
    )
    said.append(
        f"{counts['mated']:,} mated and {counts['non_mated']:,} non-mated{spoofs} comparisons{among}. "
        f"{protocol}"
    )
    if "gallery" in found and found["protocol"] == "cv":
        apparent = percent(found["rules"][rule]["apparent"])
        said.append(
            f"Among all {found['gallery']['all']:,} identities, fitted on them too, rank-1 is {apparent}."
        )
    return said


def warnings(found: Findings, evidence: Evidence) -> list[str]:
    said, data, n_subjects = [], evidence.everyone.data, found["subjects"]
    if n_subjects is None:
        remedy = "columns probe_subject and reference_subject" + ", or `subject_pattern`" * ("probe" in data)
        said.append(
            "The files do not show whose comparisons these are. So one subject may be on both sides of a "
            f"split, and intervals are too narrow if a subject has many trials. Name them with {remedy}."
        )
    elif n_subjects < _HANDFUL and (size := found["comparisons"]["mated"] // n_subjects) >= _HUGE:
        said.append(
            f"There are only {counted(n_subjects, 'subject')}, with about {size:,} mated comparisons each, "
            "so the intervals are wide. If these are groups of people, such as countries, name their column "
            "with `by` instead."
        )
    if not evidence.splits and len(found["members"]) > 1:
        said.append("The subjects are too few to split, so only rules that fit nothing were tried.")
    if found["splits"] and found["replicates_asked"] not in (None, found["splits"]):
        said.append(
            f"This data gets {found['splits']} tests, not the {found['replicates_asked']:,} of `replicates`."
        )
    if evidence.everyone.n_non_mated > MOST_NON_MATED:
        said.append(f"False match rates come from even samples of at most {MOST_NON_MATED:,} comparisons.")
    if "quality" in data and not MATCHER_RULES[found["recommended"]].needs_quality:
        said.append(f"The saved rule, {found['recommended']}, does not use the qualities.")
    for group in found.get("diversity", {}).get("duplicates", []):
        said.append(f"{listing(group)} make the same decisions on every comparison that was checked.")
    at_eer = {name: member["operating_points"]["eer"] for name, member in found["members"].items()}
    failures = {name: point["failed_mated"] + point["failed_non_mated"] for name, point in at_eer.items()}
    if failed := [f"{name} {count:,}" for name, count in failures.items() if count]:
        said.append(
            f"Comparisons without a score: {some_names(failed, 10)}. "
            "FMR and FNMR leave these failures out; FAR, FRR and accuracy count them."
        )
    return list(map(with_flags, said))


def _metric_name(found: Findings) -> str:
    prior = next(iter(found["rules"][found["recommended"]]["min_dcf"]))
    name = MATCHER_METRICS[found["metric"]]
    return f"{name} at prior {prior}" if name.endswith("DCF") else name


def _gain(found: Findings) -> str:
    gain, is_cost = found["gain"], found["metric"] not in ("accuracy", "eer")
    amount, low, high = map("{:+z.4f}".format if is_cost else points, (gain["estimate"], *gain["interval"]))
    what = (
        f"in {_metric_name(found)}" if found["metric"] != "accuracy" else f"in {accuracy_name(found).lower()}"
    )
    if found["chosen_by"] == "merit":
        what = "averaged over " + "rank-1 and " * ("gallery" in found) + "the operating points"
    return (
        f"Over the best matcher, {gain['rule']} gains {amount}{' points' * (not is_cost)} {what} "
        f"(paired 95% interval {low} to {high})."
    )


def _promise(found: Findings) -> str:
    promise = found["promise"]
    if not promise["granted"]:
        return f"Promise of FMR {promise['fmr']:g} refused. {promise['reason']}"
    gaps = f" Only {some_names(promise['may_lack'])} may lack a score." if promise["may_lack"] else ""
    spoofs = " It says nothing of spoofs by themselves." * ("spoof" in found["comparisons"])
    searches = " A search has that chance with each reference." * ("gallery" in found)
    return (
        f"Promise granted: with 95% confidence, FMR is at most {promise['fmr']:g} for each comparison "
        f"({counted(promise['false_matches'], 'false match')} in {promise['non_mated']:,})."
        f"{gaps}{spoofs}{searches}"
    )


def _disparity(by: Findings, rate: str) -> str | None:
    worst = by["worst_ratio"][rate]
    if not worst or not (highest := by["groups"][worst["highest"]][rate]):
        return None
    lowest = by["groups"][worst["lowest"]][rate]
    ratio = f": {worst['ratio']:.1f} times as high" if worst["ratio"] else ""
    sure = f"Allowing for noise, the ratio is at least {worst['at_least']:.1f}"
    sure = sure if worst["at_least"] >= 1.05 else "That may be noise"
    return (
        f"By {by['name']}, {rate.upper()} runs from {error_rate(lowest)} ({worst['lowest']}) to "
        f"{error_rate(highest)} ({worst['highest']}){ratio}. {sure}."
    )
