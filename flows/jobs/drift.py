"""Compares a scheduled run with the one before it: its figures, and redundancy."""

from dataclasses import replace
from typing import Any

import numpy as np

from polyfuse.core.codes import Array
from polyfuse.core.errors import InputError
from polyfuse.core.matchers.aim import MATCHER_METRICS
from polyfuse.core.metrics import METRICS
from polyfuse.flows.report.document import Report, ReportTable, Section, percent, points
from polyfuse.storage.arrays import Arrays
from polyfuse.storage.folder import Folder
from polyfuse.storage.run import RESULTS, Run, plain, read_summary

_MOST_PAIRS = 5


def with_drift(
    findings: dict[str, Any], report: Report, run: Run, origin: dict[str, Any], previous: Folder
) -> tuple[dict[str, Any], Report]:
    """Add `drift` to the findings and a section to the report."""
    try:
        before = read_summary(previous)
        redundancy = _redundancy_change(Arrays(previous / RESULTS), run.results)
    except InputError as error:
        return findings, replace(report, warnings=[*report.warnings, f"Drift is not measured: {error}"])
    now = plain(findings)
    metric = now.get("metric", "accuracy")
    # The interval of a matcher's rule is always that of its accuracy.
    of_rules = "accuracy" if "task" in now else metric
    if before.get("metric", "accuracy") != metric:  # Its figures are of something else.
        before |= {"estimate": None, "rules": before["rules"] if "task" in now else {}}
    drift = {
        "previous": str(previous),
        "same_data": before.get("inputs") == origin["inputs"],
        "same_parameters": before.get("parameters") == origin["parameters"],
        "recommended": {"before": before.get("recommended"), "now": now.get("recommended")},
        "metric": metric,
        "estimate": _change(before.get("estimate"), now.get("estimate")),
        "rules": {
            name: _rule_change(before["rules"][name], rule, of_rules.replace("-", "_"))
            for name, rule in now.get("rules", {}).items()
            if name in before.get("rules", {})
        },
        "redundancy": redundancy,
    }
    moved = [name for name, rule in drift["rules"].items() if rule["beyond_noise"]]
    warning = f"{_title(of_rules)} has moved beyond noise since the run before: {', '.join(moved)}."
    warnings = [*report.warnings, *[warning] * bool(moved)]
    sections = [*report.sections, _section(drift, of_rules)]
    return {**findings, "drift": drift}, replace(report, warnings=warnings, sections=sections)


def _title(metric: str) -> str:
    title = MATCHER_METRICS.get(metric) or METRICS[metric].title
    return title[0].upper() + title[1:]


def _change(before: float | None, now: float | None) -> dict[str, Any]:
    return {"before": before, "now": now, "change": None if before is None or now is None else now - before}


def _rule_change(before: dict[str, Any], now: dict[str, Any], key: str) -> dict[str, Any]:
    """A change is beyond noise if the two 95% intervals do not meet."""
    first, second = (np.array(rule.get("interval") or [None, None], float) for rule in (before, now))
    apart = bool(first[1] < second[0] or second[1] < first[0])
    eer = {"eer": _change(before.get("eer"), now["eer"])} if "eer" in now else {}
    return {**_change(before.get(key), now.get(key)), "beyond_noise": apart, **eer}


def _redundancy_change(before: Arrays, now: Arrays) -> dict[str, Any] | None:
    """Compare the pairs of members that both runs have, by name."""
    if not all("redundancy" in results.folder.names() for results in (before, now)):
        return None
    earlier, later = (np.array(results.read("member").tolist(), str) for results in (before, now))
    names, *positions = np.intersect1d(earlier, later, return_indices=True)
    left, right = np.triu_indices(len(names), 1)
    old, new = (
        results.read("redundancy")[found[left], found[right]]
        for results, found in zip((before, now), positions, strict=True)
    )
    defined: Array = np.flatnonzero(np.isfinite(old) & np.isfinite(new))
    if not len(defined):
        return None
    moves = np.abs(new - old)[defined]
    largest = [defined[pair] for pair in np.argsort(-moves, kind="stable")[:_MOST_PAIRS] if moves[pair] > 0]
    return {
        "mean": _change(float(old[defined].mean()), float(new[defined].mean())),
        "pairs": [
            {
                "members": [str(names[left[pair]]), str(names[right[pair]])],
                **_change(float(old[pair]), float(new[pair])),
            }
            for pair in largest
        ],
    }


def _section(drift: dict[str, Any], of_rules: str) -> Section:
    def row(metric: str, whose: str, found: dict[str, Any]) -> list[str]:
        ends, noise = (found["before"], found["now"]), ", beyond noise" * found.get("beyond_noise", False)
        if metric == "eer" or (metric in METRICS and METRICS[metric].percent):
            cells = [*map(percent, ends), f"{points(found['change'])} points{noise}"]
        else:
            cells = [*map("{:.4g}".format, ends), f"{found['change']:+z.2g}{noise}"]
        return [f"{_title(metric)} of {whose}", *cells]

    def redundancy(title: str, found: dict[str, Any]) -> list[str]:
        return [title, f"{found['before']:.3f}", f"{found['now']:.3f}", f"{found['change']:+.3f}"]

    changes = [(drift["metric"], "the recommendation", drift["estimate"])]
    changes += [(of_rules, name, rule) for name, rule in drift["rules"].items()]
    changes += [("eer", name, rule["eer"]) for name, rule in drift["rules"].items() if "eer" in rule]
    rows = [row(*change) for change in changes if change[2]["change"] is not None]
    if found := drift["redundancy"]:
        rows.append(redundancy("Mean redundancy", found["mean"]))
        rows += [
            redundancy(f"Redundancy of {' and '.join(pair['members'])}", pair) for pair in found["pairs"]
        ]
    notes = [f"Compared with {drift['previous']}."]
    notes.append("The data is the same." if drift["same_data"] else "The data has changed.")
    if not drift["same_parameters"]:
        notes.append("The parameters have changed, which may explain the differences.")
    if len(set(drift["recommended"].values())) > 1:
        notes.append("The recommendation was {before}, and is now {now}.".format(**drift["recommended"]))
    tables = [ReportTable(["Measure", "Before", "Now", "Change"], rows)] if rows else []
    return Section("Drift", [" ".join(notes), *tables], headline=True)
